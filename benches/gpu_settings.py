"""What the models of gpu_models.py and gpu_torch.py share. Neither framework is needed to read it."""

from __future__ import annotations

TOKENS = 128
# Adam's usual epsilon is 0 in f16.
OPTIMIZERS: dict[str, dict[str, float]] = {
    "sgd": {"learning_rate": 1e-3, "momentum": 0.9},
    "adam": {"learning_rate": 1e-5, "epsilon": 1e-3},
}

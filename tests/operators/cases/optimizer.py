import numpy as np
from table import case, constant, normal, uniform

SHAPES = [(3, 5), (700,)]
PLAIN = {"lr": 0.1}
FULL = {"lr": 0.1, "wd": 0.03, "rescale_grad": 0.7, "clip_gradient": 0.5}
BETAS = {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}
SEVERAL = {"num_weights": 2, "rescale_grad": 0.7, "clip_gradient": 0.5}
RATES = {"lrs": (0.1, 0.2), "wds": (0.03, 0)}
HALF = ("float16",)
# MXNet rounds every step of a rule to float16.
WIDE = ("float32", "float64")


def arrays(states, is_mixed=False, shape=SHAPES[0]):
    """A weight, a gradient, positive states, and for mixed precision a master copy."""
    dtype = "float32" if is_mixed else None
    rest = [constant(uniform(0.5, 0.7, *shape), dtype)] * (states + is_mixed)
    return [constant(normal(*shape)), constant(normal(*shape)), *rest]


def several(states, is_mixed):
    return [array for shape in SHAPES for array in arrays(states, is_mixed, shape)]


def update(name, inputs, **params):
    return case(name, *inputs, **params).but(dtypes=HALF if "mp_" in name else WIDE)


def scalar(*numbers):
    return constant(numbers, "float32")


def adagrad(weight, grad, history):
    grad = np.clip(0.7 * grad, -0.5, 0.5)
    return weight - 0.1 * (grad / np.sqrt(history + grad**2 + 1e-7) + 0.03 * weight)


def sgd(index, weight, grad, *velocity):
    step = RATES["lrs"][index] * (np.clip(0.7 * grad, -0.5, 0.5) + RATES["wds"][index] * weight)
    velocity = [0.9 * old - step for old in velocity]
    return [weight + velocity[0] if velocity else weight - step, *velocity]


def moments(grad, mean, var):
    return 0.8 * mean + 0.2 * 0.7 * grad, 0.9 * var + 0.1 * (0.7 * grad) ** 2


def adamw(index, weight, *rest):
    mean, var = moments(*rest)
    step = RATES["lrs"][index] * mean / (np.sqrt(var) + 0.01) + RATES["wds"][index] * weight
    return [weight - 0.5 * step, mean, var]


def each(rule, states, is_mixed, count=2):
    """The outputs and inputs after a rule has updated each weight. The original cannot infer such outputs."""

    def expect(*inputs):
        outputs, after, stride = [], [], 2 + states + is_mixed
        for index in range(count):
            weight, grad, *rest = inputs[index * stride :][:stride]
            new, *updated = rule(index, rest.pop() if is_mixed else weight, grad, *rest)
            outputs.append(new)
            after += [weight, grad, *updated, *[new] * is_mixed]
        return outputs + after

    return expect


ADAMW = {"lr": 0.1, "eta": 0.5, "wd": 0.03, **BETAS}
PRECISIONS = [("", False), ("mp_", True)]

CASES = [
    *[
        # MXNet rounds the parameters of mp_nag_mom_update to float16.
        update(name, arrays(states, "mp_" in name), **params).but(tolerance=300 if "mp_nag" in name else 1)
        for name, states, extra in [
            ("sgd_update", 0, {}),
            ("mp_sgd_update", 0, {}),
            *[
                (f"{prefix}{rule}_mom_update", 1, {"momentum": 0.9})
                for prefix in ["", "mp_"]
                for rule in ["sgd", "nag"]
            ],
            ("signsgd_update", 0, {}),
            ("signum_update", 1, {"momentum": 0.3, "wd_lh": 0.1}),
            ("adam_update", 2, BETAS),
            ("rmsprop_update", 1, {"gamma1": 0.8, "epsilon": 0.01, "clip_weights": 1}),
            ("rmspropalex_update", 3, {"gamma1": 0.8, "gamma2": 0.7, "epsilon": 0.01, "clip_weights": 1}),
            ("ftrl_update", 2, {"lamda1": 0.4, "beta": 0.5}),
        ]
        for params in [PLAIN, FULL | extra]
    ],
    case("sgd_update", *arrays(0), lr=0.5).but(dtypes=HALF, expect=lambda weight, grad: weight - 0.5 * grad),
    case("sgd_update", *arrays(0), lr=0.5).but(dtypes=("int32",), error="must be floating point, not int32"),
    case("sgd_mom_update", *arrays(0), constant(normal(3)), lr=1).but(error="input mom has shape"),
    update("ftml_update", arrays(3), lr=0.1, t=3, wd=0.03, rescale_grad=0.7, clip_grad=0.5, **BETAS),
    update("_sparse_adagrad_update", arrays(1), **FULL).but(expect=adagrad),
    *[
        one.but(expect=each(sgd, states, is_mixed))
        for prefix, is_mixed in PRECISIONS
        for rule, states, extra in [("sgd", 0, SEVERAL), ("sgd_mom", 1, SEVERAL | {"momentum": 0.9})]
        for name, inputs in [(f"multi_{prefix}{rule}_update", several(states, is_mixed))]
        for one in [
            update(name, inputs, **RATES, **extra),
            update(f"preloaded_{name}", [*inputs, scalar(0.1, 0.2), scalar(0.03, 0)], **extra),
        ]
    ],
    update("multi_sgd_update", several(0, False), lrs=(1,), wds=(0, 0), **SEVERAL).but(error="lrs has 1 values for 2"),
    update("preloaded_multi_sgd_update", [*arrays(0), scalar(1, 2), scalar(0)]).but(error="lrs has shape"),
    update("_adamw_update", [*arrays(2), scalar(0.7)], **ADAMW).but(expect=each(adamw, 2, False, 1)),
    *[
        update("_adamw_update", [*arrays(2), scalar(scale)], **ADAMW).but(expect=lambda *old: [old[0], *old[:4]])
        for scale in [0, np.nan, -np.inf]
    ],
    update("_mp_adamw_update", [*arrays(2, True), scalar(0.7)], clip_gradient=0.5, **ADAMW),
    *[
        update(
            f"_multi_{prefix}adamw_update", [*inputs, scalar(0.7)], etas=(0.5, 0.5), num_weights=2, **RATES, **BETAS
        ).but(expect=each(adamw, 2, is_mixed))
        for prefix, is_mixed in PRECISIONS
        for inputs in [several(2, is_mixed)]
    ],
]

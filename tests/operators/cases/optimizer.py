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


def nesterov(index, weight, grad, velocity):
    new, new_velocity = sgd(index, weight, grad, velocity)
    return [new + 0.9 * (new_velocity - velocity), new_velocity]


def moments(grad, mean, var):
    return 0.8 * mean + 0.2 * 0.7 * grad, 0.9 * var + 0.1 * (0.7 * grad) ** 2


def adamw(index, weight, *rest):
    mean, var = moments(*rest)
    step = RATES["lrs"][index] * mean / (np.sqrt(var) + 0.01) + RATES["wds"][index] * weight
    return [weight - 0.5 * step, mean, var]


def lamb(index, weight, *rest):
    (mean, var), step = moments(*rest), index + 2
    direction = mean / (1 - 0.8**step) / (np.sqrt(var / (1 - 0.9**step)) + 0.01) + RATES["wds"][index] * weight
    trust = min(np.linalg.norm(weight), 10) / np.linalg.norm(direction)
    return [weight - RATES["lrs"][index] * trust * direction, mean, var]


def lamb_on_master(weight, direction, weight_norm, direction_norm, master):
    """MXNet leaves the master copy as it was."""
    new = master - 0.1 * weight_norm / direction_norm * direction
    return [new, weight, direction, weight_norm, direction_norm, new]


def group_adagrad(weight, grad, history):
    total = history + (grad**2).mean(axis=1, keepdims=True)
    return [weight - 0.1 * grad / np.sqrt(total + 1e-5), weight, grad, total]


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
LAMB = {"learning_rates": RATES["lrs"], "wds": RATES["wds"], "rescale_grad": 0.7, "upper_bound": 10, **BETAS}
WEIGHT, _, MASTER = arrays(0, True)
PRECISIONS = [("", False), ("mp_", True)]

CASES = [
    *[
        update(name, arrays(states, "mp_" in name), **params)
        for name, states, extra in [
            ("sgd_update", 0, {}),
            ("mp_sgd_update", 0, {}),
            *[(f"{rule}_mom_update", 1, {"momentum": 0.9}) for rule in ["sgd", "mp_sgd", "nag"]],
            ("signsgd_update", 0, {}),
            ("signum_update", 1, {"momentum": 0.3, "wd_lh": 0.1}),
            ("adam_update", 2, BETAS),
            ("rmsprop_update", 1, {"gamma1": 0.8, "epsilon": 0.01, "clip_weights": 1}),
            ("rmspropalex_update", 3, {"gamma1": 0.8, "gamma2": 0.7, "epsilon": 0.01, "clip_weights": 1}),
            ("ftrl_update", 2, {"lamda1": 0.4, "beta": 0.5}),
        ]
        for params in [PLAIN, FULL | extra]
    ],
    # MXNet rounds these parameters to float16, so this is one that it holds exactly.
    update("mp_nag_mom_update", arrays(1, True), lr=0.125),
    # Unlike its nag_mom_update, it also decays the momentum by the new weight.
    update("mp_nag_mom_update", arrays(1, True), momentum=0.9, **FULL).but(expect=each(nesterov, 1, True, 1)),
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
    *[
        update(f"{prefix}lamb_update_phase1", arrays(2, is_mixed), t=3, wd=0.03, **BETAS, **extra)
        for prefix, is_mixed in PRECISIONS
        for extra in [{}, {"bias_correction": False, "rescale_grad": 0.7, "clip_gradient": 0.5}]
    ],
    *[
        update("lamb_update_phase2", [*arrays(0), constant([2]), constant([norm])], lr=0.1, **bounds)
        for norm, bounds in [(0, {}), (3, {}), (3, {"lower_bound": 4}), (3, {"upper_bound": 1})]
    ],
    update("mp_lamb_update_phase2", [WEIGHT, MASTER, scalar(2), scalar(3), MASTER], lr=0.1).but(expect=lamb_on_master),
    *[
        update(f"_multi_{prefix}lamb_update", several(2, is_mixed), step_count=(2, 3), num_tensors=2, **LAMB).but(
            expect=each(lamb, 2, is_mixed)
        )
        for prefix, is_mixed in PRECISIONS
    ],
    update("_multi_lamb_update", several(2, False), step_count=(2,), num_tensors=2, **LAMB).but(
        error="step_count has 1"
    ),
    case(
        "multi_lars",
        scalar(1, 2, 3),
        scalar(4, 0, 2),
        scalar(3, 1, 0),
        scalar(0.1, 0, 0),
        eta=0.1,
        eps=0.01,
        rescale_grad=2,
    ),
    update("_contrib_group_adagrad_update", [*arrays(0), constant(uniform(0, 1, 3, 1))], lr=0.1).but(
        expect=group_adagrad
    ),
    case("multi_sum_sq", WEIGHT, constant(uniform(0, 0.1, 70001)), num_arrays=2).but(
        expect=lambda *given: np.array([(array**2).sum() for array in given])
    ),
    *[
        one.but(expect=lambda *given: all(np.isfinite(array).all() for array in given))
        for last in [1, np.nan, -np.inf]
        for one in [
            case("all_finite", constant([0, last])),
            case("multi_all_finite", WEIGHT, constant([last]), num_arrays=2),
        ]
    ],
    # The table needs outputs, so what it does is left to MXNet's own test.
    case("reset_arrays", WEIGHT, num_arrays=0).but(error="must be from 1 to"),
]

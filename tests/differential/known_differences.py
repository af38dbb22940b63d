"""Each way in which mxide may differ from the original, with its reason. docs/compatibility.md sums them up.

A difference belongs here only if the original reads out of bounds, does what C++ leaves undefined, or is wrong.
Where nothing simple tells the calls in which it is wrong, `is_right` checks our result against answers.py.
"""

import dataclasses
import re
from typing import Callable

import numpy as np
from answers import answers
from judging import VALUE_ASPECTS, unequal


@dataclasses.dataclass
class Known:
    operators: str  # A pattern for the whole name.
    applies: Callable
    reason: str


def is_known(difference):
    matching = (known for known in KNOWN_DIFFERENCES if re.fullmatch(known.operators, difference.call.operator))
    return any(known.applies(difference) for known in matching)


def is_right(found):
    """Our whole array has the shape and the values that NumPy finds."""
    if found.aspect not in VALUE_ASPECTS or found.results is None:
        return False
    expected = answers(found.call, found.aspect)
    ours = found.results[found.index].values
    if found.index >= len(expected) or ours.shape != np.shape(expected[found.index]):
        return False
    answer = np.asarray(expected[found.index])
    if ours.dtype.kind != "f" and found.call.operator.startswith("_contrib_quantized"):
        # A level may round either way, and a sum passes through float32.
        return np.allclose(ours, answer, rtol=0, atol=max(1, 1e-6 * np.abs(answer).max(initial=0)))
    if found.aspect == "gradient":
        has_slope = ~np.isnan(answer) & (np.isfinite(ours) | (not has_non_finite(found)))
        ours, answer = ours[has_slope], answer[has_slope]
    with np.errstate(all="ignore"):
        answer = answer.astype(ours.dtype) if ours.dtype.kind == "f" else answer
    return not np.any(unequal(ours, answer, found.tolerance))


def refused(words):
    return lambda found: found.kind == "refusal" and re.search(words, found.text)


def values(*conditions, aspect="forward|gradient"):
    """Some elements differ, and all the conditions hold."""
    return lambda found: (
        found.kind == "values" and re.fullmatch(aspect, found.aspect) and all(holds(found) for holds in conditions)
    )


def gradient(*conditions):
    return values(*conditions, aspect="gradient")


def given(key, pattern="True|true|1"):
    return lambda found: re.fullmatch(pattern, found.call.params.get(key, ""))


def in_array(*indices):
    return lambda found: found.index in indices


def of_input(index, condition):
    return lambda found: np.any(condition(found.call.arrays[index]))


def of_kind(*kinds):
    return lambda found: found.kind in kinds


def has_nan(found):
    return any(np.isnan(array).any() for array in found.call.arrays)


def has_non_finite(found):
    return not all(np.isfinite(array).all() for array in found.call.arrays)


def has_integers(found):
    return found.call.arrays[0].dtype.kind in "iub"


def has_ties(found):
    return np.unique(found.call.arrays[0]).size < found.call.arrays[0].size


def has_sparse_input(found):
    return set(found.call.storage) != {"default"}


def has_no_range(found):
    return np.all(found.call.arrays[1] >= found.call.arrays[2])


def has_empty_input(found):
    return any(array.size == 0 for array in found.call.arrays)


def theirs_are_not_finite(found):
    return not np.isfinite(found.theirs).any()


def either_is_not_finite(found):
    return not (np.isfinite(found.ours) & np.isfinite(found.theirs)).any()


def neither_is_finite(found):
    return not (np.isfinite(found.ours) | np.isfinite(found.theirs)).any()


def theirs_are_zero(found):
    return not found.theirs.any()


def within_one(found):
    return found.ours.dtype.kind in "iu" and np.abs(found.ours.astype("int64") - found.theirs).max() <= 1


def scalar_changes_in_conversion(found):
    scalar = float(found.call.params.get("scalar", 1))
    return has_integers(found) and np.array(scalar).astype(found.call.arrays[0].dtype) != scalar


def scalar_vanishes_or_overflows(found):
    scalar, dtype = float(found.call.params.get("scalar", 1)), found.call.arrays[0].dtype
    return has_integers(found) and (0 < abs(scalar) < 1 or np.array(scalar).astype(dtype) != np.trunc(scalar))


def has_large_rate(found):
    numbers = [float(text) for key, text in found.call.params.items() if key in ["lam", "mu"]]
    return any(np.any(np.asarray(rate) >= 1e5) for rate in numbers + found.call.arrays)


def is_no_distribution(found):
    weights = found.call.arrays[-1].astype("float64")
    totals = weights.sum(-1) if "multinomial" in found.call.operator else weights.sum()
    return np.any(~(np.abs(totals - 1) < 0.01)) or np.any(weights < 0)


def is_asymmetric(found):
    return not np.array_equal(found.call.arrays[0], found.call.arrays[0].swapaxes(-1, -2))


def is_degenerate(found):
    """Some singular values are equal, or 0."""
    matrices = np.nan_to_num(found.call.arrays[0].astype("float64"))
    singular = np.linalg.svd(matrices, compute_uv=False, hermitian=found.call.operator == "_linalg_syevd")
    return np.any(-np.diff(singular, append=0) <= 1e-2 * singular.max())


def only_in_sign(found):
    return np.allclose(found.ours, -found.theirs, atol=1e-3)


def either(*conditions):
    return lambda found: any(holds(found) for holds in conditions)


def both(*conditions):
    return lambda found: all(holds(found) for holds in conditions)


REAL_FUNCTIONS = "(_npi_)?(arc.*|sinh?|cosh|tan|exp|expm1|log(2|10|1p)?|r?sqrt|r?cbrt|reciprocal|erfinv|gamma.*)"
NUMPY_REAL_FUNCTIONS = "arc(sin|cos|tan)h?|(sin|cos|tan)h?|exp|expm1|log(2|10|1p)?|sqrt|cbrt|degrees|radians"
COMPARISONS = "_(npi_)?(equal|not_equal|greater|less|lesser|logical|bitwise).*_scalar"
REGIONS = "ROIPooling|_contrib_(R?ROIAlign|(Deformable)?PSROIPooling)"
ORDERS = "sort|argsort|topk"
EXTREMES = "(ROI)?Pooling(_v1)?|(_np_|_|broadcast_)?(max|min).*|(_npx_)?relu|Activation|LeakyReLU"

NOT_NUMBERS = [
    Known(".*", values(has_non_finite, theirs_are_not_finite), "How far NaN spreads follows the order of the sums."),
    Known(".*", values(neither_is_finite), "Whether an overflow ends as infinity or NaN follows that order too."),
    Known(".*", gradient(has_non_finite, either_is_not_finite), "There is no slope at NaN or infinity."),
    Known(
        f"clip|hard_sigmoid|_npi_(around|r?copysign.*)|{EXTREMES}",
        gradient(has_non_finite),
        "There is no slope at NaN or infinity.",
    ),
    Known(
        f"{EXTREMES}|(_npi_|_contrib_)?sign(_ste)?|(sign(um|sgd)|ftrl)_update|(log_)?softm(ax|in)|Softmax.*|CTCLoss"
        "|BatchNorm_v1|_linalg_.*|_npi_(percentile|cholesky|(tensor)?(solve|inv))",
        values(has_non_finite, either_is_not_finite),
        "The original turns NaN into a number, and so hides a model that has diverged.",
    ),
    Known(
        f"{ORDERS}|(_npi_)?argm.*|_npi_unique",
        both(of_kind("values", "shape"), has_nan),
        "NaN leaves the original's order undefined.",
    ),
    Known(
        ".*",
        both(refused("is NaN|is not finite|im_info|cannot be held exactly"), has_non_finite),
        "C++ gives NaN and infinity no integer.",
    ),
    Known(
        "Cast|pick|take|Embedding|_(un)?ravel.*|_linalg_slogdet|_contrib_((re)?quantize.*|box_nms|.*Proposal|MultiBox.*)",
        values(has_non_finite),
        "C++ gives NaN and infinity no integer, and no place in an order.",
    ),
]

OUT_OF_BOUNDS = [
    Known(
        f"{REGIONS}|CTCLoss|RNN|Sequence.*|softmax(_cross_entropy)?|scatter_nd|_scatter_set_nd"
        "|_contrib_(box_encode|hawkesll|index_copy)",
        refused("out of range|out of bounds|length must be at least|only room for"),
        "The original reads or writes another row, or outside the array.",
    ),
    Known(
        "_(mp_)?adamw_update|(mp_)?lamb_update.*|.*multi_.*|Correlation|IdentityAttachKLSparseReg|(_npi_)?stack|im2col"
        "|.*BatchNorm.*|_contrib_(interleaved_.*|(Deformable)?PSROIPooling|box_..code|.*Proposal)|_npi_(choice|pad)",
        refused("inconsistent|its size must|cannot form|differ in batch|channels|not fit|two values for|have shape"),
        "The original does not check that these inputs fit each other, and goes by the layout of one of them.",
    ),
    Known("Reshape", refused("no multiple|sizes differ"), "The original drops elements, or reads past the last."),
    Known(
        "_npi_(normal|uniform|logistic|gumbel|gamma|exponential|rayleigh|pareto|weibull|powerd|bernoulli)",
        refused("cannot be broadcast to size"),
        "The original reads its parameters with the wrong layout.",
    ),
    Known(
        "(Pooling|Convolution)_v1|Pad|_(un)?ravel.*|_sample_unique_zipfian|_image_crop|_contrib_arange_like"
        "|_npi_(pad|indices|bincount|multinomial)",
        refused("at least|positive|cannot be -|not fully known|too large|drawn from -|does not fit in shape"),
        "The original takes a negative or overflowing size as it comes.",
    ),
    Known(
        "_npi_(tensordot.*|rot90|flip|norm|insert_scalar)",
        refused("out of range|both have -|twice|no norm of order|int_ind must"),
        "NumPy refuses these parameters, which the original does not check.",
    ),
    Known(
        f"{REGIONS}|LRN|_npi_percentile|_contrib_((Multi)?Proposal|AdaptiveAvgPooling2D|BilinearResize2D)",
        refused("must be positive|must be from 1|at least 1|none left|is empty and cannot|has no percentiles"),
        "The original divides by a size of 0.",
    ),
]

INTEGERS = [
    Known(COMPARISONS, values(scalar_changes_in_conversion), "The original compares with a rounded scalar."),
    Known("_(?!npi).*_scalar", values(scalar_vanishes_or_overflows), "The original turns 0.5 into 0, and -1 into 255."),
    Known("_npi_.*_scalar", both(of_kind("values", "type"), scalar_changes_in_conversion), "NumPy keeps a fraction."),
    Known("_npi_r?arctan2_scalar", both(of_kind("type"), has_integers), "An angle is no integer."),
    Known(REAL_FUNCTIONS, values(has_integers), "The original goes through float32, and C++ gives NaN no integer."),
    Known(
        "(_npi_)?mean|norm|moments|_npi_(std|var|around|weibull|pareto|powerd)|_histogram|_sample_.*",
        values(has_integers),
        "The original rounds or overflows at each step.",
    ),
    Known("_full|_arange|_npi_arange|_npi_full_like", is_right, "The original rounds its parameters."),
    Known(
        f"_npi_({NUMPY_REAL_FUNCTIONS}|r?ldexp.*|std|var|norm|average|where_.scalar)"
        "|clip|_(maximum|minimum|hypot)_scalar",
        both(of_kind("type"), lambda found: found.call.name.startswith("_np"), is_right),
        "The original cuts the fraction off a result for integers, where NumPy gives floats.",
    ),
    Known("_r(div|mod)_scalar", values(has_integers, of_input(0, lambda x: x == 0)), "The original divides by 0."),
    Known(
        "_contrib_hawkesll", both(refused("must be float"), has_integers), "The original truncates each exponential."
    ),
    Known("_cvimresize|_image_.*", values(within_one), "A pixel that lies halfway may round either way."),
    Known("amp_cast", values(given("dtype", "u?int.*")), "oneDNN rounds where MXNet's own kernel truncates."),
    Known(
        "(_npi_)?arg(max|min|sort)|argmax_channel|topk|_npi_bincount|_random_randint|_sample_multinomial",
        refused("cannot be held exactly|does not fit|cannot number"),
        "The original gives another number where the result's type cannot hold it.",
    ),
]

GRADIENTS = [
    Known(
        "(_np_|nan)?prod|(_npi_|_|broadcast_)r?power(_scalar)?|(_npi_)?norm|(_npi_|_|broadcast_)hypot(_scalar)?",
        gradient(theirs_are_not_finite),
        "The original divides by 0 where there is a slope.",
    ),
    Known(
        "_np_atleast_.d|_npi_(bincount|percentile|std|var|insert.*|delete|r?copysign.*|boolean_mask_assign.*)",
        gradient(theirs_are_zero),
        "The original has no gradient here, and gives zeros.",
    ),
    Known("LayerNorm|GroupNorm", gradient(given("output_mean_var")), "The original drops the statistics' gradients."),
    Known("_npi_average", gradient(given("returned")), "The original drops the gradient of the weights' sum."),
    Known("SoftmaxOutput", gradient(given("out_grad")), "The original multiplies by its output, not by the gradient."),
    Known("LeakyReLU", gradient(given("act_type", "selu")), "Finite differences disagree with the original."),
    Known("gather_nd|take", gradient(of_input(1, lambda at: at < 0)), "The original's gradient goes to other rows."),
    Known(
        "_npi_(where_[lr]scalar|rarctan2_scalar|rot90|norm|matmul|einsum)|sort",
        gradient(is_right),
        "Finite differences disagree with the original, for some axes or broadcasts.",
    ),
    Known("dot", gradient(has_sparse_input, theirs_are_zero), "The original has no gradient for two sparse factors."),
    Known(
        ".*RegressionOutput",
        gradient(has_sparse_input, of_input(0, lambda data: data.ndim > 2)),
        "With a sparse label, the original divides by the length of one axis, not by the size of a sample.",
    ),
    Known("_npi_polyval", gradient(of_input(0, lambda p: p.dtype == "float16")), "The original sums in float16."),
]

WRONG_VALUES = [
    Known(ORDERS, values(has_ties), "The original leaves the order of equal values to an unstable sort."),
    Known("_np_prod|(_npi_)?mean", values(has_empty_input), "The product of nothing is 1, and its mean is NaN."),
    Known("_npi_unique", both(of_kind("shape"), has_empty_input), "The original drops the axes of an empty array."),
    Known("_unravel_index", of_kind("shape"), "The original drops indices that have more than one axis."),
    Known("_npi_identity", either(refused("2 dimensions"), values()), "Front ends ask only for square matrices."),
    Known("_npi_r?copysign.*", values(only_in_sign), "The original takes -0 for positive."),
    Known("_npi_around", values(theirs_are_not_finite), "The original's power of ten overflows."),
    Known("norm", values(theirs_are_not_finite), "The original's squares overflow."),
    Known(
        "CTCLoss",
        values(given("use_label_lengths"), of_input(1, lambda labels: np.trunc(labels) == 0)),
        "A blank is no label, and the original's two passes disagree on what it is.",
    ),
    Known("_histogram", refused("must rise"), "The original searches edges that are out of order."),
    Known("softmax_cross_entropy", values(is_right), "The original caps each loss at 18.4."),
    Known(
        "SoftmaxActivation",
        values(of_input(0, lambda data: data.ndim > 2)),
        "The original's forward pass spans the last axis, but its gradient and its documentation the whole sample.",
    ),
    Known(
        "SpatialTransformer|GridGenerator", values(theirs_are_not_finite), "The original divides by 0 for one pixel."
    ),
    Known("Pooling_v1", values(theirs_are_not_finite), "The maximum of a window outside the image is no number."),
    Known(
        "_image_random_(saturation|color_jitter)",
        values(either(given("saturation", "(?!0$)[^-].*"), given("hue", "[1-9].*"), given("min_factor", ".+"))),
        "The original takes grey from the blue channel alone, and leaves the colour wheel after a whole turn.",
    ),
    Known("RNN", values(given("p", "(?!0$).+")), "The original's dropout ignores the seed."),
    Known(
        "RNN",
        values(
            either(
                given("use_sequence_length"), given("lstm_state_clip_min", ".+"), given("lstm_state_clip_max", ".+")
            ),
            is_right,
        ),
        "The original's CPU kernel ignores lengths and clipping.",
    ),
    Known("RNN", refused("is above"), "The original's CPU kernel ignores clipping; its GPU's refuses this."),
    Known("_m?p?_?adamw_update", values(in_array(2)), "The original scales the caller's gradient in place."),
    Known("mp_lamb_update_phase2", values(in_array(5)), "The original never updates the master copy."),
    Known("mp_nag_mom_update", values(given("wd", ".+")), "The original decays the momentum by the new weight."),
    Known("rmspropalex_update", values(theirs_are_not_finite), "Clipping bounds a step that is not finite."),
    Known("_contrib_bipartite_matching", values(given("topk", "[1-9]")), "The original makes one pair too many."),
    Known("_contrib_MultiBoxTarget", values(given("minimum_negative_samples", "[1-9]")), "Only its GPU reads this."),
    Known(
        "_contrib_box_nms",
        values(
            lambda found: found.call.params.get("in_format", "corner") != found.call.params.get("out_format", "corner")
        ),
        "The original converts no box that starts left of 0, and no gradient.",
    ),
    Known("_contrib_SyncBatchNorm", either(refused("ndev"), given("ndev", "[2-9]")), "It waits for other devices."),
]

SAMPLERS = [
    Known(
        "_(random|sample)_.*(gamma|poisson|binomial).*",
        values(lambda found: found.ours.size <= 0.03 * found.size),
        "Now and then, rounding decides whether a proposal is accepted.",
    ),
    Known("_(random|sample)_poisson.*", values(has_large_rate), "Rounding bends the original's distribution."),
    Known("_(random|sample)_.*(poisson|binomial).*", values(either_is_not_finite), "C++ gives NaN no integer."),
    Known(
        "_sample_multinomial|_npi_choice",
        both(of_kind("values", "refusal"), lambda found: found.call.arrays, is_no_distribution),
        "The original draws classes that do not exist, or ignores the weights beyond a sum of 1.",
    ),
    Known(
        "_npi_choice",
        either(refused("distinct samples"), values(given("replace", "False|0"), lambda found: not found.call.arrays)),
        "Without replacement, the original leaves a large sample in order, and draws members without probability.",
    ),
    Known(
        "_random_pdf_.*",
        values(lambda found: not (np.isfinite(found.theirs) & np.isfinite(found.ours) & (found.ours != 0)).any()),
        "The original ignores the support of a distribution, and gives NaN at its edge.",
    ),
]

FACTORS = [
    Known("_npi_eigh?|_linalg_gelqf", values(only_in_sign), "The sign of a vector is arbitrary."),
    Known("_npi_eig(vals)?", values(either(is_asymmetric, is_degenerate)), "The order of eigenvalues is arbitrary."),
    Known("_npi_eig(vals)?", refused("complex eigenvalue"), "The original drops the imaginary parts."),
    Known("_npi_pinv.*", values(is_degenerate), "Without a cutoff, both invert their own rounding errors."),
    Known("_linalg_(syevd|gelqf)|_npi_(svd|eigh)", values(is_degenerate), "The factors of this matrix are not unique."),
    Known(
        "_npi_pinv.*",
        both(given("hermitian"), either(refused("not square"), values(is_asymmetric))),
        "As in NumPy, only one triangle of a matrix that is said to be symmetric is read.",
    ),
]

QUANTIZED = [
    Known("_contrib_(re)?quantize.*", values(within_one), "oneDNN rounds twice, so a level can be off by one."),
    Known(
        "_contrib_quantized_(fully_connected|conv|rnn)", values(is_right), "oneDNN saturates 16-bit sums without VNNI."
    ),
    Known(
        "_contrib_quantized_elemwise_add",
        values(given("max_calib_range", ".+"), is_right),
        "oneDNN saturates each term.",
    ),
    Known("_contrib_quantize_v2", values(of_input(0, lambda data: not data.any())), "The original divides 0 by 0."),
    Known("_contrib_quantize_v2", values(has_integers), "The original calls uint8 levels int8, and doubles them."),
    Known("_contrib_quantize", values(has_no_range), "The original divides by a range of 0."),
    Known(
        "_contrib_quantized_batch_norm",
        values(is_right),
        "The original ignores fix_gamma, adds eps twice, and rounds uint8 data to int8.",
    ),
    Known("_contrib_quantized_act", of_kind("type"), "The original writes uint8 levels, and calls them int8."),
    Known("_contrib_quantized_.*", refused("must be int8 or uint8|must have 2 values"), "The original does not check."),
]

INFERENCE = [
    Known(
        "_contrib_quantized_(concat|elemwise_add)|_npi_([dhv]stack|column_stack|insert_.*)",
        both(of_kind("inference"), lambda found: found.aspect.endswith("from_the_first")),
        "The original guesses at an input of which nothing is known.",
    ),
]

KNOWN_DIFFERENCES = (
    NOT_NUMBERS + OUT_OF_BOUNDS + INTEGERS + GRADIENTS + WRONG_VALUES + SAMPLERS + FACTORS + QUANTIZED + INFERENCE
)

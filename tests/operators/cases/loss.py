import numpy as np
from table import case, constant, indices, normal, uniform, values


def layer(operator, *inputs, **params):
    return case(operator, *inputs, **params).but(gradient="defined", is_train=True)


x, volume, label = normal(4, 5), normal(2, 3, 4), constant([1, 0, 4, 1])
NORMALIZATIONS = ["null", "batch", "valid"]
IGNORING = [{"normalization": name, "use_ignore": True, "ignore_label": 1} for name in NORMALIZATIONS]
REGRESSIONS = ["LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"]

CASES = [
    layer("SoftmaxOutput", x, label),
    layer("SoftmaxOutput", x, label).but(is_train=False),
    *[layer(name, x, constant([1, -1, 5, np.nan])) for name in ["SoftmaxOutput", "SVMOutput"]],
    layer("SoftmaxOutput", volume, indices(12, 2, 3), normalization="batch"),
    layer("SoftmaxOutput", volume, indices(3, 2, 4), multi_output=True, smooth_alpha=0.2),
    layer("SoftmaxOutput", x, label, smooth_alpha=0.2, grad_scale=3),
    # The original multiplies by its own output instead of by the gradient that arrives.
    layer("SoftmaxOutput", x, label, out_grad=True).but(compare_gradient=False),
    layer("SoftmaxOutput", x, constant(uniform(0, 1, 4, 5)), grad_scale=2),
    *[layer("SoftmaxOutput", x, label, **params) for params in IGNORING],
    *[layer("SoftmaxOutput", volume, indices(3, 2, 4), multi_output=True, **params) for params in IGNORING],
    layer("SoftmaxOutput", normal(2, 3, 2, 2), indices(3, 2, 1, 2, 2), multi_output=True),
    layer("SoftmaxOutput", volume, indices(4, 2, 3), preserve_shape=True, normalization="batch"),
    layer("SoftmaxOutput", x, constant([1, 2])).but(error=r"label has shape \(2,\)"),
    layer("SoftmaxOutput", volume, indices(3, 2, 5), multi_output=True).but(error=r"must have shape \(2,4\)"),
    layer("SoftmaxOutput", x, label, smooth_alpha=2).but(error="smooth_alpha must be between"),
    *[layer(name, volume, constant(normal(2, 12)), grad_scale=2) for name in REGRESSIONS],
    *[layer(name, normal(4, 1), label) for name in REGRESSIONS],
    layer("LinearRegressionOutput", x, label).but(error="does not fit data"),
    layer("SVMOutput", x, label),
    layer("SVMOutput", volume, indices(4, 2, 3), use_linear=True, margin=0.5, regularization_coefficient=2),
    *[layer("MakeLoss", volume, grad_scale=2, valid_thresh=0.3, normalization=name) for name in NORMALIZATIONS],
    case("softmax_cross_entropy", x, label).but(compare_gradient=False),
    case("softmax_cross_entropy", values([[0, 50]]), constant([0])).but(expect=lambda data, label: 50),
    case("softmax_cross_entropy", x, constant([0, 5, 0, 0])).but(error="label 5 is out of range for 5 classes"),
    case("softmax_cross_entropy", x, label).but(dtypes=("int32",), error="must be floating point, not int32"),
    # Without momentum, a second pass gives the same gradient.
    layer("IdentityAttachKLSparseReg", uniform(0, 1, 4, 3), constant([0.4] * 3), penalty=0.5, momentum=0).but(
        dtypes=("float32",)
    ),
    layer("IdentityAttachKLSparseReg", x, label, momentum=2).but(error="momentum must be between"),
]

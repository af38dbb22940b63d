from table import case, distinct, normal

CASES = [
    *[
        case("Activation", distinct(3, 8), act_type=name)
        for name in ["relu", "sigmoid", "softrelu", "softsign", "tanh"]
    ],
    case("Activation", normal(2), act_type="swish").but(error="'swish' is not one of"),
    case("FullyConnected", normal(5, 2, 3), normal(4, 6), normal(4), num_hidden=4).but(dtypes=("float32", "float64")),
    case("FullyConnected", normal(2, 70), normal(90, 70), num_hidden=90, no_bias=True).but(dtypes=("float32",)),
    case("FullyConnected", normal(5, 2, 3), normal(4, 3), normal(4), num_hidden=4, flatten=False).but(
        expect=lambda x, weight, bias: x @ weight.T + bias
    ),
    case("FullyConnected", normal(5, 3), normal(4, 6), normal(4), num_hidden=4).but(error=r"weight has shape \(4,6\)"),
]

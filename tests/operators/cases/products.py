from table import case, normal

WIDE = ("float32", "float64")


def factors(name, a, b):
    """The product with each way of storing its factors."""
    turned = (lambda shape, _: (*shape[:-2], shape[-1], shape[-2])) if name == "batch_dot" else rolled
    return [
        case(
            name,
            normal(*(turned(a, -1) if transpose_a else a)),
            normal(*(turned(b, 1) if transpose_b else b)),
            transpose_a=transpose_a,
            transpose_b=transpose_b,
        ).but(dtypes=WIDE)
        for transpose_a in [False, True]
        for transpose_b in [False, True]
    ]


def rolled(shape, cut):
    return (*shape[cut:], *shape[:cut])


CASES = [
    *factors("dot", (3, 4), (4, 5)),
    *factors("dot", (2, 3, 4), (4, 5, 2)),
    *factors("batch_dot", (2, 3, 4), (2, 4, 5)),
    *factors("batch_dot", (3, 4, 1, 6), (3, 4, 6, 2)),
    *[case("dot", normal(*a), normal(*b)).but(dtypes=WIDE) for a, b in [((4,), (4,)), ((3, 4), (4,)), ((4,), (4, 2))]],
    case("dot", normal(70_000), normal(70_000)).but(expect=lambda a, b: a @ b),
    case("dot", normal(3, 4), normal(3, 4)).but(error="4 columns meet 3 rows"),
    case("batch_dot", normal(2, 3, 4), normal(3, 4, 2)).but(error="differ in their batch dimensions"),
    case("batch_dot", normal(3, 4), normal(4, 2)).but(error="at least 3"),
    case("khatri_rao", normal(2, 3), normal(4, 3), normal(2, 3)).but(dtypes=WIDE, compare_gradient=False),
    case("khatri_rao", normal(2, 3), normal(4, 2)).but(error=r"has shape \(4,2\)"),
]

import numpy as np
from table import case, constant, normal, uniform

SINGLE, WIDE = ("float32",), ("float32", "float64")
GREY = np.array([0.299, 0.587, 0.114])
image, grey, batch = constant(uniform(0, 255, 6, 8, 3)), constant(uniform(0, 255, 6, 8, 1)), normal(2, 6, 8, 3)
odd = constant(uniform(0, 255, 5, 7, 3))
MARGINS = {"top": 1, "bot": 14, "left": 9, "right": 0}


def fixed(operator, source, factor):
    return case(f"_image_random_{operator}", source, min_factor=factor, max_factor=factor).but(dtypes=SINGLE)


def either_way(flip, axis):
    """An image that is its own mirror, so that the draw does not matter."""
    half = np.arange(18).reshape(3, 2, 3)
    return case(f"_image_random_flip_{flip}", constant(np.concatenate([half, np.flip(half, axis)], axis)))


CASES = [
    *[
        case("_cvimresize", image, w=w, h=h, interp=interp).but(dtypes=WIDE, tolerance=5)
        for interp in range(5)
        for w, h in [(4, 3), (5, 4), (13, 17), (3, 11), (8, 6)]
    ],
    *[case("_cvimresize", image, w=w, h=h).but(dtypes=("uint8",)) for w, h in [(4, 3), (5, 4), (13, 17)]],
    case("_cvimresize", constant(np.full((2, 2, 1), 70000)), w=3, h=3).but(
        dtypes=("int32", "int64"), expect=lambda x: np.full((3, 3, 1), 70000)
    ),
    case("_cvimresize", image, w=2, h=2, interp=7).but(error="interpolation"),
    *[
        case("_image_resize", batch, **params).but(dtypes=WIDE, compare_gradient=False, tolerance=5)
        for params in [{"size": (5, 9)}, {"size": 4, "keep_ratio": True, "interp": 3}, {"size": 7, "interp": 2}]
    ],
    *[case("_cvcopyMakeBorder", image, type=kind, value=7, **MARGINS).but(dtypes=WIDE) for kind in range(5)],
    case("_cvcopyMakeBorder", image, values=(1.6, 300, -2, 0), **MARGINS).but(dtypes=("uint8", "int32")),
    case("_image_crop", batch, x=1, y=2, width=5, height=3),
    case("_image_crop", batch, x=-1, y=2, width=5, height=3).but(error="does not fit"),
    case("_image_to_tensor", image).but(dtypes=("uint8", "float32")),
    case("_image_to_tensor", batch).but(dtypes=SINGLE, compare_gradient=False, gradient="defined"),
    case("_image_normalize", normal(2, 3, 4, 5), mean=(1, 2, 3), std=(2, 4, 5)),
    case("_image_normalize", normal(1, 4, 5), mean=0.5, std=2),
    case("_image_normalize", normal(3, 4, 5), mean=(1, 2)).but(error="mean must have"),
    case("_image_flip_left_right", image),
    case("_image_flip_left_right", odd).but(expect=lambda x: x[:, ::-1]),
    case("_image_flip_top_bottom", odd).but(expect=lambda x: x[::-1]),
    either_way("left_right", 1),
    either_way("top_bottom", 0),
    fixed("brightness", image, 1.5).but(dtypes=("float32", "uint8")),
    fixed("contrast", image, 0.5),
    fixed("contrast", grey, 1.5),
    fixed("hue", image, 0.3),
    fixed("saturation", image, 0.25).but(expect=lambda x: x / 4 + 0.75 * (x @ GREY)[..., None]),
    case("_image_random_color_jitter", image, brightness=0, contrast=0, saturation=0, hue=0).but(expect=lambda x: x),
    case("_image_adjust_lighting", image, alpha=(0.5, -1, 2)).but(dtypes=("float32", "uint8")),
    case("_image_random_color_jitter", image, brightness=0.4, contrast=0.3, saturation=0, hue=0).but(dtypes=SINGLE),
    case("_image_random_brightness", image, min_factor=0.5, max_factor=1.5).but(dtypes=SINGLE),
    case("_image_random_lighting", image, alpha_std=0.1).but(dtypes=SINGLE),
    case("_image_random_lighting", image, alpha_std=0).but(expect=lambda x: x),
]

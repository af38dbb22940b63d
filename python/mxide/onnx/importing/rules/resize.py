"""Resize. What MXNet's own operators do not do is a weighted sum of pixels along each axis, for fixed sizes."""

from __future__ import annotations

from typing import Any, Callable

import numpy
from mxnet import sym

from ...refusals import Unsupported, require
from ..node import Node, Value, rule
from ..sizes import Dim, Size, has_free, ones

ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "floor": numpy.floor,
    "ceil": numpy.ceil,
    "round_prefer_floor": lambda places: numpy.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: numpy.floor(places + 0.5),
}


class Resizing:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.mode = node["mode"]
        # The first versions had no choice.
        self.coordinates = node.get("coordinate_transformation_mode", "asymmetric")
        self.rounding = node.get("nearest_mode", "floor")
        require(self.mode in ("nearest", "linear", "cubic"), f"with mode={self.mode}")
        require(self.rounding in ROUNDINGS, f"with nearest_mode={self.rounding}")
        node.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")

        self.old = node.data.dims
        self.new = node.data.dims
        # Those that were given, by axis.
        self.scales: dict[int, float] = {}
        axes = [axis % len(self.old) for axis in node["axes"] or range(len(self.old))]
        sizes = node.get("sizes", may_be_free=True)
        for axis, size in zip(axes, sizes or []):
            self.new[axis] = size
        for axis, scale in zip(axes, [] if sizes else node["scales"]):
            require(scale >= 1 or node.version > 10 or self.mode != "nearest", "downwards in operator set 10")
            self.scales[axis] = scale
            if scale == int(scale):
                self.new[axis] = self.old[axis] * int(scale)
            else:
                self.new[axis] = int(numpy.float32(scale) * numpy.float32(node.data.fixed_dim(axis)))

    def whole_factor(self, axis: int) -> int | None:
        old, new = self.old[axis], self.new[axis]
        factor = new // old
        return (
            factor
            if isinstance(factor, int) and old * factor == new and self.scales.get(axis, factor) == factor
            else None
        )

    def repeats_pixels(self) -> bool:
        """Whether enlarging by a whole factor just repeats each pixel."""
        is_centred = self.coordinates in ("half_pixel", "pytorch_half_pixel") and self.rounding.startswith("round")
        return self.mode == "nearest" and (is_centred or (self.coordinates, self.rounding) == ("asymmetric", "floor"))

    def is_mxnets_bilinear(self) -> bool:
        has_exact_scales = all(self.whole_factor(axis) for axis in self.scales)
        # A side of one pixel is taken from the middle under half_pixel, and from the start by MXNet.
        is_centred = self.coordinates == "half_pixel" and 1 not in self.new[2:]
        has_its_places = is_centred or self.coordinates in ("align_corners", "pytorch_half_pixel")
        is_on_images = len(self.old) == 4 and all(self.keeps(axis) for axis in (0, 1))
        return self.mode == "linear" and is_on_images and has_exact_scales and has_its_places

    def keeps(self, axis: int) -> bool:
        return self.old[axis] == self.new[axis] and self.scales.get(axis, 1) == 1

    def is_restated_batch(self, axis: int) -> bool:
        """A free batch or depth whose size comes from another array. It is almost surely the same."""
        is_free = Size in (type(self.old[axis]), type(self.new[axis]))
        return axis < 2 < len(self.old) and is_free and axis not in self.scales and not self.keeps(axis)

    def places(self, axis: int) -> Any:
        """Where in the input each output lies."""
        old, new = self.node.data.fixed_dim(axis), self.new[axis]
        if isinstance(new, Size):
            raise Unsupported(f"with mode={self.mode} to a free size")
        outputs = numpy.arange(new, dtype="float64")
        exact = self.scales[axis] * old if axis in self.scales else new
        if self.coordinates == "asymmetric":
            return outputs * old / exact
        if self.coordinates == "align_corners":
            return outputs * (old - 1) / (exact - 1) if exact > 1 else outputs * 0
        centred = (outputs + 0.5) * old / exact - 0.5
        if self.coordinates == "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / exact)
        require(self.coordinates in ("half_pixel", "pytorch_half_pixel"), f"with {self.coordinates}")
        return outputs * 0 if new == 1 and self.coordinates == "pytorch_half_pixel" else centred

    def taps(self, axis: int) -> tuple[Any, Any]:
        """The pixels and their weights, as (tap, output)."""
        places = self.places(axis)
        if self.mode == "nearest":
            return ROUNDINGS[self.rounding](places)[None], None
        reach = 1 if self.mode == "linear" else 2
        pixels = numpy.floor(places) + numpy.arange(1 - reach, 1 + reach)[:, None]
        distance = numpy.abs(pixels - places)
        if self.mode == "linear":
            return pixels, 1 - distance
        a = self.node["cubic_coeff_a"]
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = ((distance - 5) * distance + 8) * distance * a - 4 * a
        weights = numpy.where(distance <= 1, near, far)
        if self.node["exclude_outside"]:
            weights *= (pixels >= 0) & (pixels < self.old[axis])
        return pixels, weights / weights.sum(0)

    def along(self, images: Any, axis: int) -> Any:
        factor = self.whole_factor(axis)
        if factor and self.repeats_pixels():
            return sym.repeat(images, factor, axis=axis)
        pixels, weights = self.taps(axis)
        # It clips the indices, which repeats the edge.
        taken = sym.take(images, self.node.constant(pixels.astype("int32")).symbol, axis=axis)
        if weights is None:
            return sym.squeeze(taken, axis=axis)
        lined_up = weights.reshape(weights.shape + (1,) * (len(self.old) - axis - 1)).astype(self.node.dtype)
        return sym.sum(sym.broadcast_mul(taken, self.node.constant(lined_up).symbol), axis=axis)


def bilinear(images: Any, size: list[Dim], dtype: Any, align_corners: bool) -> Any:
    if has_free(size):
        return sym.contrib.BilinearResize2D(
            images, ones([1, 1, *size], dtype), mode="like", align_corners=align_corners
        )
    return sym.contrib.BilinearResize2D(images, height=size[0], width=size[1], align_corners=align_corners)


@rule("Resize", "Upsample")
def resize(node: Node) -> Any:
    require(node.version >= 7, "of operator set 1")
    resizing = Resizing(node)
    require(resizing.coordinates != "tf_crop_and_resize", "with tf_crop_and_resize")
    require(resizing.mode == "nearest" or node.dtype.kind == "f", f"with mode={resizing.mode} on {node.dtype}")
    images = node.data.symbol
    for axis in filter(resizing.is_restated_batch, range(node.data.rank)):
        # If it is not the same, binding fails.
        images = sym.broadcast_like(images, ones([resizing.new[axis]], "int8"), lhs_axes=(axis,), rhs_axes=(0,))
        resizing.old[axis] = resizing.new[axis]
    if resizing.is_mxnets_bilinear():
        images = bilinear(images, resizing.new[2:], node.dtype, resizing.coordinates == "align_corners")
    else:
        for axis in range(node.data.rank):
            images = images if resizing.keeps(axis) else resizing.along(images, axis)
    return Value(node.dtype, tuple(resizing.new), images)

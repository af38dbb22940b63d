"""Random numbers. A runtime draws others than the library does, from the same distribution."""

from __future__ import annotations

from ...refusals import require
from ..builder import Tensor
from ..layer import Layer, rule

UNIFORM = ["_random_uniform", "_random_uniform_like", "_npi_uniform"]
NORMAL = ["_random_normal", "_random_normal_like", "_npi_normal"]
RANDOM = {*UNIFORM, *NORMAL, "_sample_normal", "_sample_multinomial"}


def drawn(layer: Layer, operator: str, **attributes: float) -> Tensor:
    template = layer.graph.full(layer.output_dims(), 0, layer.output.dtype)
    return template.apply(operator, **{name: float(value) for name, value in attributes.items()})


@rule(*UNIFORM)
def uniform(layer: Layer) -> Tensor:
    require(None not in (layer["low"], layer["high"]), "with arrays for its bounds")
    return drawn(layer, "RandomUniformLike", low=layer["low"], high=layer["high"])


@rule(*NORMAL)
def normal(layer: Layer) -> Tensor:
    require(None not in (layer["loc"], layer["scale"]), "with arrays for loc or scale")
    return drawn(layer, "RandomNormalLike", mean=layer["loc"], scale=layer["scale"])


@rule("_sample_normal")
def sample_normal(layer: Layer) -> Tensor:
    added = range(layer.data.rank, len(layer.output.shape))
    mean, deviation = (one.cast(layer.output.dtype).unsqueeze(*added) for one in layer.inputs)
    return drawn(layer, "RandomNormalLike") * deviation + mean


@rule("_sample_multinomial")
def multinomial(layer: Layer) -> Tensor:
    layer.refuse("get_prob")
    count = 1
    for length in layer["shape"] or []:
        count *= length
    logits = layer.data.cast("float32").reshape([-1, layer.data.dim(-1)]).apply("Log")
    choices = layer.graph.emit_several("Multinomial", [logits], ["int32"], sample_size=count)[0]
    return choices.reshape(layer.output_dims())

"""Networks that are drawn from a seed, so that nobody has tuned to them. A seed gives the same one on every library."""

from __future__ import annotations

import math
from random import Random
from typing import Any, Callable, NamedTuple

from mxnet import sym

Shape = tuple[int, ...]

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "ReLU": lambda x: sym.Activation(x, act_type="relu"),
    "ReLU6": lambda x: sym.clip(x, a_min=0, a_max=6),
    "leaky ReLU": lambda x: sym.LeakyReLU(x, act_type="leaky", slope=0.1),
    "ELU": lambda x: sym.LeakyReLU(x, act_type="elu", slope=1),
    "GELU": lambda x: sym.LeakyReLU(x, act_type="gelu"),
    "swish": lambda x: x * sym.sigmoid(x),
    "hard swish": lambda x: x * sym.clip(x + 3, a_min=0, a_max=6) / 6,
    "tanh": lambda x: sym.Activation(x, act_type="tanh"),
}
NORMS: dict[str, Callable[[Any], Any]] = {
    "BatchNorm": lambda x: sym.BatchNorm(x, fix_gamma=False),
    "InstanceNorm": sym.InstanceNorm,
    "no norm": lambda x: x,
}
# The lengths of an input's spatial axes by their number, in multiples of 8.
SIDES = {1: (128, 1024), 2: (8, 32), 3: (2, 6)}


class Network(NamedTuple):
    description: str
    symbol: Any
    shape: Shape


class Map(NamedTuple):
    symbol: Any
    channels: int


class Convolutional:
    """The layers and blocks of one network, which share its rank, norm and activation."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.rank = random.choice([1, 2, 2, 2, 2, 3])
        self.norm = random.choice([*NORMS, "BatchNorm", "BatchNorm"])
        self.activation = random.choice([*ACTIVATIONS, "ReLU", "ReLU", "ReLU"])
        sides = [8 * random.randint(*SIDES[self.rank]) for _ in range(self.rank)]
        self.shape = (random.choice([1, 1, 1, 2, 4]), random.choice([1, 3, 3, 4]), *sides)
        self.input = Map(sym.var("data"), self.shape[1])

    def network(self, kind: str, symbol: Any) -> Network:
        return Network(f"{self.rank}-D {kind}, {self.norm}, {self.activation}", symbol, self.shape)

    def each_axis(self, **lengths: int) -> dict[str, Shape]:
        return {name: (length,) * self.rank for name, length in lengths.items()}

    def side(self) -> int:
        return self.random.choice({1: [3, 5, 7, 9], 2: [3, 3, 3, 5], 3: [3]}[self.rank])

    def convolve(self, x: Map, channels: int, side: int = 1, stride: int = 1, groups: int = 1, dilate: int = 1) -> Any:
        window = self.each_axis(kernel=side, stride=stride, dilate=dilate, pad=side // 2 * dilate)
        return sym.Convolution(x.symbol, num_filter=channels, num_group=groups, **window)

    def activate(self, symbol: Any) -> Any:
        return ACTIVATIONS[self.activation](symbol)

    def linear(self, x: Map, channels: int, side: int = 1, **options: int) -> Any:
        return NORMS[self.norm](self.convolve(x, channels, side, **options))

    def layer(self, x: Map, channels: int, side: int = 1, **options: int) -> Map:
        return Map(self.activate(self.linear(x, channels, side, **options)), channels)

    def average(self, x: Map) -> Any:
        return sym.Pooling(x.symbol, global_pool=True, pool_type="avg", **self.each_axis(kernel=1))

    def halve(self, x: Map, channels: int) -> Map:
        way = self.random.choice(["stride", "max", "avg"])
        if way == "stride":
            return self.layer(x, channels, 3, stride=2)
        pooled = sym.Pooling(x.symbol, pool_type=way, **self.each_axis(kernel=2, stride=2, pad=0))
        return self.layer(Map(pooled, x.channels), channels)

    def double(self, x: Map, channels: int) -> Map:
        if self.rank == 2 and self.random.random() < 0.5:
            return self.layer(Map(sym.UpSampling(x.symbol, scale=2, sample_type="nearest"), x.channels), channels)
        side = self.random.choice([2, 4])
        window = self.each_axis(kernel=side, stride=2, pad=side // 2 - 1, dilate=1, adj=0)
        return Map(self.activate(sym.Deconvolution(x.symbol, num_filter=channels, no_bias=False, **window)), channels)

    def plain(self, x: Map) -> Map:
        return self.layer(x, x.channels, self.side())

    def dilated(self, x: Map) -> Map:
        return self.layer(x, x.channels, 3, dilate=self.random.choice([2, 4]))

    def residual(self, x: Map) -> Map:
        return Map(self.activate(x.symbol + self.linear(self.plain(x), x.channels, 3)), x.channels)

    def bottleneck(self, x: Map) -> Map:
        narrow = self.layer(x, x.channels // 2)
        mixed = self.layer(narrow, narrow.channels, 3, groups=self.random.choice([1, 1, 2, 4]))
        return Map(self.activate(x.symbol + self.linear(mixed, x.channels)), x.channels)

    def separable(self, x: Map) -> Map:
        return self.layer(self.layer(x, x.channels, self.side(), groups=x.channels), x.channels)

    def inverted(self, x: Map) -> Map:
        wide = self.layer(x, x.channels * self.random.choice([2, 4, 6]))
        mixed = self.layer(wide, wide.channels, self.side(), groups=wide.channels)
        if self.random.random() < 0.5:
            mixed = self.squeeze_and_excite(mixed)
        return Map(x.symbol + self.linear(mixed, x.channels), x.channels)

    def squeeze_and_excite(self, x: Map) -> Map:
        narrow = x.channels // 4
        squeezed = self.activate(self.convolve(Map(self.average(x), x.channels), narrow))
        gates = sym.sigmoid(self.convolve(Map(squeezed, narrow), x.channels))
        return Map(sym.broadcast_mul(x.symbol, gates), x.channels)

    def branched(self, x: Map) -> Map:
        quarter = x.channels // 4
        pooled = Map(sym.Pooling(x.symbol, pool_type="max", **self.each_axis(kernel=3, stride=1, pad=1)), x.channels)
        branches = [self.layer(x, 2 * quarter), self.plain(self.layer(x, quarter)), self.layer(pooled, quarter)]
        return Map(sym.concat(*(branch.symbol for branch in branches)), x.channels)

    def dense(self, x: Map) -> Map:
        joined = x
        for _ in range(2):
            grown = self.layer(joined, x.channels // 2, 3)
            joined = Map(sym.concat(joined.symbol, grown.symbol), joined.channels + grown.channels)
        return self.layer(joined, x.channels)

    def blocks(self) -> list[Callable[[Map], Map]]:
        """The two kinds that a network is made of. Each keeps the shape, and takes channels in multiples of 8."""
        simple = [self.plain, self.dilated, self.separable]
        return self.random.sample(
            [*simple, self.residual, self.bottleneck, self.inverted, self.branched, self.dense], 2
        )


def classifier(random: Random) -> Network:
    layers = Convolutional(random)
    blocks = layers.blocks()
    x = layers.layer(layers.input, 8 * random.randint(1, 6), layers.side(), stride=2)
    for stage in range(3 if layers.rank == 3 else 4):
        if stage:
            x = layers.halve(x, 8 * math.ceil(x.channels * random.uniform(1.3, 2.2) / 8))
        for _ in range(random.randint(1, 3)):
            x = random.choice(blocks)(x)
    scores = sym.FullyConnected(sym.flatten(layers.average(x)), num_hidden=random.choice([10, 100, 1000]))
    return layers.network(f"CNN of {blocks[0].__name__} and {blocks[1].__name__} blocks", scores)


def encoder_decoder(random: Random) -> Network:
    layers = Convolutional(random)
    block = layers.blocks()[0]
    skips = [block(layers.layer(layers.input, 8 * random.randint(1, 3), layers.side()))]
    for _ in range(random.randint(2, 3)):
        skips.append(block(layers.halve(skips[-1], 2 * skips[-1].channels)))
    x = skips.pop()
    concatenates = random.random() < 0.6
    for skip in reversed(skips):
        raised = layers.double(x, skip.channels).symbol
        joined = sym.concat(raised, skip.symbol) if concatenates else raised + skip.symbol
        x = layers.layer(Map(joined, skip.channels * (1 + concatenates)), skip.channels, 3)
    output = layers.convolve(x, random.choice([1, 2, 3, 21]), random.choice([1, 3]))
    return layers.network(f"encoder-decoder of {block.__name__} blocks", output)


def transformer(random: Random) -> Network:
    heads = random.choice([2, 4, 6, 8])
    head_width = random.choice([16, 32, 48, 64])
    width = heads * head_width
    batch = random.choice([1, 1, 2, 8])
    length = random.randint(16, 256)
    expansion = random.choice([2, 3, 4])
    activation = random.choice(["ReLU", "GELU", "swish"])
    normalises_first = random.random() < 0.5

    def dense(x: Any, units: int) -> Any:
        return sym.FullyConnected(x, num_hidden=units, flatten=False)

    def by_head(x: Any) -> Any:
        apart = dense(x, width).reshape((batch, length, heads, head_width))
        return apart.transpose(axes=(0, 2, 1, 3)).reshape((batch * heads, length, head_width))

    def attend(x: Any) -> Any:
        scores = sym.batch_dot(by_head(x), by_head(x), transpose_b=True) / math.sqrt(head_width)
        mixed = sym.batch_dot(sym.softmax(scores, axis=-1), by_head(x)).reshape((batch, heads, length, head_width))
        return dense(mixed.transpose(axes=(0, 2, 1, 3)).reshape((batch, length, width)), width)

    def feed_forward(x: Any) -> Any:
        return dense(ACTIVATIONS[activation](dense(x, expansion * width)), width)

    x = sym.var("data")
    for part in [attend, feed_forward] * random.randint(2, 4):
        x = x + part(sym.LayerNorm(x)) if normalises_first else sym.LayerNorm(x + part(x))
    return Network(f"transformer, {heads} heads, {activation}", x, (batch, length, width))


def perceptron(random: Random) -> Network:
    activation = random.choice(list(ACTIVATIONS))
    norms = {"BatchNorm": NORMS["BatchNorm"], "LayerNorm": sym.LayerNorm, "no norm": NORMS["no norm"]}
    norm = random.choice(list(norms))
    x = sym.var("data")
    for _ in range(random.randint(2, 6)):
        x = ACTIVATIONS[activation](norms[norm](sym.FullyConnected(x, num_hidden=random.randint(64, 2048))))
    shape = (random.choice([1, 4, 16, 64, 256]), random.randint(20, 1000))
    return Network(f"MLP, {norm}, {activation}", sym.FullyConnected(x, num_hidden=random.randint(1, 100)), shape)


# Seeds take these in turn, so that any ten in a row have the same mix.
KINDS = [classifier, encoder_decoder, classifier, transformer, perceptron]


def draw(seed: int) -> Network:
    return KINDS[seed % len(KINDS)](Random(seed))

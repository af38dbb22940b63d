"""Finds sizes at which a model runs, for its inputs' free dimensions, and which of those must be equal.

The samples show how each free dimension inside the model follows from others, and `convert` runs two of them.
"""

from __future__ import annotations

import contextlib
import itertools
from typing import Dict, Iterator, Mapping, Tuple

import mxnet

from .description import Description, Model, Shape

# An input's name, and one of its axes.
Axis = Tuple[str, int]
Sizes = Dict[Axis, int]

# What is tried first for batches and sequences, and for the sides of images. Each sample takes the first that is new.
COUNTS = [2, 3, 5, 7, 4, 6, 8, 12, 16, 24, 32, 48]
SIDES = [96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 97, 129, 161, 193, 225, 257]
# The second sample is odd if it can be, to show how sizes are rounded. The third is never run. It is large, so that
# an image's coarsest features differ in size too.
LATER_COUNTS = [[], [], [43, 53, 44, 52, 68, 76, 96, 144]]
LATER_SIDES = [[], [107, 141], [651, 777, 641, 769, 640, 768, 896, 1024]]
# Where one size alone fits, it is looked for up to here.
LARGEST_SEARCHED = 1024
MOST_GROUPS_TRIED = 256

MISFIT = (mxnet.MXNetError, ValueError, IndexError)


class Samples:
    def __init__(self, model: Model, shapes: Mapping[str, Shape], dtypes: Mapping[str, str], hint: Sizes) -> None:
        self.model = model
        self.shapes = shapes
        self.dtypes = dtypes
        self.free = [(name, axis) for name, shape in shapes.items() for axis, dim in enumerate(shape) if dim is None]

        # No size can mend a conflict of types.
        model.describe({}, dtypes)
        sizes = self.first_fit(hint)
        # The dimensions of a group change together or not at all.
        self.groups = self.find_groups(sizes)
        self.sizes = [self.varied(sizes, [])]
        if self.groups or model.masks:
            self.sizes.append(self.varied(self.sizes[0], self.sizes))
            self.sizes.append(self.varied(self.sizes[1], self.sizes))
        # The others meet in a broadcast, so one of them may be 1.
        self.equal_groups = [
            group
            for group in self.groups
            if len(group) == 1 or not any(self.fits({**self.sizes[0], axis: 1}) for axis in group)
        ]
        self.descriptions = [self.describe(sizes, sample) for sample, sizes in enumerate(self.sizes)]

    def input_shapes(self, sizes: Sizes) -> dict[str, Shape]:
        return {
            name: tuple(sizes.get((name, axis), dim) for axis, dim in enumerate(shape))
            for name, shape in self.shapes.items()
        }

    def describe(self, sizes: Sizes, sample: int = 0) -> Description:
        return self.model.describe(self.input_shapes(sizes), self.dtypes, sample)

    def fits(self, sizes: Sizes) -> bool:
        with contextlib.suppress(*MISFIT):
            self.describe(sizes)
            return True
        return False

    def is_side(self, axis: Axis) -> bool:
        name, index = axis
        return index > 0 and len(self.shapes[name]) >= 4

    def first_fit(self, hint: Sizes) -> Sizes:
        def guesses() -> Iterator[Sizes]:
            if hint.keys() == set(self.free):
                # A size of 1 broadcasts, which would hide that two dimensions belong together.
                yield {axis: max(hint[axis], 2) for axis in self.free}
                yield {axis: hint[axis] for axis in self.free}
            likely = itertools.product(SIDES + LATER_SIDES[2], [2, 1])
            others = ((size, count) for size in range(1, LARGEST_SEARCHED + 1) for count in [2, size])
            channels = [axis for axis in self.free if self.is_side(axis) and axis[1] == 1]
            for side, count in itertools.chain(likely, others):
                sizes = {axis: side if self.is_side(axis) else count for axis in self.free}
                yield from ({**sizes, **dict.fromkeys(channels, depth)} for depth in [side, 3, 1])
                yield {axis: count if axis[1] == 0 else side for axis in self.free}

        errors = []
        for sizes in {tuple(guess.values()): guess for guess in guesses()}.values():
            try:
                self.describe(sizes)
                return sizes
            except MISFIT as error:
                errors.append(error)
        tried = f"no size up to {LARGEST_SEARCHED} fits the free dimensions; with the first that was tried, "
        raise ValueError(f"{tried if self.free else ''}{errors[0]}")

    def find_groups(self, sizes: Sizes) -> list[list[Axis]]:
        """The smallest sets of dimensions that can change while the rest stay."""
        # With many inputs, as a decoder's states are, those of one shape are tried together too.
        alike: dict[object, list[Axis]] = {}
        for name, axis in self.free:
            alike.setdefault((self.shapes[name], axis), []).append((name, axis))
        trials = [[axis] for axis in self.free]
        for parts in [trials.copy(), list(alike.values())]:
            choices = (itertools.combinations(parts, count) for count in range(1, len(parts) + 1))
            for choice in itertools.islice(itertools.chain.from_iterable(choices), MOST_GROUPS_TRIED):
                trials.append([axis for part in choice for axis in part])

        groups = []
        left = set(self.free)
        tried = set()
        for trial in [*sorted(trials, key=len), self.free]:
            group = [axis for axis in trial if axis in left]
            if group and frozenset(group) not in tried:
                tried.add(frozenset(group))
                others = (size for size in self.candidates(group) if size != sizes[group[0]])
                if any(self.fits({**sizes, **dict.fromkeys(group, size)}) for size in others):
                    groups.append(group)
                    left.difference_update(group)
        return groups

    def candidates(self, group: list[Axis], sample: int = 0) -> list[int]:
        if self.is_side(group[0]):
            return LATER_SIDES[sample] + SIDES + COUNTS[::-1]
        return LATER_COUNTS[sample] + COUNTS + SIDES

    def varied(self, sizes: Sizes, earlier: list[Sizes]) -> Sizes:
        """Gives each group a size that it has not had, and if possible one that no other group has."""
        taken: list[int] = []
        for group in self.groups:
            had = [sample[group[0]] for sample in earlier]
            new = [size for size in self.candidates(group, len(earlier)) if size not in had]
            trials = ({**sizes, **dict.fromkeys(group, size)} for size in sorted(new, key=taken.__contains__))
            sizes = next(filter(self.fits, trials), sizes)
            taken.append(sizes[group[0]])
        return sizes

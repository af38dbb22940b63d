"""Whether the two libraries differ in a call for which the original has a defined result."""

import dataclasses

import numpy as np
from calls import Call
from isolation import Crash
from observing import Refusal, Result

TOLERANCES = {"float16": 3e-2, "float32": 2e-4, "float64": 2e-5}
VALUE_ASPECTS = ["forward", "gradient"]
GRAPH_ASPECTS = [
    *["binding", "names", "shapes", "types"],
    *["shapes_from_the_first", "shapes_with_a_hole", "shapes_from_the_output", "types_from_the_first"],
]


@dataclasses.dataclass
class Difference:
    call: Call
    aspect: str
    # One of crash, refusal, count, shape, type, storage, values, inference and names.
    kind: str
    text: str
    # For an array that differs, all our results, its index among them, and how close floats must be.
    results: list = None
    index: int = None
    tolerance: float = None
    # For values, the elements that differ and the size of their array.
    ours: np.ndarray = None
    theirs: np.ndarray = None
    size: int = None

    def __str__(self):
        return f"{self.call.operator} #{self.call.seed} {self.aspect} {self.kind}: {self.text}\n    {self.call}"


def has_failed(found):
    return isinstance(found, (Refusal, Crash))


def unequal(ours, theirs, tolerance):
    if theirs.dtype.kind != "f":
        return ours != theirs
    ours, theirs = ours.astype("float64"), theirs.astype("float64")
    finite = np.abs(theirs[np.isfinite(theirs)])
    # Terms of ordinary size may cancel, but an outlier hides no error in its neighbours.
    scale = np.clip(finite.max(initial=0), 0.1, 100)
    return ~np.isclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True)


def compare_arrays(call, ours, theirs):
    """Yields the fields of each difference, from `kind` on."""
    if len(ours) != len(theirs):
        yield "count", f"{len(ours)} arrays, not {len(theirs)}"
        return
    dtypes = [array.dtype.name for array in call.arrays + [result.values for result in theirs + ours]]
    tolerance = max(TOLERANCES.get(dtype, 0) for dtype in [*dtypes, call.params.get("dtype")])
    for index, (our, their) in enumerate(zip(ours, theirs)):
        a, b = our.values, their.values
        place = ours, index, tolerance
        if a.shape != b.shape:
            yield "shape", f"array {index} has shape {a.shape}, not {b.shape}", *place
        elif a.dtype != b.dtype:
            yield "type", f"array {index} has type {a.dtype}, not {b.dtype}", *place
        elif our.storage != their.storage:
            yield "storage", f"array {index} is {our.storage}, not {their.storage}"
        elif (where := np.asarray(unequal(a, b, tolerance))).any():
            a, b = a[where], b[where]
            text = f"array {index} differs in {a.size} of {where.size}: {a[:4]}, not {b[:4]}"
            yield "values", text, *place, a, b, where.size


def true_claims(found, truth):
    """The places at which an inferred list of types or shapes says what is true. The original also guesses."""
    claims = set()
    for index, (fact, true) in enumerate(zip(found, truth)):
        if fact == true.dtype.name:
            claims.add(index)
        elif isinstance(fact, tuple) and len(fact) == true.ndim:
            if all(dim in (None, length) for dim, length in zip(fact, true.shape)):
                claims |= {index, *((index, axis) for axis, dim in enumerate(fact) if dim is not None)}
    return claims


def compare_inference(call, ours, theirs, results):
    count = len(call.arrays)
    truth = call.arrays + [result.values for result in results[: len(results) - count]]
    # An output that follows from inputs that are wholly unknown is a guess.
    known = len(truth) if None not in theirs[:count] else count
    if not true_claims(theirs[:known], truth) <= true_claims(ours, truth):
        yield "inference", f"{ours}, not {theirs}"


def compare(call, aspect, ours, theirs, results):
    """`results` are the original's of the forward pass."""
    if has_failed(ours):
        yield "refusal", ours.message
    elif aspect in VALUE_ASPECTS:
        yield from compare_arrays(call, ours, theirs)
    elif aspect.startswith(("shapes", "types")):
        yield from compare_inference(call, ours, theirs, results)
    elif ours != theirs:
        yield "names", f"{ours}, not {theirs}"


def is_identical(first, second):
    if isinstance(first, Result) and isinstance(second, Result):
        return first.values.shape == second.values.shape and not np.any(unequal(first.values, second.values, 1e-6))
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_identical, first, second))
    return first == second


def is_defined(original, call, aspect, found):
    """A result that changes with the memory around the arrays is not."""
    return all(is_identical(found, original.observe_afresh(call, aspect, filler)) for filler in [3, 190])


def has_unknown_shape(call, results):
    """Without NumPy's semantics, a length of 0 stands for one that could not be inferred."""
    return not call.numpy and any(result.values.size == 0 for result in results)


def differences(original, ours, call, aspects, is_known):
    """Those of the first aspect that has any, since the later ones would mostly repeat them."""
    for aspect in ["forward", *aspects]:
        for library in (original, ours):
            library.begin(call, aspect)
        theirs, found = original.finish(), ours.finish()
        # We may not crash even where the original does.
        if isinstance(found, Crash) or (isinstance(found, Refusal) and "internal error" in found.message):
            crash = Difference(call, aspect, "crash", found.message)
            return [] if is_known(crash) else [crash]
        if aspect == "forward":
            results = theirs
            if has_failed(results) or has_unknown_shape(call, results):
                return []
        if has_failed(theirs):
            continue
        seen = [Difference(call, aspect, *fields) for fields in compare(call, aspect, found, theirs, results)]
        unknown = [difference for difference in seen if not is_known(difference)]
        if unknown and all(is_defined(original, call, *pair) for pair in {"forward": results, aspect: theirs}.items()):
            return unknown
        if seen and aspect == "forward":
            return []
    return []

"""The inputs that `check` gives a model: the user's, or else seeded ones that it accepts."""

from pathlib import Path
from typing import Any, Optional

import numpy

from .models import Shapes, Weights, input_type, partial_types, read_weights, require_shapes
from .readers import Accepted, Graph

# What NumPy gives numbers whose type nobody chose.
DEFAULT_TYPES = ["float64", "int64"]


def read_inputs(path: Path, symbol: Any, weights: Weights) -> Weights:
    arrays = read_weights(path)
    names = [name for name in symbol.list_inputs() if name not in weights]
    data_names = [name for name in names if not name.endswith("label")]
    if list(arrays) == ["arr_0"] and len(data_names) == 1:
        return {data_names[0]: arrays["arr_0"]}
    if set(arrays) - set(symbol.list_inputs()):
        raise ValueError(f"{path} has the arrays {list(arrays)}, but the model's inputs are {names}")
    return arrays


def converted(array: Any, dtype: Any) -> Any:
    """To the model's type, unless the user chose one or whole numbers would change."""
    if array.dtype.name not in DEFAULT_TYPES:
        return array
    result = array.astype(dtype)
    is_rounding = array.dtype.kind == "f" and result.dtype.kind == "f"
    return result if is_rounding or numpy.array_equal(result, array) else array


def draw(random: Any, shape: Any, dtype: Any, accepted: Optional[Accepted]) -> Any:
    if accepted is None and dtype.kind == "f":
        return random.uniform(size=shape).astype(dtype)
    least, most, _ = accepted or Accepted(0, 255 if dtype == "uint8" else 1)
    return random.randint(least, most + 1, shape).astype(dtype)


def choose(symbol: Any, weights: Weights, given_shapes: Shapes, path: Optional[Path]) -> Weights:
    """An array for each variable that is no weight. Says what each holds."""
    own = read_inputs(path, symbol, weights) if path else {}
    for name in own.keys() & given_shapes.keys():
        if own[name].shape != given_shapes[name]:
            raise ValueError(f"{name} has the shape {own[name].shape} in {path}, but {given_shapes[name]} by --shape")
    given_shapes = {**given_shapes, **{name: array.shape for name, array in own.items()}}
    require_shapes(symbol, weights, given_shapes)

    arguments = symbol.list_arguments()
    known = {name: weights[name] for name in arguments if name in weights}
    shapes = {**{name: array.shape for name, array in known.items()}, **given_shapes}
    inferred_shapes = dict(zip(arguments, symbol.infer_shape_partial(**shapes)[0]))
    inferred_types = dict(zip(arguments, partial_types(symbol, known)[0]))
    graph, random, inputs = Graph(symbol, shapes), numpy.random.RandomState(0), {}
    for name in sorted({*given_shapes, *arguments} - (known.keys() - given_shapes.keys())):
        inferred = inferred_types.get(name)
        try:
            accepted = graph.accepted_for(name)
        except ValueError:
            if name not in own:
                raise
            accepted = None
        if inferred is not None and (numpy.dtype(inferred).kind != "f" or name not in given_shapes):
            dtype = numpy.dtype(inferred)
        else:
            dtype = numpy.dtype(accepted.dtype) if accepted and accepted.dtype else input_type(symbol, weights)
        if name in own:
            array, source = converted(own[name], dtype), f"from {path}"
        else:
            array = draw(random, shapes.get(name) or inferred_shapes[name], dtype, accepted)
            source = "drawn from [0, 1)" if accepted is None and dtype.kind == "f" else "drawn as whole numbers"
            source += f" from {accepted.least} to {accepted.most}" if accepted else ""
        print(f"input {name}: {array.shape} {array.dtype}, {source}", flush=True)
        inputs[name] = array
    return inputs

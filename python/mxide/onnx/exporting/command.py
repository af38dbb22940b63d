"""`python -m mxide convert` to an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import mxnet

from .description import Model, Shape
from .export import Export, save
from .verify import Comparison, compare


def convert(symbol_path: Path, weights: Mapping[str, Any], given: Mapping[str, tuple[int, ...]], target: Path) -> None:
    model = Model(symbol_path, weights)
    shapes = input_shapes(model, given)
    export = Export(model, shapes, input_types(model), model.symbol.list_outputs())
    exported = export.checked()

    comparisons = compare(export, exported)
    for comparison in comparisons:
        print(summary(comparison))
    if not all(comparison.worst.is_small for comparison in comparisons):
        raise RuntimeError(f"ONNX Runtime and the library disagree, so {target} was not written")
    save(exported, target)


def input_shapes(model: Model, given: Mapping[str, tuple[int, ...]]) -> dict[str, Shape]:
    if set(model.inputs) - set(given) or set(given) - set(model.inputs_and_labels):
        raise ValueError(f"the model's inputs are {model.inputs}; give a --shape for each")
    for name, dims in given.items():
        if not all(dim == -1 or 0 < dim < 2**31 for dim in dims):
            raise ValueError(
                f"each dimension of {name} must be a positive size, or -1 to stay free, but they are {dims}"
            )
    return {name: tuple(None if dim == -1 else dim for dim in given[name]) for name in model.inputs}


def input_types(model: Model) -> dict[str, str]:
    """An input has the type that the symbol declares, or else float32 unless the weights call for another."""
    declared = model.symbol.attr_dict()
    dtypes: dict[str, str] = {}
    for name in model.inputs:
        if declared.get(name, {}).get("__dtype__", "-1") != "-1":
            continue
        for dtype in ["float32", "float16", "float64", "int32", "int64"]:
            try:
                model.describe({}, {**dtypes, name: dtype})
            except (mxnet.MXNetError, ValueError, TypeError):
                continue
            dtypes[name] = dtype
            break
    return dtypes


def summary(comparison: Comparison) -> str:
    shapes = " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in comparison.shapes.items())
    worst = comparison.worst
    method = ", stage by stage," if comparison.is_by_stages else ""
    return (
        f"{shapes}: the largest difference between ONNX Runtime and the library{method} is {worst.share:.1e} "
        f"of the largest value, in {worst.name} ({worst.tolerance:.0e} is allowed)"
    )

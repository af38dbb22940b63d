"""Moves weights between .params, .npz and .safetensors, or writes a model as .onnx."""

from __future__ import annotations

import contextlib
import importlib.util
import zipfile
from pathlib import Path

import numpy

from .models import Files, Shapes, Weights, by_variable, files_of, read_weights, type_name, widened

MXNET_TYPES = ["float32", "float64", "float16", "bfloat16", "uint8", "int8", "int32", "int64", "bool"]


def convert(source: Files, target: Path, shapes: Shapes) -> int:
    writers = {".params": write_params, ".npz": write_npz, ".safetensors": write_safetensors}
    symbol_path, weights_path = files_of(source)
    if weights_path is None:
        raise ValueError(f"no weights lie beside {source}; name their file instead")
    if target.suffix == ".onnx":
        if symbol_path is None:
            raise ValueError(f"ONNX needs the model's symbol, and no -symbol.json lies beside {source}")
        write_onnx(symbol_path, by_variable(read_weights(weights_path)), shapes, target)
    elif target.suffix in writers:
        writers[target.suffix](read_weights(weights_path), target)
    else:
        raise ValueError(f"{target} must end in {', '.join(writers)} or .onnx")
    print(f"wrote {target}")
    return 0


def write_params(weights: Weights, path: Path) -> None:
    import mxnet

    for name, array in weights.items():
        if type_name(array.dtype) not in MXNET_TYPES:
            raise ValueError(f"{name} has the type {array.dtype}, which MXNet lacks")
    # Programs that do not ask for NumPy's shapes cannot load a file that has them, so only these arrays bring them in.
    needs_numpy = any(array.ndim == 0 or array.size == 0 for array in weights.values())
    with mxnet.np_shape() if needs_numpy else contextlib.nullcontext():
        arrays = {}
        for name, array in weights.items():
            native = array.astype(array.dtype.newbyteorder("="), order="C")
            arrays[name] = mxnet.nd.empty(array.shape, dtype=native.dtype)
            arrays[name]._sync_copyfrom(native)
        mxnet.nd.save(str(path), arrays)


def write_npz(weights: Weights, path: Path) -> None:
    # `savez` would take an array named "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in weights.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                numpy.save(member, widened(array))


def write_safetensors(weights: Weights, path: Path) -> None:
    import safetensors.numpy

    # It takes an array's memory as it lies.
    path.write_bytes(safetensors.numpy.save({name: widened(array).copy("C") for name, array in weights.items()}))


def write_onnx(symbol_path: Path, weights: Weights, shapes: Shapes, path: Path) -> None:
    if not all(importlib.util.find_spec(package) for package in ["onnx", "onnxruntime"]):
        raise ValueError("writing ONNX and checking the result need two packages: pip install onnx onnxruntime")
    from ..onnx.exporting import command

    command.convert(symbol_path, weights, shapes, path)

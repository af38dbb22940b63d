"""Gives the front end's arrays the DLPack protocol, of which it knows only the unversioned capsules."""

import ctypes
import functools
from typing import Any, Optional, Tuple

from . import is_loaded

# DLPack's numbers for the host's memory and for a GPU's.
CPU, CUDA = 1, 2
VERSION = (1, 0)
# A capsule holds its name by address, so these live for ever.
VERSIONED, USED = b"dltensor_versioned", b"used_dltensor_versioned"

Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class VersionedHead(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = [("version", ctypes.c_uint32 * 2), ("manager", ctypes.c_void_p), ("deleter", Callback)]


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """With a prototype of its own, since those of `ctypes.pythonapi` are shared with the whole program."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


# Capsules go by their addresses, since one that is being destroyed must not get a new reference.
new_capsule = python_function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, Callback)
is_capsule = python_function("PyCapsule_IsValid", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
capsule_pointer = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
rename_capsule = python_function("PyCapsule_SetName", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)


def delete_unless_used(capsule: int) -> None:
    if is_capsule(capsule, VERSIONED):
        tensor = capsule_pointer(capsule, VERSIONED)
        VersionedHead.from_address(tensor).deleter(tensor)


DESTRUCTOR = Callback(delete_unless_used)


def device_of(array: Any) -> Tuple[int, int]:
    """The kind and the number of the array's device, in DLPack's terms."""
    return (CUDA, array.context.device_id) if array.context.device_type == "gpu" else (CPU, 0)


def ask_for_capsule(source: Any) -> Any:
    try:
        return source.__dlpack__(max_version=VERSION if is_loaded() else None)
    except TypeError:
        # That is how the protocol has an earlier producer say so.
        return source.__dlpack__()


def add_protocol(module: Any) -> None:
    """To `mxnet.ndarray.ndarray`."""
    library, check_call = module._LIB, module.check_call
    from_unversioned = module.from_dlpack

    def export(
        self: Any, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Optional[bool] = None
    ) -> Any:
        """A DLPack capsule of the array's memory, once all work on it has ended."""
        if dl_device is not None and tuple(dl_device) != device_of(self):
            raise BufferError(f"the array is on {self.context}, not on the DLPack device {dl_device}")
        if self.stype != "default" and not copy:
            raise BufferError(f"DLPack has no {self.stype} arrays; use tostype('default'), or ask for a copy")
        array = self.tostype("default") if self.stype != "default" else self.copy() if copy else self
        if max_version is None or max_version[0] < VERSION[0] or not is_loaded():
            return module.to_dlpack_for_write(array)
        tensor = ctypes.c_void_p()
        check_call(library.MXNDArrayWaitToWrite(array.handle))
        check_call(library.MXideNDArrayToDLPackVersioned(array.handle, ctypes.byref(tensor)))
        return new_capsule(tensor, VERSIONED, DESTRUCTOR)

    @functools.wraps(from_unversioned)
    def from_dlpack(dlpack: Any) -> Any:
        capsule = ask_for_capsule(dlpack) if hasattr(dlpack, "__dlpack__") else dlpack
        if not is_capsule(id(capsule), VERSIONED):
            return from_unversioned(capsule)
        tensor, handle = ctypes.c_void_p(capsule_pointer(id(capsule), VERSIONED)), ctypes.c_void_p()
        check_call(library.MXideNDArrayFromDLPackVersioned(tensor, ctypes.byref(handle)))
        rename_capsule(id(capsule), USED)
        return module.NDArray(handle)

    module.NDArray.__dlpack__ = export
    module.NDArray.__dlpack_device__ = device_of
    module.from_dlpack = from_dlpack

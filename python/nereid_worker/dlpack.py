"""DLPack capsules to and from arrays. NumPy's own functions know no BF16, and its older ones no BOOL."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from .datatypes import STORAGE_TYPES, Array
from .errors import TritonModelException

CPU = 1
# DLPack's device types for host memory: the CPU's, and memory that CUDA or ROCm has pinned.
HOST_DEVICES = (CPU, 3, 11)

KINDS = {"INT": 0, "UINT": 1, "FP": 2, "BF": 4, "BOOL": 6}
CODES = {name: KINDS[name.rstrip("0123456789")] for name in STORAGE_TYPES if name != "BYTES"}
DATATYPES = {(code, STORAGE_TYPES[name].itemsize * 8, 1): name for name, code in CODES.items()}

# A capsule keeps a pointer to its name, so these must never be freed.
UNUSED_NAME = b"dltensor"
USED_NAME = b"used_dltensor"


class DLManagedTensor(ctypes.Structure):
    """`DLManagedTensor` of dlpack.h, flattened."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
    ]


def call_capsule_api(name: str, result: Any, capsule: object, label: bytes) -> Any:
    # With a prototype of our own, since other libraries set the types on `pythonapi`'s.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))(capsule, label)


def managed_tensor_of(capsule: object) -> DLManagedTensor:
    if not call_capsule_api("PyCapsule_IsValid", ctypes.c_int, capsule, UNUSED_NAME):
        raise TritonModelException(
            f"expected an unused DLPack capsule or an object with `__dlpack__`, got {type(capsule).__name__}"
        )
    return DLManagedTensor.from_address(call_capsule_api("PyCapsule_GetPointer", ctypes.c_void_p, capsule, UNUSED_NAME))


class BorrowedDlpackMemory:
    """Memory that another library owns. Its deleter is called once no array refers to it."""

    def __init__(self, managed: DLManagedTensor, dtype: np.dtype[Any]) -> None:
        self._managed = managed
        self._address = ctypes.addressof(managed)
        axes = range(managed.ndim)
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "data": (managed.data + managed.byte_offset, False),
            "shape": tuple(managed.shape[axis] for axis in axes),
            "strides": tuple(managed.strides[axis] * dtype.itemsize for axis in axes) if managed.strides else None,
        }

    def __del__(self) -> None:
        if self._managed.deleter:
            self._managed.deleter(self._address)


def export_array(array: Array, datatype: str) -> object:
    if datatype == "BYTES":
        raise TritonModelException("DLPack does not have support for string tensors.")
    if not hasattr(array, "__dlpack__"):
        raise TritonModelException(f"DLPack needs numpy 1.22 or later, and this is {np.__version__}")
    writable = array if array.flags.writeable else array.copy()
    capsule = writable.view(f"u{array.itemsize}").__dlpack__()
    managed_tensor_of(capsule).code = CODES[datatype]
    return capsule


def import_array(source: Any) -> tuple[Array, str]:
    """Returns the array and its data type. Memory on the host is shared, and any other is copied there."""
    is_capsule = not hasattr(source, "__dlpack__")
    device = managed_tensor_of(source).device_type if is_capsule else source.__dlpack_device__()[0]
    if device not in HOST_DEVICES:
        return import_array(copy_to_host(source))
    if isinstance(source, np.ndarray) and not source.flags.writeable:
        source = source.copy()
    capsule = source if is_capsule else source.__dlpack__()
    managed = managed_tensor_of(capsule)
    datatype = DATATYPES.get((managed.code, managed.bits, managed.lanes))
    if datatype is None:
        raise TritonModelException(f"no tensor type matches DLPack's type code {managed.code} of {managed.bits} bits")
    dtype = STORAGE_TYPES[datatype]
    if not managed.data:
        return np.zeros(managed.shape[: managed.ndim], dtype), datatype
    call_capsule_api("PyCapsule_SetName", ctypes.c_int, capsule, USED_NAME)
    return np.asarray(BorrowedDlpackMemory(managed, dtype)), datatype


def copy_to_host(source: Any) -> Any:
    torch = sys.modules.get("torch")
    cupy = sys.modules.get("cupy")
    if torch:
        return torch.utils.dlpack.from_dlpack(source).cpu()
    if cupy:
        return cupy.from_dlpack(source).get()
    raise TritonModelException("the tensor is on a GPU: copy it to the host, or import torch or cupy, which then will")

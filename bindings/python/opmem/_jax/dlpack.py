"""Reads a DLPack capsule without consuming it."""

from __future__ import annotations

import ctypes

# Prototypes of our own: those in `ctypes.pythonapi` are shared with the program.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# By the capsule's name, the bytes before its tensor: version, context, deleter and flags.
_HEADER_BYTES = {b"dltensor": 0, b"dltensor_versioned": 32}


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def address_in(capsule: object) -> int:
    """The address of the tensor's first element. Raises if the capsule has been consumed."""
    name = _name_of(capsule)
    tensor = _Tensor.from_address(_pointer_of(capsule, name) + _HEADER_BYTES[name])
    return int(tensor.data + tensor.byte_offset)

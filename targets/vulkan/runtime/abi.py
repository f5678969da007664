"""The types and functions of include/rvk.h and csrc/api/internal.h, as ctypes knows them."""

from ctypes import Structure, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from targets.vulkan.errors import DeviceError, Error, InputError, InternalError, ModelError, UnsupportedError

NOT_READY = 1
ERRORS: dict[int, type[Error]] = {
    2: InputError,
    3: ModelError,
    4: UnsupportedError,
    **dict.fromkeys((5, 6, 7), DeviceError),
    8: InternalError,
}
TIMED, PACED, QUEUED = 1, 2, 4


class Array(Structure):
    _fields_ = (
        ("dtype", c_int32),
        ("rank", c_size_t),
        ("shape", c_void_p),
        ("data", c_void_p),
        ("tensor", c_void_p),
    )


class Call(Structure):
    _fields_ = (
        ("entry", c_size_t),
        ("input_count", c_size_t),
        ("inputs", c_void_p),
        ("into_count", c_size_t),
        ("into", c_void_p),
        ("flags", c_uint32),
    )


class KernelTime(Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("function", c_char_p),
        ("call", c_size_t),
        ("bytes", c_uint64),
        ("seconds", c_double),
    )


class Bytes(Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Number(Structure):
    _fields_ = (("is_float", c_int32), ("bits", c_int64))


_STATUS, _POINTER, _TEXT, _SIZE = c_int32, c_void_p, c_char_p, c_size_t
# By name, without the prefix: the result's type, and then the arguments'.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "error_message": (_TEXT,),
    "dtype_name": (_TEXT, c_int32),
    "device_is_lost": (c_int32, _POINTER),
    "device_free": (None, _POINTER),
    "tensor_create": (_STATUS, _POINTER, c_int32, _SIZE, _POINTER, _POINTER),
    "tensor_write": (_STATUS, _POINTER, _POINTER, _SIZE),
    "tensor_read": (_STATUS, _POINTER, _POINTER, _SIZE),
    "tensor_free": (None, _POINTER),
    "model_open": (_STATUS, _TEXT, _POINTER),
    "model_read_attachment": (_STATUS, _POINTER, _TEXT, _POINTER, _POINTER),
    "model_free": (None, _POINTER),
    "session_create": (_STATUS, _POINTER, _POINTER, _TEXT, _POINTER),
    "session_free": (None, _POINTER),
    "submit": (_STATUS, _POINTER, _POINTER),
    "wait": (_STATUS, _POINTER, c_uint64, _POINTER),
    "prepare": (_STATUS, _POINTER, _POINTER),
    "session_reset": (_STATUS, _POINTER),
    "session_times": (_STATUS, _POINTER, _POINTER, _POINTER),
    "internal_query": (_STATUS, _TEXT, _POINTER, _TEXT, _POINTER),
    "internal_answer_free": (None, _POINTER),
    "internal_refuse_if_forked": (_STATUS,),
    "internal_model_open_pieces": (_STATUS, _POINTER, _SIZE, _TEXT, _POINTER),
    "internal_model_text": (Bytes, _POINTER),
    "internal_model_code": (Bytes, _POINTER, _SIZE, _SIZE),
    "internal_model_verify": (_STATUS, _POINTER),
    "internal_model_read": (_STATUS, _POINTER, _SIZE, _POINTER),
    "internal_session_read": (_STATUS, _POINTER, _SIZE, _POINTER),
    "internal_session_take_state": (_STATUS, _POINTER, _POINTER),
    "internal_device_open": (_STATUS, c_int64, c_double, _POINTER),
    "internal_device_share": (_STATUS, _POINTER, _POINTER),
    "internal_allocate": (_STATUS, _POINTER, c_uint64, _POINTER),
    "internal_view": (_STATUS, _POINTER, c_uint64, c_uint64, _POINTER),
    "internal_write": (_STATUS, _POINTER, c_uint64, c_uint64, _POINTER),
    "internal_read": (_STATUS, _POINTER, c_uint64, c_uint64, _POINTER),
    "internal_buffer_free": (None, _POINTER),
    "internal_build": (_STATUS, _POINTER, _TEXT, _TEXT, _SIZE, _TEXT, c_int32, _POINTER),
    "internal_pipeline_free": (None, _POINTER),
    "internal_record": (_STATUS, _POINTER, c_int32, _POINTER),
    "internal_dispatch": (_STATUS, _POINTER, _POINTER, _POINTER, _POINTER, _SIZE, _POINTER, _SIZE),
    "internal_copy": (_STATUS, _POINTER, _POINTER, _POINTER, _POINTER),
    "internal_recording_run": (_STATUS, _POINTER),
    "internal_recording_free": (None, _POINTER),
}

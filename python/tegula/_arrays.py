"""Tensors from the arrays of other libraries."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Device, Dtype, ErrorCode, Tensor
from ._error import Error
from ._numbers import Number, compute


def from_dlpack(x: Any, /) -> Tensor:
    """Shares the memory of an array on the CPU or on CUDA, after the work that its library has enqueued.

    Since its owner may change that memory, operators on it are enqueued when they are called.
    """
    if isinstance(x, Tensor):
        return x
    if not hasattr(x, "__dlpack__"):
        raise Error(ErrorCode.invalid_argument, f"from_dlpack: {type(x).__name__} has no __dlpack__")
    if is_negated(x):
        raise Error(ErrorCode.invalid_argument, "from_dlpack: the array is a negated view; call its resolve_neg")
    return _core._from_capsule(capsule_of(x, _core._dlpack_stream(device_of(x))))


def is_negated(array: Any) -> bool:
    """PyTorch may only note that a view is negated, and DLPack does not pass that on."""
    return hasattr(array, "resolve_neg") and array.is_neg()


def device_of(array: Any) -> Device:
    return _core._dlpack_device(*map(int, array.__dlpack_device__()))


def capsule_of(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(stream=stream)


def follow_torch(caller: str, index: int, ours: int) -> int:
    """Makes our stream wait for the work on PyTorch's current one, on the CUDA device `index`.

    Gives the stream that must then be made to wait in turn, or 0 if there is none.
    """
    torch = sys.modules["torch"]
    stream: int = torch._C._cuda_getCurrentRawStream(index)
    if stream == 0:  # Ours takes turns with the default stream by itself.
        return 0
    if torch.cuda.is_current_stream_capturing():
        raise Error(ErrorCode.unsupported, f"{caller}: a CUDA graph cannot capture Tegula's launches")
    _as_torch_stream(ours, index).wait_stream(torch.accelerator.current_stream(index))
    return stream


@functools.cache
def _as_torch_stream(handle: int, index: int) -> Any:
    torch = sys.modules["torch"]
    external = torch.cuda.ExternalStream(handle, index)
    # Its base class does the same without Python.
    return torch.Stream(stream_id=external.stream_id, device_index=index, device_type=external.device_type)


def asarray(obj: Any, /, dtype: Dtype | str | None = None, device: Device | str | None = None) -> Tensor:
    """A tensor with the values that `obj` has now: a number, nested lists, or any library's array.

    An array keeps its dtype, and Python's numbers give bool, int64 or float32. A tensor, and an array on a GPU, stay
    on their device; anything else goes to "auto".
    """
    if isinstance(obj, Tensor):
        if isinstance(obj, Number):  # Placing it would round it to its default dtype.
            is_numpy = issubclass(compute(type, obj, reads=True), np.generic)
            obj = obj.astype(dtype or (obj.value.dtype if is_numpy else obj.dtype))
        moved: Tensor = obj if device is None else obj.to_device(device)
        return moved if dtype is None else moved.astype(dtype)
    if isinstance(obj, np.ndarray | np.generic):
        return _from_numpy(np.asarray(obj), dtype, device)
    if hasattr(obj, "__dlpack__"):
        return _copy(from_dlpack(obj.resolve_neg() if is_negated(obj) else obj), dtype, device)
    # Asked for integers, NumPy checks that each fits, and takes none through a float.
    wanted = None if dtype is None else _core.result_type(dtype).name
    try:
        array = np.asarray(obj, wanted if wanted and "int" in wanted else None)
    except (ValueError, TypeError, OverflowError) as error:
        raise Error(ErrorCode.invalid_argument, f"asarray: {error}") from error
    if dtype is None and array.dtype == np.float64 and isinstance(obj, float | list | tuple):
        dtype = Dtype.float32
    return _from_numpy(array, dtype, device)


def _from_numpy(array: NDArray[Any], dtype: Dtype | str | None, device: Device | str | None) -> Tensor:
    if array.dtype.name not in Dtype.__members__:
        raise Error(ErrorCode.unsupported, f"asarray: no dtype holds elements of NumPy's {array.dtype}")
    packed = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
    return _core._from_bytes(packed, Dtype[array.dtype.name], array.shape, dtype, device)


def _copy(shared: Tensor, dtype: Dtype | str | None, device: Device | str | None) -> Tensor:
    if device is None and shared.device.name != "cpu":
        device = shared.device
    return _core._from_bytes(_core._to_bytes(shared), shared.dtype, shared.shape, dtype, device)

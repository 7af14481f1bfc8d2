"""Copies of PyTorch's tensors on a device that cannot share their memory."""

import threading
import weakref
from collections.abc import Hashable

import torch

from .. import _core
from .._arrays import asarray, from_dlpack
from .._core import Device, Dtype, Tensor
from .._jit import jit
from ._memory import inverse, is_dense, memory_of, memory_order

# By the memory that they copy, with which they die. Each is flat, and has a checksum if it needs one.
_copies: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, tuple[Tensor, int | None]]]
_copies = weakref.WeakKeyDictionary()
_lock = threading.RLock()


@jit(cache_capacity=1024)
def _hash(words: Tensor) -> Tensor:
    """A sum, so that all cores share the work. Each term mixes a word with its position, and keeps all of its bits."""
    positions = _core.arange(words.size, device=words.device).astype(Dtype.uint32)
    mixed = (words.astype(Dtype.uint32) + positions * 0x9E3779B9) * 0x85EBCA6B
    return _core.sum(mixed ^ (mixed >> 15))


def _is_shared(x: torch.Tensor) -> bool:
    """With NumPy, a file or a process, whose writes PyTorch cannot see."""
    storage = x.untyped_storage()
    return not storage.resizable() or storage.is_shared()


def _may_be_exported(x: torch.Tensor) -> bool:
    """A DLPack export holds an alias of `x`, or `x` itself if that needs no gradient."""
    storage = x.untyped_storage()
    aliases = torch._C._storage_Use_Count(storage._cdata) - 2  # Beside `x` and `storage`.
    return aliases > 0 or (not x.requires_grad and x._use_count() > 1)  # type: ignore[attr-defined]


def _checksum(x: torch.Tensor) -> int:
    words = memory_of(x).view(torch.uint8)
    fills_words = len(words) % 4 == 0 and words.storage_offset() % 4 == 0
    return int(_hash(from_dlpack(words.view(torch.uint32) if fills_words else words)))


def _key(x: torch.Tensor, device: Device) -> Hashable:
    return device, x.dtype, x.storage_offset(), x.numel()


def _find(x: torch.Tensor, device: Device) -> Tensor | None:
    copies = _copies.get(x.untyped_storage(), {})
    if not copies:
        return None
    if _is_shared(x) or not torch._C._is_cow_tensor(x):  # type: ignore[attr-defined]
        for key in [key for key, (_, checksum) in copies.items() if checksum is None]:
            del copies[key]
    copy, checksum = copies.get(_key(x, device), (None, None))
    return copy if checksum is None or checksum == _checksum(x) else None


def remember(x: torch.Tensor, copy: Tensor, *, exported: bool = False) -> None:
    """`copy` has the elements of dense `x` as they lie, until `x` changes."""
    if x.numel() == 0:
        return
    with _lock:
        checksum = _checksum(x) if exported or _is_shared(x) else None
        # A tensor's version misses writes through `.data`. Memory stops being copy-on-write at any write, and with the
        # lazy clone gone nothing is ever copied.
        if checksum is None:
            torch._lazy_clone(x.detach())
        _copies.setdefault(x.untyped_storage(), {})[_key(x, copy.device)] = copy.reshape(-1), checksum


def upload(x: torch.Tensor, device: Device, *, keep: bool) -> Tensor:
    """`x` on `device`. One that was kept is sent again only if it has changed."""
    if x.numel() == 0 or not is_dense(x):
        return asarray(x.detach(), device=device)
    with _lock:
        copy = _find(x, device)
        if copy is None:
            exported = keep and _may_be_exported(x)  # Before the upload makes an alias of its own.
            copy = asarray(memory_of(x), device=device)
            if keep:
                remember(x, copy, exported=exported)
    order = memory_order(x)
    return _core.permute_dims(copy.reshape([x.shape[axis] for axis in order]), inverse(order))

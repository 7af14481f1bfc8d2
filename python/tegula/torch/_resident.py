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


def _checksum(x: torch.Tensor) -> int | None:
    """Of memory that PyTorch shares with NumPy, a file or a process, where it cannot see every write."""
    storage = x.untyped_storage()
    if storage.resizable() and not storage.is_shared():
        return None
    words = memory_of(x).view(torch.uint8)
    fills_words = len(words) % 4 == 0 and words.storage_offset() % 4 == 0
    return int(_hash(from_dlpack(words.view(torch.uint32) if fills_words else words)))


def _key(x: torch.Tensor, device: Device) -> Hashable:
    return device, x.dtype, x.storage_offset(), x.numel()


def _find(x: torch.Tensor, device: Device) -> Tensor | None:
    copies = _copies.get(x.untyped_storage(), {})
    if not copies:
        return None
    checksum = _checksum(x)
    if checksum is None and not torch._C._is_cow_tensor(x):  # type: ignore[attr-defined]
        copies.clear()
    copy, expected = copies.get(_key(x, device), (None, None))
    return copy if checksum == expected else None


def remember(x: torch.Tensor, copy: Tensor) -> None:
    """`copy` has the elements of dense `x` as they lie, until `x` changes."""
    if x.numel() == 0:
        return
    with _lock:
        checksum = _checksum(x)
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
            copy = asarray(memory_of(x), device=device)
            if keep:
                remember(x, copy)
    order = memory_order(x)
    return _core.permute_dims(copy.reshape([x.shape[axis] for axis in order]), inverse(order))

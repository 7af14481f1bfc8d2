"""Trees of tensors and numbers in safetensors files."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import asarray
from ._core import Dtype, _training
from ._tree import NUMBERS, leaves_of, map_leaves, with_leaves


def _with_numbers_as_tensors(caller: str, tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, NUMBERS):
            return leaf
        number = leaf.item() if isinstance(leaf, np.number) else leaf
        return asarray(number, Dtype.float64 if isinstance(number, float) else None, "cpu")

    return map_leaves(caller, convert, tree)


def save_checkpoint(path: str | os.PathLike[str], tree: Any, *, metadata: Mapping[str, str] | None = None) -> None:
    """Writes the tensors and numbers in nested tuples, lists and dicts as a safetensors file.

    As `save` does, it replaces the old file only when the new one is whole and on the disk.
    """
    names, [tensors] = leaves_of("save_checkpoint", _with_numbers_as_tensors("save_checkpoint", tree))
    _training.save(path, names, tensors, metadata or {})


def load_checkpoint[Tree](path: str | os.PathLike[str], like: Tree) -> Tree:
    """`like` with the values in the file, each on the device of the tensor that it replaces.

    The file must have the same names, shapes and dtypes, and no others. The values of `like` are never computed.
    """

    def restore(leaf: Any, loaded: Any) -> Any:
        return loaded.item() if isinstance(leaf, NUMBERS) else loaded

    model = _with_numbers_as_tensors("load_checkpoint", like)
    names, [tensors] = leaves_of("load_checkpoint", model)
    tree: Tree = map_leaves("load_checkpoint", restore, like, with_leaves(model, _training.load(path, names, tensors)))
    return tree

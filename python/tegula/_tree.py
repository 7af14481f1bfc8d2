"""Takes nested tuples, lists and dicts apart, and puts them together again."""

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._core import Device, ErrorCode
from ._error import Error


class Constant(NamedTuple):
    value: Any


class Branch(NamedTuple):
    kind: type[Any]
    keys: tuple[Any, ...]
    children: tuple["Structure", ...]


# None stands for a leaf. Two structures are the same if their `repr` is.
Structure = Branch | Constant | None

_CONSTANTS = (type(None), str, bytes, bool, int, float, enum.Enum, Device)


def flatten(tree: Any, leaf_types: tuple[type, ...], leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree` to `leaves`."""
    if isinstance(tree, leaf_types) and not isinstance(tree, enum.Enum):
        leaves.append(tree)
        return None
    if isinstance(tree, tuple | list):
        return Branch(type(tree), (), tuple(flatten(child, leaf_types, leaves) for child in tree))
    if isinstance(tree, dict):
        return Branch(dict, tuple(tree), tuple(flatten(child, leaf_types, leaves) for child in tree.values()))
    if isinstance(tree, _CONSTANTS):
        return Constant(tree)
    raise Error(
        ErrorCode.invalid_argument,
        f"expected tensors, numbers, strings or None, in tuples, lists and dicts, but got {type(tree).__name__}",
    )


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    children = [unflatten(child, leaves) for child in structure.children]
    if structure.kind is dict:
        return dict(zip(structure.keys, children, strict=True))
    return getattr(structure.kind, "_make", structure.kind)(children)

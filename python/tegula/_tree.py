"""Takes nested tuples, lists and dicts apart, and puts them together again."""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ._core import Device, ErrorCode, Tensor
from ._error import Error
from ._numbers import Number
from ._snapshot import identity


class Constant:
    def __init__(self, value: Any) -> None:
        self.value = value
        self._identity: Hashable = value if isinstance(value, Device) else identity(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class Branch(NamedTuple):
    kind: type[Any]
    keys: tuple[Any, ...]  # Of a dict, or the fields of a named tuple.
    children: tuple["Structure", ...]
    key_types: tuple[type, ...] = ()  # Since 1, 1.0 and True are equal.


# None stands for a leaf. Two structures are equal if no function can tell them apart.
Structure = Branch | Constant | None

NUMBERS = (int, float, np.number, Number)
CONSTANTS = (type(None), str, bytes, bool, int, float, enum.Enum, Device, Number)


def flatten(tree: Any, leaf_types: tuple[type, ...] | None, leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree` to `leaves`. Without types, all that is no container is one."""
    if leaf_types is not None and type(tree) in leaf_types:
        leaves.append(tree)
        return None
    if isinstance(tree, tuple | list):
        fields = tuple(getattr(tree, "_fields", ()))
        return Branch(type(tree), fields, tuple([flatten(child, leaf_types, leaves) for child in tree]))
    if isinstance(tree, dict):
        children = tuple([flatten(child, leaf_types, leaves) for child in tree.values()])
        return Branch(dict, tuple(tree), children, tuple(map(type, tree)))
    if leaf_types is None or (isinstance(tree, leaf_types) and not isinstance(tree, enum.Enum | Number)):
        leaves.append(tree)
        return None
    if isinstance(tree, CONSTANTS):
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


def _within(name: str, key: Any) -> str:
    return f"{name}.{key}" if name else str(key)


def leaf_names(structure: Structure, name: str = "", *, by_field: bool = False) -> Iterator[str]:
    """The keys and positions that lead to each leaf, between dots. With `by_field`, named tuples give their fields."""
    if structure is None:
        yield name
    elif isinstance(structure, Branch):
        keys = structure.keys if by_field or structure.kind is dict else ()
        for key, child in zip(keys or range(len(structure.children)), structure.children, strict=True):
            yield from leaf_names(child, _within(name, key), by_field=by_field)


def _keys(tree: Any) -> Iterable[Any] | None:
    return tree.keys() if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, tuple | list) else None


def _describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"{len(tree)} items" if isinstance(tree, tuple | list) else f"a {type(tree).__name__}"


def _counterparts(caller: str, tree: Any, other: Any, name: str = "") -> list[Any]:
    """What stands in `other` at the place of each leaf of `tree`. Dicts match by key."""
    keys = _keys(tree)
    if _keys(other) != keys:
        where = f" at '{name}'" if name else ""
        complaint = f"the trees differ{where}: one has {_describe(tree)}, and another {_describe(other)}"
        raise Error(ErrorCode.invalid_argument, f"{caller}: {complaint}")
    if keys is None:
        return [other]
    return [leaf for key in keys for leaf in _counterparts(caller, tree[key], other[key], _within(name, key))]


def _zip(caller: str, tree: Any, *rest: Any) -> tuple[Structure, list[tuple[Any, ...]]]:
    leaves: list[Any] = []
    structure = flatten(tree, None, leaves)
    return structure, list(zip(leaves, *(_counterparts(caller, tree, other) for other in rest), strict=True))


def counterparts(caller: str, tree: Any, other: Any) -> list[tuple[Any, ...]]:
    """Each leaf of `tree`, with what stands at its place in `other`."""
    return _zip(caller, tree, other)[1]


def map_leaves(caller: str, function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """`tree` with `function(leaf, *others)` in place of all that is no container."""
    structure, rows = _zip(caller, tree, *rest)
    return unflatten(structure, iter([function(*row) for row in rows]))


def tree_map[Tree](function: Callable[..., Any], tree: Tree, /, *rest: Any) -> Tree:
    """`tree` with `function(tensor, *others)` in place of each tensor, where the others lie at its place in `rest`.

    A tree is a tensor, or a tuple, list or dict of trees. Anything else in it is kept as it is.
    """

    def visit(leaf: Any, *others: Any) -> Any:
        return function(leaf, *others) if isinstance(leaf, Tensor) else leaf

    mapped: Tree = map_leaves("tree_map", visit, tree, *rest)
    return mapped


class Leaves(NamedTuple):
    names: list[str]
    tensors: list[list[Tensor]]  # A list for each tree.


def leaves_of(caller: str, tree: Any, *rest: Any) -> Leaves:
    """The tensors of trees that have the same structure. Where the first has None, the others are passed over."""
    structure, rows = _zip(caller, tree, *rest)
    leaves = Leaves([], [[] for _ in range(1 + len(rest))])
    for name, row in zip(leaf_names(structure), rows, strict=True):
        if row[0] is None:
            continue
        leaves.names.append(name)
        for tensors, leaf in zip(leaves.tensors, row, strict=True):
            if not isinstance(leaf, Tensor):
                raise Error(ErrorCode.invalid_argument, f"{caller}: '{name}' is a {type(leaf).__name__}, not a tensor")
            tensors.append(leaf)
    return leaves


def with_leaves[Tree](tree: Tree, tensors: Iterable[Tensor]) -> Tree:
    rest = iter(tensors)
    return tree_map(lambda _: next(rest), tree)

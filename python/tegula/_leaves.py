"""The leaves of nested tuples, lists and dicts, by name: the keys and positions that lead to them, between dots."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._core import ErrorCode, Tensor
from ._error import Error


def map_named(caller: str, function: Callable[..., Any], tree: Any, *rest: Any, name: str = "") -> Any:
    """`tree` with `function(name, leaf, *others)` in place of all that is no container. Dicts match by key."""

    def enter(key: Any) -> Any:
        inner = f"{name}.{key}" if name else str(key)
        return map_named(caller, function, tree[key], *(other[key] for other in rest), name=inner)

    for other in rest:
        if _keys(other) != _keys(tree):
            where = f" at '{name}'" if name else ""
            complaint = f"the trees differ{where}: one has {_describe(tree)}, and another {_describe(other)}"
            raise Error(ErrorCode.invalid_argument, f"{caller}: {complaint}")
    if isinstance(tree, dict):
        return {key: enter(key) for key in tree}
    if isinstance(tree, tuple | list):
        return getattr(type(tree), "_make", type(tree))([enter(position) for position in range(len(tree))])
    return function(name, tree, *rest)


def _keys(tree: Any) -> object:
    return tree.keys() if isinstance(tree, dict) else len(tree) if isinstance(tree, tuple | list) else None


def _describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"{len(tree)} items" if isinstance(tree, tuple | list) else f"a {type(tree).__name__}"


def tree_map[Tree](function: Callable[..., Any], tree: Tree, /, *rest: Any) -> Tree:
    """`tree` with `function(tensor, *others)` in place of each tensor, where the others lie at its place in `rest`.

    A tree is a tensor, or a tuple, list or dict of trees. Anything else in it is kept as it is.
    """

    def visit(_: str, leaf: Any, *others: Any) -> Any:
        return function(leaf, *others) if isinstance(leaf, Tensor) else leaf

    mapped: Tree = map_named("tree_map", visit, tree, *rest)
    return mapped


class Leaves(NamedTuple):
    names: list[str]
    tensors: list[list[Tensor]]  # A list for each tree.


def leaves_of(caller: str, tree: Any, *rest: Any) -> Leaves:
    """The tensors of trees that have the same structure. Where the first has None, the others are passed over."""
    leaves = Leaves([], [[] for _ in range(1 + len(rest))])

    def collect(name: str, *found: Any) -> None:
        if found[0] is None:
            return
        leaves.names.append(name)
        for tensors, leaf in zip(leaves.tensors, found, strict=True):
            if not isinstance(leaf, Tensor):
                raise Error(ErrorCode.invalid_argument, f"{caller}: '{name}' is a {type(leaf).__name__}, not a tensor")
            tensors.append(leaf)

    map_named(caller, collect, tree, *rest)
    return leaves


def with_leaves[Tree](tree: Tree, tensors: Iterable[Tensor]) -> Tree:
    rest = iter(tensors)
    return tree_map(lambda _: next(rest), tree)

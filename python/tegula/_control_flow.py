"""Branches and loops whose bodies are traced and compiled once."""

import operator
from collections.abc import Sequence
from typing import Any

from . import _core
from ._core import Tensor
from ._numbers import plain
from ._transforms import Function, Tree, as_tensor, named_after, refuse
from ._tree import NUMBERS, counterparts


def _like(caller: str, model: Tree, other: Any) -> list[Tensor]:
    """The tensors of `other`, which must have the containers of `model`. Dicts match by key."""
    tensors = []
    for ours, theirs in counterparts(caller, model.holding(model.tensors), other):
        if isinstance(ours, Tensor) and isinstance(theirs, (Tensor, *NUMBERS)):
            tensors.append(as_tensor(theirs))
        elif isinstance(ours, Tensor) or isinstance(theirs, Tensor) or ours != theirs:
            raise refuse(f"{caller}: one tree has {_describe(ours)} where the other has {_describe(theirs)}")
    return tensors


def _describe(leaf: Any) -> str:
    return "a tensor" if isinstance(leaf, Tensor) else repr(leaf)


def _predicate(caller: str, truth: Any) -> Tensor:
    if not isinstance(truth, (Tensor, *NUMBERS)):
        raise refuse(f"{caller}: the predicate must be a tensor or a bool, not {type(truth).__name__}")
    return as_tensor(truth)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`.

    Only that one runs, but both must give the same containers, shapes and dtypes.
    """
    first = Tree(None)

    def if_true() -> list[Tensor]:
        nonlocal first
        first = Tree(true_fun(*operands), numbers=True)
        return first.tensors

    tensors = _core._cond(_predicate("cond", pred), if_true, lambda: _like("cond", first, false_fun(*operands)))
    return first.holding(tensors)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Replaces the carry `init_val` with `body_fun(carry)` for as long as `cond_fun(carry)` holds."""
    carry = Tree(init_val, numbers=True)
    return carry.holding(
        _core._while_loop(
            lambda now: _predicate("while_loop", cond_fun(carry.holding(now))),
            lambda now: _like("while_loop", carry, body_fun(carry.holding(now))),
            carry.tensors,
        )
    )


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """Replaces the carry `init_val` with `body_fun(i, carry)` for each `i` in `range(lower, upper)`.

    It is a `scan` if both bounds are numbers, and otherwise a `while_loop`.
    """
    carry = Tree(init_val, numbers=True)

    def step(tensors: Sequence[Tensor]) -> list[Tensor]:
        return _like("fori_loop", carry, body_fun(tensors[0], carry.holding(tensors[1:])))

    return carry.holding(_core._fori_loop(plain(lower), plain(upper), step, carry.tensors))


def scan(f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False) -> tuple[Any, Any]:
    """`f(carry, x)` gives the next carry and a `y` for each row `x` of `xs`. The result is the last carry and all `y`s.

    Without `xs`, `length` says how many steps to take. With `reverse` the rows are taken from the last to the first.
    """
    carry, scanned, rows = Tree(init, numbers=True), Tree(xs), Tree(None)
    count = len(carry.tensors)

    def step(tensors: Sequence[Tensor]) -> list[Tensor]:
        nonlocal rows
        result = f(carry.holding(tensors[:count]), scanned.holding(tensors[count:]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise refuse(f"scan: the function must give a pair of the carry and a row, not {type(result).__name__}")
        rows = Tree(result[1], numbers=True)
        return _like("scan", carry, result[0]) + rows.tensors

    steps = None if length is None else operator.index(length)
    tensors = _core._scan(step, carry.tensors, scanned.tensors, steps, bool(reverse))
    return carry.holding(tensors[:count]), rows.holding(tensors[count:])


def remat(fun: Function, /, *, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, whose gradient keeps only its inputs, and computes the rest again.

    Arguments are passed on as they are, so `static_argnums` has nothing to add.
    """

    @named_after(fun)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        result = Tree(None)

        def call() -> list[Tensor]:
            nonlocal result
            result = Tree(fun(*args, **kwargs))
            return result.tensors

        tensors = _core._remat(call)
        return result.holding(tensors)

    return transformed

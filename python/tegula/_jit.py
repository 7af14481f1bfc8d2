"""Running and inspecting computations whose tensors are in nested containers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, overload

import numpy as np

from . import _core
from ._core import ErrorCode, Explanation, Profile, Target, Tensor
from ._error import Error
from ._tree import Structure, flatten, unflatten

Result = TypeVar("Result")
Emit = Literal["graph", "tile", "cuda", "wgsl"]

_ARGUMENT_LEAVES = (Tensor, int, float, np.number, np.bool_)


def _tensors(tree: Any) -> tuple[list[Tensor], Structure]:
    tensors: list[Tensor] = []
    return tensors, flatten(tree, (Tensor,), tensors)


def eval(*tensors: Any) -> None:
    """Starts computing the tensors, which may be in containers, and does not wait for them."""
    _core._eval(_tensors(tensors)[0])


def explain(*tensors: Any, emit: Emit = "graph", target: Target | None = None) -> Explanation:
    """The program that `eval(*tensors)` would run, with its kernels in the form that `emit` names."""
    return _core._explain(_tensors(tensors)[0], emit, target)


def profile(work: Callable[[], object], /) -> Profile:
    """Times each launch that `work` makes on this thread, with those that compute the tensors that it returns."""

    def compute() -> None:
        results: list[Any] = []
        flatten(work(), None, results)
        _core._eval([x for x in results if isinstance(x, Tensor)])

    return _core._profile(compute)


class _Call(NamedTuple):
    leaves: list[Any]
    donated: list[int]
    key: str
    body: Callable[[Sequence[Tensor]], tuple[list[Tensor], Structure]]


class Jitted[Result]:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Result], donate: Sequence[int], cache_capacity: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._donate = frozenset(donate)
        self._cache = _core._JitCache(cache_capacity)

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        """Enqueues the work, and does not wait for the device."""
        tensors, structure = self._cache.call(*self._prepare(args, kwargs))
        result: Result = unflatten(structure, iter(tensors))
        return result

    def explain(self, *args: Any, emit: Emit = "graph", target: Target | None = None, **kwargs: Any) -> Explanation:
        """The program that a call with these arguments would run."""
        call = self._prepare(args, kwargs)
        return _core._JitCache.explain(call.leaves, call.donated, call.body, emit, target)

    def cache_size(self) -> int:
        """How many programs it holds."""
        return self._cache.size()

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        if missing := [position for position in self._donate if not 0 <= position < len(args)]:
            raise Error(ErrorCode.invalid_argument, f"jit: cannot donate {missing} of {len(args)} positional arguments")
        leaves: list[Any] = []
        donated: list[int] = []
        positional = []
        for position, argument in enumerate(args):
            first = len(leaves)
            positional.append(flatten(argument, _ARGUMENT_LEAVES, leaves))
            if position in self._donate:
                donated.extend(range(first, len(leaves)))
        named = {name: flatten(kwargs[name], _ARGUMENT_LEAVES, leaves) for name in kwargs}

        def body(stand_ins: Sequence[Tensor]) -> tuple[list[Tensor], Structure]:
            rest = iter(stand_ins)
            values = [unflatten(structure, rest) for structure in positional]
            return _tensors(self._function(*values, **{name: unflatten(named[name], rest) for name in named}))

        return _Call(leaves, donated, repr((positional, named)), body)


@overload
def jit[Result](
    function: Callable[..., Result], /, *, donate: Sequence[int] = (), cache_capacity: int = 64
) -> Jitted[Result]: ...
@overload
def jit(
    *, donate: Sequence[int] = (), cache_capacity: int = 64
) -> Callable[[Callable[..., Result]], Jitted[Result]]: ...
def jit(function: Callable[..., Any] | None = None, /, *, donate: Sequence[int] = (), cache_capacity: int = 64) -> Any:
    """`function` as one fused program for each set of argument shapes. The tensors that it captures are constants.

    A number among the arguments reaches it as a tensor of rank 0, so another value traces nothing. The program may
    reuse the memory of the arguments at the positions in `donate`, whose tensors are of no use afterwards.
    """
    wrap = functools.partial(Jitted, donate=donate, cache_capacity=cache_capacity)
    return wrap if function is None else wrap(function)

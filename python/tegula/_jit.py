"""Running and inspecting computations whose tensors are in nested containers."""

import contextlib
import functools
import threading
import types
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, overload

import numpy as np

from . import _core
from ._captures import BOUND_METHODS, Captures
from ._core import ErrorCode, Explanation, Profile, Target, Tensor
from ._error import Error
from ._numbers import Arithmetic, Number, compensated_sum
from ._tree import CONSTANTS, Structure, flatten, unflatten

Result = TypeVar("Result")
Emit = Literal["graph", "tile", "report", "cuda", "wgsl", "spirv"]

_ARGUMENT_LEAVES = (Tensor, int, float, np.number, np.bool_, Number)
_ARGUMENTS = (*_ARGUMENT_LEAVES, *CONSTANTS, tuple, list, dict)
_RESULT_LEAVES = (Tensor, Number)
_MANY_RETRACES = 32


def _tensors(tree: Any) -> tuple[list[Tensor], Structure]:
    tensors: list[Tensor] = []
    return tensors, flatten(tree, (Tensor,), tensors)


def eval(*tensors: Any) -> None:
    """Starts computing the tensors, which may be in containers, and does not wait for them."""
    _core._eval(_tensors(tensors)[0])


def explain(*tensors: Any, emit: Emit = "graph", target: Target | None = None, after: str | None = None) -> Explanation:
    """The program that `eval(*tensors)` would run, with its kernels as `emit` names, or `after` a compiler pass."""
    return _core._explain(_tensors(tensors)[0], emit, target, after)


def profile(work: Callable[[], object], /) -> Profile:
    """Times each launch that `work` makes on this thread, with those that compute the tensors that it returns."""

    def compute() -> None:
        results: list[Any] = []
        flatten(work(), None, results)
        _core._eval([x for x in results if isinstance(x, Tensor)])

    return _core._profile(compute)


def _untraced(leaves: list[Any]) -> list[Any]:
    """With plain numbers in place of those that another `jit` function has given."""
    if Number not in map(type, leaves):
        return leaves
    return [x.value if isinstance(x, Number) and x.arithmetic is None else x for x in leaves]


class _Call(NamedTuple):
    leaves: list[Any]
    donated: list[int]
    positional: tuple[Structure, ...]
    named: Structure

    def apply(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        rest = iter(leaves)
        args = [unflatten(structure, rest) for structure in self.positional]
        kwargs = {} if self.named is None else unflatten(self.named, rest)
        with compensated_sum if Number in map(type, leaves) else contextlib.nullcontext():
            return function(*args, **kwargs)


class _Trace:
    """One call of a function on stand-ins. It serves later calls while its captures and its arithmetic hold."""

    program: _core._Program

    def __init__(self, function: Callable[..., Any], call: _Call) -> None:
        self.captures = Captures((getattr(function, "__name__", "function"), function))
        self.arithmetic = Arithmetic(len(call.leaves))
        self.structure: Structure = None
        self._numbers: list[tuple[int, int | None, Any]] = []  # The results that Python computes.

    def record(self, function: Callable[..., Any], call: _Call, stand_ins: Sequence[Tensor]) -> list[Tensor]:
        leaves = [
            stand_in if isinstance(leaf, Tensor) else Number(leaf, self.arithmetic, place)
            for place, (leaf, stand_in) in enumerate(zip(call.leaves, stand_ins, strict=True))
        ]
        if self.captures.compares_bools:
            leaves = [x.item() if isinstance(x, Number) and type(x.value) is bool else x for x in leaves]
        results: list[Any] = []
        try:
            self.structure = flatten(call.apply(function, leaves), _RESULT_LEAVES, results)
        finally:
            self.arithmetic.is_open = False
        for position, x in enumerate(results):
            if isinstance(x, Number):
                if x.arithmetic not in (None, self.arithmetic):
                    raise Error(
                        ErrorCode.invalid_argument, "jit: a number has escaped from the function that traced it"
                    )
                self._numbers.append((position, x.place, x.value))
        return [x for x in results if not isinstance(x, Number)]

    def run(self, values: list[Any], donated: list[int]) -> Any:
        results = self.program.run(values, donated)
        for position, place, constant in self._numbers:
            results.insert(position, Number(constant if place is None else values[place]))
        return results[0] if self.structure is None else unflatten(self.structure, iter(results))


class _Traces:
    """Those that were used last. Several may have one key, if a function's course depends on its numbers."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._by_key: dict[Hashable, tuple[_Trace, ...]] = {}
        self._keys: OrderedDict[_Trace, Hashable] = OrderedDict()
        self._lock = threading.RLock()
        self._retraces = 0

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, key: Hashable, leaves: list[Any]) -> tuple[_Trace, list[Any]] | None:
        for trace in self._by_key.get(key, ()):
            if (path := trace.captures.changed()) is not None:
                self._drop_stale(path)
                continue
            values = trace.arithmetic.replay(leaves) if trace.arithmetic.steps else leaves
            if values is not None:
                self._retraces = 0
                try:
                    self._keys.move_to_end(trace)
                except KeyError:  # Another thread has just dropped it.
                    continue
                return trace, values
        return None

    def add(self, key: Hashable, trace: _Trace) -> None:
        with self._lock:
            self._keys[trace] = key
            self._by_key[key] = (trace, *self._by_key.get(key, ()))
            if len(self._keys) > self._capacity:
                self._drop(next(iter(self._keys)))

    def _drop(self, trace: _Trace) -> None:
        key = self._keys.pop(trace)
        self._by_key[key] = tuple(other for other in self._by_key[key] if other is not trace)
        if not self._by_key[key]:
            del self._by_key[key]

    def _drop_stale(self, path: str) -> None:
        """All of them, since they keep the old tensors alive."""
        with self._lock:
            for trace in [trace for trace in list(self._keys) if trace.captures.changed() is not None]:
                self._drop(trace)
        self._retraces += 1
        if self._retraces == _MANY_RETRACES:
            warnings.warn(
                f"jit traces on every call, since '{path}' keeps changing; pass it as an argument", stacklevel=6
            )


class _Methods(dict["Jitted[Any]", "Jitted[Any]"]):
    """The bound `jit` methods of an instance, which it holds itself so that they die with it. A copy gets none."""

    def __reduce__(self) -> Any:
        return _Methods, ()


class Jitted[Result]:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Result], donate: Sequence[int], cache_capacity: int) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._donate = frozenset(donate)
        self._capacity = cache_capacity
        scopes = function.__qualname__.split(".") if isinstance(function, types.FunctionType) else []
        self._is_method = len(scopes) > 1 and scopes[-2] != "<locals>"
        self._traces = _Traces(cache_capacity)
        self._instance: int | None = None  # Its `id`, where instances share their traces.

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        """Enqueues the work, and does not wait for the device."""
        if self._is_method and args and not isinstance(args[0], _ARGUMENTS):  # As in `Base.method(self, x)`.
            of_instance: Result = self.__get__(args[0])(*args[1:], **kwargs)
            return of_instance
        call = self._flatten(args, kwargs)
        found = self._find_trace(call)
        if found is None:
            inlined: Result = call.apply(self._function, self._as_tensors(_untraced(call.leaves)))
            return inlined
        trace, values = found
        result: Result = trace.run(values, call.donated)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if isinstance(instance, tuple | list | dict):
            return types.MethodType(self, instance)
        if not isinstance(getattr(instance, "__dict__", None), dict):
            bound = self._bind(instance)
            bound._traces, bound._instance = self._traces, id(instance)
            return bound
        methods = vars(instance).get(BOUND_METHODS)
        # A shallow copy has those of its original.
        if not methods or getattr(next(iter(methods.values()))._function, "__self__", None) is not instance:
            methods = vars(instance)[BOUND_METHODS] = _Methods()
        return methods.get(self) or methods.setdefault(self, self._bind(instance))

    def explain(
        self, *args: Any, emit: Emit = "graph", target: Target | None = None, after: str | None = None, **kwargs: Any
    ) -> Explanation:
        """The program that a call with these arguments would run."""
        call = self._flatten(args, kwargs)
        body = functools.partial(_Trace(self._function, call).record, self._function, call)
        return _core._Program.explain(call.leaves, call.donated, body, emit, target, after)

    def cache_size(self) -> int:
        """How many programs it holds."""
        return len(self._traces)

    def _find_trace(self, call: _Call) -> tuple[_Trace, list[Any]] | None:
        """With the arguments of its program. There is none within another trace, or a transform."""
        leaves = _untraced(call.leaves)
        signature = _core._Program.signature(leaves, call.donated)
        if signature is None:
            return None
        key = signature, call.positional, call.named, self._instance
        return self._traces.find(key, leaves) or self._trace(key, call._replace(leaves=leaves))

    def _as_tensors(self, leaves: list[Any]) -> list[Any]:
        """For a call within another trace, or a transform."""
        if bool in map(type, leaves) and Captures(("", self._function)).compares_bools:
            return [x if isinstance(x, Tensor | bool) else Number(x) for x in leaves]
        return [x if isinstance(x, Tensor) else Number(x) for x in leaves]

    def _bind(self, instance: object) -> "Jitted[Result]":
        if 0 in self._donate:
            raise Error(ErrorCode.invalid_argument, "jit: cannot donate position 0 of a method, which is its instance")
        donate = [position - 1 for position in self._donate]
        return Jitted(types.MethodType(self._function, instance), donate, self._capacity)

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        leaves: list[Any] = []
        donated: list[int] = []
        positional = []
        for position, argument in enumerate(args):
            first = len(leaves)
            positional.append(flatten(argument, _ARGUMENT_LEAVES, leaves))
            if position in self._donate:
                donated.extend(range(first, len(leaves)))
        if self._donate and (missing := [position for position in self._donate if not 0 <= position < len(args)]):
            raise Error(ErrorCode.invalid_argument, f"jit: cannot donate {missing} of {len(args)} positional arguments")
        return _Call(leaves, donated, tuple(positional), flatten(kwargs, _ARGUMENT_LEAVES, leaves) if kwargs else None)

    def _trace(self, key: Hashable, call: _Call) -> tuple[_Trace, list[Any]]:
        trace = _Trace(self._function, call)
        trace.program = _core._Program(call.leaves, call.donated, functools.partial(trace.record, self._function, call))
        self._traces.add(key, trace)
        return trace, call.leaves + trace.arithmetic.derived


@overload
def jit[Result](
    function: Callable[..., Result], /, *, donate: Sequence[int] = (), cache_capacity: int = 64
) -> Jitted[Result]: ...
@overload
def jit(
    *, donate: Sequence[int] = (), cache_capacity: int = 64
) -> Callable[[Callable[..., Result]], Jitted[Result]]: ...
def jit(function: Callable[..., Any] | None = None, /, *, donate: Sequence[int] = (), cache_capacity: int = 64) -> Any:
    """`function` as one fused program for each set of argument shapes.

    A number among the arguments reaches it as a tensor of rank 0, so another value traces nothing. It is traced again
    when a variable or an attribute that it reads has changed. The program may reuse the memory of the arguments at the
    positions in `donate`, whose tensors are of no use afterwards.
    """
    wrap = functools.partial(Jitted, donate=donate, cache_capacity=cache_capacity)
    return wrap if function is None else wrap(function)

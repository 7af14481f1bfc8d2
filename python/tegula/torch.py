"""Tegula's functions as PyTorch's operators. This module, and PyTorch with it, is imported when it is first used."""

import functools
import itertools
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.utils import dlpack

from . import _core
from ._arrays import follow_torch, from_dlpack
from ._captures import Captures
from ._core import Device, Dtype, ErrorCode, Tensor
from ._error import Error
from ._jit import _RESULT_LEAVES, _Call, _Trace, jit
from ._numbers import Number
from ._transforms import vjp
from ._tree import Structure, flatten, unflatten

__all__ = ["wrap"]

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_LEAVES = (torch.Tensor, *_NUMBERS)
_PLAIN = {torch.Tensor, torch.nn.Parameter, int, float, bool}
_MOST_KEPT = 64


class _Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: Dtype


class _Results(NamedTuple):
    types: list[_Type]
    structure: Structure


def _type_of(x: torch.Tensor) -> _Type:
    name = str(x.dtype).removeprefix("torch.")
    if name not in Dtype.__members__:
        raise Error(ErrorCode.unsupported, f"torch.wrap: no dtype holds elements of {x.dtype}")
    # A program serves one shape, so `torch.compile` must specialise on it too.
    return _Type(tuple(int(extent) for extent in x.shape), Dtype[name])


def _example(number: Any) -> float:
    """A number of the same kind."""
    return False if isinstance(number, bool | torch.SymBool) else 0 if isinstance(number, int | torch.SymInt) else 0.0


def _torch_dtype(dtype: Dtype) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


@functools.cache
def _device_at(place: torch.device) -> tuple[Device, int | None]:
    """Ours, with its stream if it has one."""
    if place.type not in ("cpu", "cuda"):
        raise Error(ErrorCode.unsupported, f"torch.wrap: no back end has the memory of {place}")
    device = _core.device("cpu" if place.type == "cpu" else str(place))
    return device, _core._dlpack_stream(device)


def _borrow(x: torch.Tensor, device: Device) -> Tensor:
    """For work that is in order with the current stream."""
    try:
        borrowed = _core._borrow(torch._C._to_dlpack(x), device, False)
    except Error:
        _type_of(x)  # Which names a dtype that we lack.
        raise
    if borrowed is None:
        raise Error(ErrorCode.invalid_argument, f"torch.wrap: the tensors are on {device.name} and on {x.device}")
    return borrowed


def _copy_out(x: Tensor) -> torch.Tensor:
    with torch.cuda.device(x.__dlpack_device__()[1] if x.device.name != "cpu" else -1):
        copy = dlpack.from_dlpack(x).clone(memory_format=torch.contiguous_format)
        from_dlpack(copy)  # Borrowing makes our stream wait for the copy, before it can use the memory of `x` again.
    return copy


class _Operator:
    """A function of tensors and numbers, in two lists. PyTorch's graphs can hold no function, and know it by name."""

    by_name: weakref.WeakValueDictionary[str, "_Operator"] = weakref.WeakValueDictionary()

    def __init__(self, title: str, function: Callable[[list[Tensor], list[Tensor]], Any]) -> None:
        # PyTorch keeps compiled graphs on disk, where no other process's function may have this name.
        self.name = f"{title}_{uuid.uuid4().hex}"
        self.by_name[self.name] = self
        self._compiled = jit(lambda *leaves: self._of_leaves(leaves))
        self._outputs: weakref.WeakKeyDictionary[_Trace, list[tuple[Any, torch.dtype]]] = weakref.WeakKeyDictionary()
        self.backward = functools.cache(self._backward)
        self._title = title
        self.__wrapped__ = function  # Through which `jit` finds what it captures.
        self._trace = functools.lru_cache(_MOST_KEPT, typed=True)(self._find_results)
        self._captures = Captures((title, function))

    def captures(self) -> Captures:
        """What the function reads besides its arguments: the same object for as long as that is unchanged."""
        if self._captures.changed() is not None:
            self._captures = Captures((self._title, self.__wrapped__))
            self._trace.cache_clear()
        return self._captures

    def results(self, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> _Results:
        """What a call would give, without running anything."""
        device = "cpu" if tensors[0].is_meta else str(tensors[0].device)
        self.captures()
        return self._trace(device, tuple(map(_type_of, tensors)), *map(_example, numbers))

    def run(self, tensors: Sequence[torch.Tensor], numbers: Sequence[float]) -> tuple[list[torch.Tensor], Structure]:
        """PyTorch may write to the results, and use them on any stream, so they lie in memory of its own."""
        place = tensors[0].device
        device, our_stream = _device_at(place)
        tensors = [x.detach().clone() if x.is_neg() or x._is_zerotensor() else x for x in tensors]
        leaves = [*[_borrow(x, device) for x in tensors], *numbers]
        found = self._compiled._find_trace(_Call(leaves, [], (None,) * len(leaves), None))
        if found is None:  # A transform of Tegula's encloses the call, and may keep what it meets.
            if our_stream is not None:
                follow_torch("torch.wrap", place.index, our_stream)
            results, structure = self._flat([from_dlpack(x.detach()) for x in tensors], list(map(Number, numbers)))
            return [_copy_out(x) for x in results], structure

        trace, values = found
        types = self._outputs.get(trace)
        if types is None:
            types = self._outputs[trace] = [
                (shape, _torch_dtype(dtype)) for shape, dtype in trace.program.result_types()
            ]
        outputs = [torch.empty(shape, dtype=dtype, device=place) for shape, dtype in types]
        stream = 0 if our_stream is None else follow_torch("torch.wrap", place.index, our_stream)
        rest = trace.program.run_into(values, [_borrow(x, device) for x in outputs])
        if stream:
            _core._precede(device, stream)
        return [
            x if result is None else _copy_out(result) for x, result in zip(outputs, rest, strict=True)
        ], trace.structure

    def _of_leaves(self, leaves: Sequence[Any]) -> Any:
        count = sum(type(x) is Tensor for x in leaves)
        results, structure = self._flat(list(leaves[:count]), list(leaves[count:]))
        return unflatten(structure, iter(results))

    def _flat(self, tensors: list[Tensor], numbers: list[Tensor]) -> tuple[list[Tensor], Structure]:
        results: list[Tensor] = []
        structure = flatten(self.__wrapped__(tensors, numbers), _RESULT_LEAVES, results)
        return [x.to_device(tensors[0].device) if isinstance(x, Number) else x for x in results], structure

    def _find_results(self, device: str, types: tuple[_Type, ...], *numbers: float) -> _Results:
        found: list[_Results] = []

        def note(tensors: list[Tensor], numbers: list[Tensor]) -> None:
            results, structure = self._flat(tensors, numbers)
            found.append(_Results([_Type(x.shape, x.dtype) for x in results], structure))

        jit(note).explain([_core.zeros(shape, dtype=dtype, device=device) for shape, dtype in types], list(numbers))
        return found[0]

    def _backward(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> "_Operator":
        """From the inputs and the cotangents of the results that are `given`, to those of the inputs `wanted`."""

        def pull_back(tensors: list[Tensor], numbers: list[Tensor]) -> Any:
            inputs, cotangents = tensors[: len(wanted)], tensors[len(wanted) :]

            def of_wanted(*chosen: Tensor) -> list[Tensor]:
                rest = iter(chosen)
                merged = [next(rest) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
                return _chosen(self._flat(merged, numbers)[0], given)

            return vjp(of_wanted, *_chosen(inputs, wanted))[1](cotangents)

        return _Operator(f"{self._title}_backward", pull_back)


def _chosen[Item](items: Sequence[Item], flags: Sequence[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


@torch.library.custom_op(
    "tegula::call",
    mutates_args=(),
    schema="(str name, Tensor[] tensors, Scalar[] numbers) -> Tensor[]",
    # Our launches are on a stream of our own, so a CUDA graph would replay none of them.
    tags=[torch.Tag.cudagraph_unsafe],
)
def _call(name: str, tensors: list[torch.Tensor], numbers: list[float]) -> list[torch.Tensor]:
    return _Operator.by_name[name].run(tensors, numbers)[0]


@_call.register_fake
def _(name: str, tensors: list[torch.Tensor], numbers: list[float]) -> list[torch.Tensor]:
    types = _Operator.by_name[name].results(tensors, numbers).types
    return [tensors[0].new_empty(shape, dtype=_torch_dtype(dtype)) for shape, dtype in types]


class _Apply(torch.autograd.Function):
    """Keeps only the inputs. The backward operator computes again whatever else it needs."""

    @staticmethod
    def forward(
        ctx: Any, operator: _Operator, numbers: list[Any], outputs: list[torch.Tensor] | None, *tensors: torch.Tensor
    ) -> Any:
        """`outputs` are the results, if they have been computed."""
        ctx.operator, ctx.numbers, ctx.captures = operator, numbers, operator.captures()
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(_call(operator.name, list(tensors), numbers) if outputs is None else outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        wanted = ctx.needs_input_grad[3:]
        given = tuple(cotangent is not None for cotangent in cotangents)
        if not any(given):
            return (None,) * len(ctx.needs_input_grad)
        if (path := ctx.captures.changed()) is not None:
            raise Error(
                ErrorCode.invalid_argument, f"torch.wrap: '{path}' has changed since the forward pass; pass it in"
            )
        tensors = [*ctx.saved_tensors, *_chosen(cotangents, given)]
        found = iter(_invoke(ctx.operator.backward(wanted, given), tensors, ctx.numbers)[0])
        return None, None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


_apply: Callable[..., tuple[torch.Tensor, ...]] = _Apply.apply


def _is_watched(tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> bool:
    """Whether a tracer, a mode or a subclass of PyTorch's expects to see an operator."""
    return (
        not _PLAIN.issuperset(map(type, (*tensors, *numbers)))
        or tensors[0].is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.overrides.has_torch_function(tensors)
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or torch.compiler.is_compiling()
    )


def _invoke(
    operator: _Operator, tensors: Sequence[torch.Tensor], numbers: list[Any]
) -> tuple[Sequence[torch.Tensor], Structure]:
    """PyTorch's dispatcher and autograd each take longer than a launch, so it goes through them only where it must."""
    if _is_watched(tensors, numbers):
        structure = operator.results(tensors, numbers).structure
        return _apply(operator, numbers, None, *tensors), structure
    outputs, structure = operator.run(tensors, numbers)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(tensors):
        return _apply(operator, numbers, outputs, *tensors), structure
    return outputs, structure


def _autocast(x: torch.Tensor) -> torch.Tensor:
    place = x.device.type
    is_eligible = x.is_floating_point() and x.dtype != torch.float64 and torch.amp.is_autocast_available(place)
    return x.to(torch.get_autocast_dtype(place)) if is_eligible and torch.is_autocast_enabled(place) else x


def wrap(function: Callable[..., Any], /, *, autocast: bool = True) -> Callable[..., Any]:
    """`function`, of Tegula's tensors, as one of PyTorch's, with its derivatives, on the device of its arguments.

    It is compiled as by `jit`, and takes the same arguments. Under `torch.autocast` the floats among them, but for
    float64, are converted as a matrix product's would be, unless `autocast` is false.
    """
    title = getattr(function, "__name__", "function")
    # Compiled graphs may name any of them for as long as the function lives.
    operators: dict[Hashable, _Operator] = {}

    def operator_for(positional: tuple[Structure, ...], named: Structure, is_tensor: Sequence[bool]) -> _Operator:
        def flat(tensors: list[Tensor], numbers: list[Tensor]) -> Any:
            rest = iter(numbers), iter(tensors)
            return _Call([], [], positional, named).apply(function, [next(rest[kind]) for kind in is_tensor])

        return _Operator(title, flat)

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = (
            tuple([flatten(x, _LEAVES, leaves) for x in args]),
            flatten(kwargs, _LEAVES, leaves) if kwargs else None,
        )
        is_tensor = tuple([isinstance(leaf, torch.Tensor) for leaf in leaves])
        tensors = list(itertools.compress(leaves, is_tensor))
        if not tensors:
            raise Error(ErrorCode.invalid_argument, f"torch.wrap: {title} needs a tensor of PyTorch's for its device")
        if autocast and torch._C._is_any_autocast_enabled():
            tensors = list(map(_autocast, tensors))
        numbers = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)] if False in is_tensor else []
        key = structure, is_tensor
        operator = operators.get(key) or operators.setdefault(key, operator_for(*structure, is_tensor))
        outputs, result_structure = _invoke(operator, tensors, numbers)
        return unflatten(result_structure, iter(outputs))

    # Dynamo could not follow it, and what comes after Dynamo sees only the operator.
    torch.compiler.allow_in_graph(wrapped)  # type: ignore[no-untyped-call]
    return wrapped

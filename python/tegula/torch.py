"""Tegula's functions as PyTorch's operators. This module, and PyTorch with it, is imported when it is first used."""

import functools
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import dlpack

from . import _core
from ._arrays import from_dlpack
from ._captures import Captures
from ._core import Dtype, ErrorCode, Tensor
from ._error import Error
from ._jit import _RESULT_LEAVES, jit
from ._numbers import Number
from ._transforms import vjp
from ._tree import Structure, flatten, unflatten

__all__ = ["wrap"]

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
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


class _Operator:
    """A function of tensors and numbers, in two lists. PyTorch's graphs can hold no function, and know it by name."""

    by_name: weakref.WeakValueDictionary[str, "_Operator"] = weakref.WeakValueDictionary()

    def __init__(self, title: str, function: Callable[[list[Tensor], list[Tensor]], Any]) -> None:
        # PyTorch keeps compiled graphs on disk, where no other process's function may have this name.
        self.name = f"{title}_{uuid.uuid4().hex}"
        self.by_name[self.name] = self
        self.run = jit(lambda tensors, numbers: self._flat(tensors, numbers)[0])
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
    with torch.cuda.device(tensors[0].get_device()):  # Which does nothing on the CPU.
        if tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise Error(ErrorCode.unsupported, "torch.wrap: a CUDA graph cannot capture Tegula's launches")
        results = _Operator.by_name[name].run([from_dlpack(x.detach()) for x in tensors], list(numbers))
        # PyTorch may write to what it gets, and use it on any stream, so it needs memory of its own.
        copies = [dlpack.from_dlpack(x).clone(memory_format=torch.contiguous_format) for x in results]
        if copies and copies[-1].is_cuda:
            # Borrowing makes our stream wait for the copies, before it can use the results' memory again.
            from_dlpack(copies[-1])
    return copies


@_call.register_fake
def _(name: str, tensors: list[torch.Tensor], numbers: list[float]) -> list[torch.Tensor]:
    types = _Operator.by_name[name].results(tensors, numbers).types
    return [tensors[0].new_empty(shape, dtype=getattr(torch, dtype.name)) for shape, dtype in types]


class _Apply(torch.autograd.Function):
    """Keeps only the inputs. The backward operator computes again whatever else it needs."""

    @staticmethod
    def forward(ctx: Any, operator: _Operator, numbers: list[Any], *tensors: torch.Tensor) -> Any:
        ctx.operator, ctx.numbers, ctx.captures = operator, numbers, operator.captures()
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(_call(operator.name, list(tensors), numbers))

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        wanted = ctx.needs_input_grad[2:]
        given = tuple(cotangent is not None for cotangent in cotangents)
        if not any(given):
            return (None,) * len(ctx.needs_input_grad)
        if (path := ctx.captures.changed()) is not None:
            raise Error(
                ErrorCode.invalid_argument, f"torch.wrap: '{path}' has changed since the forward pass; pass it in"
            )
        tensors = [*ctx.saved_tensors, *_chosen(cotangents, given)]
        found = iter(_apply(ctx.operator.backward(wanted, given), ctx.numbers, *tensors))
        return None, None, *(next(found) if is_wanted else None for is_wanted in wanted)


_apply: Callable[..., tuple[torch.Tensor, ...]] = _Apply.apply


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

    def operator_for(structure: Structure, is_tensor: list[bool]) -> _Operator:
        def flat(tensors: list[Tensor], numbers: list[Tensor]) -> Any:
            rest = iter(numbers), iter(tensors)
            args, kwargs = unflatten(structure, (next(rest[kind]) for kind in is_tensor))
            return function(*args, **kwargs)

        key = structure, tuple(is_tensor)
        return operators.get(key) or operators.setdefault(key, _Operator(title, flat))

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = flatten((args, kwargs), (torch.Tensor, *_NUMBERS), leaves)
        is_tensor = [isinstance(leaf, torch.Tensor) for leaf in leaves]
        if not any(is_tensor):
            raise Error(ErrorCode.invalid_argument, f"torch.wrap: {title} needs a tensor of PyTorch's for its device")
        tensors = [_autocast(x) if autocast else x for x in _chosen(leaves, is_tensor)]
        numbers = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
        operator = operator_for(structure, is_tensor)
        results = operator.results(tensors, numbers)
        return unflatten(results.structure, iter(_apply(operator, numbers, *tensors)))

    # Dynamo could not follow it, and what comes after Dynamo sees only the operator.
    torch.compiler.allow_in_graph(wrapped)  # type: ignore[no-untyped-call]
    return wrapped

"""Tegula's functions as PyTorch's operators."""

import functools
import itertools
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from .. import _core
from .._arrays import follow_torch, from_dlpack
from .._captures import Captures
from .._core import Dtype, ErrorCode, Tensor
from .._error import Error
from .._jit import _RESULT_LEAVES, _Call, _Trace, jit
from .._numbers import Number
from .._transforms import vjp
from .._tree import Structure, flatten, unflatten
from ._memory import borrow, copy_into, device_at, our_dtype, resolved, run_into, torch_dtype
from ._table import is_float, lowers

_CALLER = "torch.wrap"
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
    # A program serves one shape, so `torch.compile` must specialise on it too.
    return _Type(tuple(int(extent) for extent in x.shape), our_dtype(_CALLER, x.dtype))


def _example(number: Any) -> float:
    """A number of the same kind."""
    return False if isinstance(number, bool | torch.SymBool) else 0 if isinstance(number, int | torch.SymInt) else 0.0


class Operator:
    """A function of tensors and numbers, in two lists. PyTorch's graphs can hold no function, and know it by name."""

    by_name: weakref.WeakValueDictionary[str, "Operator"] = weakref.WeakValueDictionary()

    def __init__(self, title: str, function: Callable[[list[Tensor], list[Tensor]], Any]) -> None:
        # PyTorch keeps compiled graphs on disk, where no other process's function may have this name.
        self.name = f"{title}_{uuid.uuid4().hex}"
        self.by_name[self.name] = self
        self._compiled = jit(lambda *leaves: self._of_leaves(leaves))
        self._outputs: weakref.WeakKeyDictionary[_Trace, list[tuple[Any, torch.dtype]]] = weakref.WeakKeyDictionary()
        self.backward = functools.cache(self._backward)
        self.saving = functools.cache(self._saving)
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
        device, our_stream = device_at(_CALLER, place)
        tensors = list(map(resolved, tensors))
        leaves = [*[borrow(_CALLER, x, device) for x in tensors], *numbers]
        found = self._compiled._find_trace(_Call(leaves, [], (None,) * len(leaves), None))
        if found is None:  # A transform of Tegula's encloses the call, and may keep what it meets.
            if our_stream is not None:
                follow_torch(_CALLER, place.index, our_stream)
            results, structure = self._flat([from_dlpack(x.detach()) for x in tensors], list(map(Number, numbers)))
            return [copy_into(tensors[0].new_empty(x.shape, dtype=torch_dtype(x.dtype)), x) for x in results], structure

        trace, values = found
        types = self._outputs.get(trace)
        if types is None:
            types = self._outputs[trace] = [
                (shape, torch_dtype(dtype)) for shape, dtype in trace.program.result_types()
            ]
        outputs = [torch.empty(shape, dtype=dtype, device=place) for shape, dtype in types]
        run_into(_CALLER, trace.program, values, outputs, place, device, our_stream)
        return outputs, trace.structure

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

    def _vjp(
        self, inputs: list[Tensor], numbers: list[Tensor], wanted: Sequence[bool], given: Sequence[bool] | None
    ) -> tuple[Any, ...]:
        """Of the results that are `given`, or else of all floats. Beside them come all results, and their structure."""

        def of_wanted(*chosen: Tensor) -> Any:
            rest = iter(chosen)
            merged = [next(rest) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
            results, structure = self._flat(merged, numbers)
            return _chosen(results, given or [is_float(x.dtype) for x in results]), (results, structure)

        return vjp(of_wanted, *_chosen(inputs, wanted), has_aux=True)

    def _with_activations(
        self, inputs: list[Tensor], numbers: list[Tensor], wanted: Sequence[bool]
    ) -> tuple[Any, list[Tensor]]:
        try:
            floats, pullback, (results, structure) = self._vjp(inputs, numbers, wanted, None)
            activations = _core._activations(results, pullback([_core.ones_like(x) for x in floats]))
        except Error:  # What has no derivative matters only if a backward pass reaches it.
            (results, structure), activations = self._flat(inputs, numbers), []
        return unflatten(structure, iter(results)), activations

    def _saving(self, wanted: tuple[bool, ...]) -> "Operator":
        """Gives a pair: the results, and what the derivative by the inputs `wanted` should not compute again."""
        return Operator(self._title, lambda tensors, numbers: self._with_activations(tensors, numbers, wanted))

    def _backward(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> "Operator":
        """From the inputs, the cotangents of the results that are `given`, and perhaps the activations."""

        def pull_back(tensors: list[Tensor], numbers: list[Tensor]) -> Any:
            count = len(wanted) + sum(given)
            inputs, cotangents, saved = tensors[: len(wanted)], tensors[len(wanted) : count], tensors[count:]
            gradients = self._vjp(inputs, numbers, wanted, given)[1](cotangents)
            if not saved:
                return gradients
            return _core._substitute(gradients, self._with_activations(inputs, numbers, wanted)[1], saved)

        return Operator(f"{self._title}_backward", pull_back)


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
    return Operator.by_name[name].run(tensors, numbers)[0]


@_call.register_fake
def _(name: str, tensors: list[torch.Tensor], numbers: list[float]) -> list[torch.Tensor]:
    types = Operator.by_name[name].results(tensors, numbers).types
    return [tensors[0].new_empty(shape, dtype=torch_dtype(dtype)) for shape, dtype in types]


@lowers("tegula.call")
def _inline(name: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    """Under our own back end a call is part of the graph's program."""
    return Operator.by_name[name]._flat(list(map(_core.contiguous, tensors)), list(map(Number, numbers)))[0]


class _Forward(NamedTuple):
    operator: Operator
    numbers: list[Any]
    run: Callable[[], list[torch.Tensor]]  # Gives the results, and then the activations.
    activations: int


def _strides(tensors: Sequence[torch.Tensor]) -> list[tuple[int, ...]]:
    return [x.stride() for x in tensors]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Forward, *tensors: torch.Tensor) -> Any:
        ctx.operator, ctx.numbers, ctx.captures = call.operator, call.numbers, call.operator.captures()
        outputs = call.run()
        count = len(outputs) - call.activations
        ctx.strides = call.activations and _strides(tensors)
        ctx.save_for_backward(*tensors, *outputs[count:])
        ctx.set_materialize_grads(False)
        return tuple(outputs[:count])

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        wanted = ctx.needs_input_grad[1:]
        given = tuple(cotangent is not None for cotangent in cotangents)
        if not any(given):
            return (None,) * len(ctx.needs_input_grad)
        if (path := ctx.captures.changed()) is not None:
            raise Error(
                ErrorCode.invalid_argument, f"torch.wrap: '{path}' has changed since the forward pass; pass it in"
            )
        saved = ctx.saved_tensors
        inputs, activations = saved[: len(wanted)], saved[len(wanted) :]
        # A second derivative must follow the activations back, and inputs that a hook lays out anew may have others.
        if activations and (torch.is_grad_enabled() or _strides(inputs) != ctx.strides):
            activations = ()
        tensors = [*inputs, *_chosen(cotangents, given), *activations]
        found = iter(_invoke(ctx.operator.backward(wanted, given), tensors, ctx.numbers)[0])
        return None, *(next(found) if is_wanted else None for is_wanted in wanted)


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
    operator: Operator, tensors: Sequence[torch.Tensor], numbers: list[Any]
) -> tuple[Sequence[torch.Tensor], Structure]:
    """PyTorch's dispatcher and autograd each take longer than a launch, so it goes through them only where it must."""
    is_watched = _is_watched(tensors, numbers)
    is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(tensors)
    if not is_watched and not is_recorded:
        return operator.run(tensors, numbers)
    # A tracer learns the results' types from dense inputs and from stand-ins for the numbers. The activations of the
    # real ones might differ.
    saves = is_recorded and not (is_watched and (numbers or not all(x.is_contiguous() for x in tensors)))
    chosen = operator.saving(tuple([x.requires_grad for x in tensors])) if saves else operator
    run: Callable[[], list[torch.Tensor]]
    structure: Any
    if is_watched:
        structure = chosen.results(tensors, numbers).structure
        run = functools.partial(_call, chosen.name, list(tensors), numbers)
    else:
        outputs, structure = chosen.run(tensors, numbers)
        run = outputs.copy
    structure, activations = (structure.children[0], len(structure.children[1].children)) if saves else (structure, 0)
    return _apply(_Forward(operator, numbers, run, activations), *tensors), structure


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
    operators: dict[Hashable, Operator] = {}

    def operator_for(positional: tuple[Structure, ...], named: Structure, is_tensor: Sequence[bool]) -> Operator:
        def flat(tensors: list[Tensor], numbers: list[Tensor]) -> Any:
            rest = iter(numbers), iter(tensors)
            return _Call([], [], positional, named).apply(function, [next(rest[kind]) for kind in is_tensor])

        return Operator(title, flat)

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

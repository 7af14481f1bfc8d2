"""A graph of AOTAutograd's as a function of PyTorch's tensors, with a program for each set of shapes."""

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload

from .. import _core
from .._core import Device, Dtype, ErrorCode, Tensor
from .._error import Error
from . import _resident
from ._interpreter import Interpreter, all_nodes, ancestors, examples, is_random, require_support
from ._memory import borrow, copy_into, device_at, inverse, is_dense, memory_of, memory_order, resolved, run_into
from ._wrap import Operator

CALLER = "torch.compile"
_MOST_PROGRAMS = 64


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return isinstance(node.args[0], fx.Node) and _is_view(node.args[0])
    return isinstance(node.target, OpOverload) and (
        node.target.is_view or node.target is torch.ops.aten._unsafe_view.default
    )


class _Output(NamedTuple):
    """PyTorch takes the views itself, which moves no data: saving a weight's transpose must not copy the weight."""

    base: Any  # A node, or a constant.
    views: list[fx.Node]

    @staticmethod
    def of(node: Any) -> "_Output":
        base, views = node, list[fx.Node]()
        while isinstance(base, fx.Node) and _is_view(base):
            views.insert(0, base)
            base = base.args[0]
        # We give a result its strides only if it is dense.
        return (
            _Output(base, views)
            if not views or base.op == "placeholder" or is_dense(base.meta["val"])
            else _Output(node, [])
        )


class _Plan(NamedTuple):
    """For one set of shapes."""

    program: _core._Program
    allocators: list[Callable[[], torch.Tensor]]  # Of the program's results.
    numbers: dict[fx.Node, Any]  # Sizes among the outputs.
    views: list[list[tuple[Any, Any, Any]]]  # For each output: operators, with their other arguments.


def _place_of(graph: fx.GraphModule) -> torch.device:
    """Where the work is done. Numbers and masks may start on the CPU beside a GPU's tensors."""
    places = {x.device for node in all_nodes(graph) for x in examples(node)} - {torch.device("cpu")}
    if len(places) > 1:
        raise Error(ErrorCode.unsupported, f"{CALLER}: one graph cannot span {' and '.join(sorted(map(str, places)))}")
    return next(iter(places), torch.device("cpu"))


class CompiledGraph:
    def __init__(
        self, graph: fx.GraphModule, device: Device | None, weights: Collection[int], first_saved: int | None
    ) -> None:
        """The inputs at `weights` stay on the device, as do the outputs from `first_saved` on."""
        require_support(CALLER, graph)
        self._boxed_call = True  # AOTAutograd then passes one list.
        self._graph, self._place, self._weights = graph, _place_of(graph), frozenset(weights)
        own, _ = device_at(CALLER, self._place)
        self._device = device or own
        self._shares_memory = self._device.name == own.name
        self._stream = _core._dlpack_stream(self._device) if self._shares_memory else None
        if not self._shares_memory and self._place.type != "cpu":
            raise Error(
                ErrorCode.invalid_argument,
                f"{CALLER}: to run on {device}, the model must be on the CPU, not {self._place}",
            )

        self._inputs = list(graph.graph.find_nodes(op="placeholder"))
        self._outputs = [_Output.of(node) for node in graph.graph.find_nodes(op="output")[0].args[0]]
        bases = [base for base in dict.fromkeys(x.base for x in self._outputs) if isinstance(base, fx.Node)]
        self._results = [base for base in bases if base.op != "placeholder" and examples(base)]
        self._sizes = [base for base in bases if base.op != "placeholder" and not examples(base)]
        self._sizes += [
            x for each in self._outputs for view in each.views for x in view.all_input_nodes if not examples(x)
        ]
        needed = ancestors(self._results + self._sizes)
        self._tensors = [place for place, node in enumerate(self._inputs) if node in needed and examples(node)]
        self._numbers = [place for place, node in enumerate(self._inputs) if node in needed and not examples(node)]
        self._saved = set() if first_saved is None else {x.base for x in self._outputs[first_saved:]}
        self._is_random = any(map(is_random, all_nodes(graph)))
        calls = [node.args[0] for node in all_nodes(graph) if node.target is torch.ops.tegula.call.default]
        self._wrapped = [Operator.by_name[str(name)] for name in calls]
        self._plans: OrderedDict[Hashable, _Plan] = OrderedDict()

    def __call__(self, args: list[Any]) -> list[Any]:
        tensors = [resolved(args[place]) for place in self._tensors]
        if self._is_random:  # From PyTorch's generator, so that its seeds and its saved states hold.
            tensors.append(torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=self._place))
        if self._shares_memory:
            tensors = [x if x.device == self._place else x.to(self._place) for x in tensors]
            leaves = [borrow(CALLER, x, self._device) for x in tensors]
        else:
            places = [*self._tensors, -1]
            leaves = [
                _resident.upload(x, self._device, keep=at in self._weights)
                for at, x in zip(places, tensors, strict=False)
            ]
        plan = self._plan(leaves, tuple([args[place] for place in self._numbers]))

        values = dict(zip(self._inputs, args, strict=True)) | plan.numbers
        values.update(zip(self._results, self._run(plan, leaves), strict=True))
        args.clear()
        outputs = []
        for (base, _), views in zip(self._outputs, plan.views, strict=True):
            x = values[base] if isinstance(base, fx.Node) else base
            for view, rest, named in views:
                x = view(x, *rest, **named)
            outputs.append(x)
        return outputs

    def _run(self, plan: _Plan, leaves: list[Tensor]) -> list[torch.Tensor]:
        outputs = [allocate() for allocate in plan.allocators]
        if self._shares_memory:
            run_into(CALLER, plan.program, leaves, outputs, self._place, self._device, self._stream)
        else:
            for node, x, result in zip(self._results, outputs, plan.program.run(leaves, []), strict=True):
                copy_into(memory_of(x), result.reshape(-1).to_device("cpu"))
                if node in self._saved:
                    _resident.remember(x, result)
        if self._place.type == "cpu":
            return outputs
        return [x.to(node.meta["val"].device) for node, x in zip(self._results, outputs, strict=True)]

    def _plan(self, leaves: list[Tensor], numbers: tuple[Any, ...]) -> _Plan:
        signature = _core._Program.signature(leaves, [])
        if signature is None:
            raise Error(ErrorCode.unsupported, f"{CALLER}: within Tegula's jit or transforms, use tegula.torch.load")
        key = signature, numbers, *(wrapped.captures() for wrapped in self._wrapped)
        plan = self._plans.pop(key, None) or self._trace(leaves, numbers)
        self._plans[key] = plan
        if len(self._plans) > _MOST_PROGRAMS:
            self._plans.popitem(last=False)
        return plan

    def _trace(self, leaves: list[Tensor], numbers: Sequence[Any]) -> _Plan:
        sizes: dict[fx.Node, Any] = {}
        allocators: list[Callable[[], torch.Tensor]] = []

        def body(stand_ins: Sequence[Tensor]) -> list[Tensor]:
            given = [*stand_ins[: len(self._tensors)], *numbers]
            inputs = {self._inputs[place]: x for place, x in zip(self._tensors + self._numbers, given, strict=True)}
            key = _core.bitcast(stand_ins[-1], Dtype.uint32) if self._is_random else None
            values = Interpreter(CALLER, self._device, key).values(self._graph, inputs, self._results + self._sizes)
            sizes.update((node, values[node]) for node in self._sizes)
            results = []
            for node in self._results:
                x, example = values[node], node.meta["val"]
                order = memory_order(example)
                results.append(_core.contiguous(_core.permute_dims(x, order)))
                strides = torch.empty(results[-1].shape, device="meta").permute(inverse(order)).stride()
                allocators.append(
                    functools.partial(torch.empty_strided, x.shape, strides, dtype=example.dtype, device=self._place)
                )
            return results

        program = _core._Program(leaves, [], body)
        views = [
            [(view.target, *fx.node.map_arg((view.args[1:], view.kwargs), sizes.__getitem__)) for view in each.views]
            for each in self._outputs
        ]
        return _Plan(program, allocators, sizes, views)

"""Runs a graph of ATen's operators on our tensors."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OperatorBase, OpOverload
from torch.utils import _pytree

from .._arrays import asarray
from .._control_flow import cond
from .._core import Device, Dtype, ErrorCode, Tensor, _random
from .._error import Error
from . import _aten_elementwise, _aten_indexing, _aten_layers, _aten_reductions  # noqa: F401
from ._memory import our_dtype
from ._table import Function, Site, find

# The result's dtype and place are in the graph, and its layout is ours to choose.
_ABOUT_MEMORY = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_ABOUT_TYPES = {"aten._assert_tensor_metadata.default", "aten.sym_constrain_range_for_size.default"}
_MORE_DECOMPOSITIONS = """
    _batch_norm_no_update _batch_norm_with_update_functional _upsample_nearest_exact1d _upsample_nearest_exact2d
    addmv as_strided_copy batch_norm_backward bucketize dist elu grid_sampler_2d hardtanh leaky_relu narrow_copy
    native_group_norm native_layer_norm permute_copy slice_copy unbind_copy upsample_bicubic2d upsample_bilinear2d
    upsample_nearest1d upsample_nearest2d view_copy
"""


def _centred(backward: Function) -> Function:
    """PyTorch's derivative of batch norm trusts the saved mean, which is rounded far from zero."""

    def centred(g: Any, x: Any, weight: Any, running_mean: Any, running_var: Any, mean: Any, *rest: Any) -> Any:
        _, training, *_ = rest
        if training and x.dtype in (torch.float32, torch.float64):
            x = x - mean.reshape(-1, *[1] * (x.ndim - 2))
            mean = x.mean([0, *range(2, x.ndim)])
        return backward(g, x, weight, running_mean, running_var, mean, *rest)

    return centred


@functools.cache
def decompositions() -> dict[Any, Function]:
    """PyTorch's own, of what the table lacks into what it has."""
    more = [getattr(torch.ops.aten, name) for name in _MORE_DECOMPOSITIONS.split() if hasattr(torch.ops.aten, name)]
    known = dict(core_aten_decompositions()) | get_decompositions(more)
    backward = torch.ops.aten.native_batch_norm_backward.default
    known[backward] = _centred(known[backward])
    return {each: function for each, function in known.items() if not (isinstance(each, OpOverload) and find(each))}


def all_nodes(graph: fx.GraphModule) -> Iterator[fx.Node]:
    """With those of its branches."""
    return (node for module in graph.modules() if isinstance(module, fx.GraphModule) for node in module.graph.nodes)


def examples(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in _pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def is_random(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and torch.Tag.nondeterministic_seeded in node.target.tags


def _lack(node: fx.Node) -> str | None:
    """The name of what keeps us from running `node`."""
    for x in examples(node):
        if x.layout != torch.strided or x.is_nested:
            return f"tensors of layout {x.layout}"
        if str(x.dtype).removeprefix("torch.") not in Dtype.__members__:
            return f"tensors of {x.dtype}"
    if node.op != "call_function" or node.target in (operator.getitem, torch.ops.higher_order.cond):
        return None
    if isinstance(node.target, OpOverload):
        if node.kwargs.get("generator") is not None:
            return f"{node.target} with a generator of its own"
        return None if find(node.target) or str(node.target) in _ABOUT_TYPES else str(node.target)
    # What remains is arithmetic on sizes.
    return (
        getattr(node.target, "__name__", "a function")
        if isinstance(node.target, OperatorBase) or examples(node)
        else None
    )


def require_support(caller: str, graph: fx.GraphModule) -> None:
    if lacking := sorted(set(filter(None, map(_lack, all_nodes(graph))))):
        raise Error(ErrorCode.unsupported, f"{caller}: Tegula does not support {', '.join(lacking)}")


def ancestors(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    """`nodes`, and all that they depend on."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending.extend(node.all_input_nodes)
    return found


class Interpreter:
    def __init__(self, caller: str, device: Device, key: Tensor | None) -> None:
        self._caller, self._device, self._key = caller, device, key
        self._draws = itertools.count()

    def values(
        self, graph: fx.GraphModule, inputs: Mapping[fx.Node, Any], wanted: Iterable[fx.Node]
    ) -> dict[fx.Node, Any]:
        """Those of the `wanted` nodes, and of all that they need."""
        values, needed = dict(inputs), ancestors(wanted)
        for node in graph.graph.nodes:
            if node not in needed or node in values:
                continue
            try:
                values[node] = self._evaluate(
                    graph, node, *fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                )
            except Error as error:
                source = node.args[0].target if node.target is operator.getitem else node.target
                raise Error(error.code, f"{self._caller}: {source}: {error}") from None
        return values

    def call(self, graph: fx.GraphModule, *inputs: Any) -> Any:
        [output] = graph.graph.find_nodes(op="output")
        given = dict(zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True))
        return list(fx.node.map_arg(output.args[0], self.values(graph, given, output.all_input_nodes).__getitem__))

    def _evaluate(self, graph: fx.GraphModule, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target: Any = node.target
        if node.op == "get_attr":
            held = operator.attrgetter(target)(graph)
            return asarray(held.detach().cpu(), device=self._device) if isinstance(held, torch.Tensor) else held
        if target is torch.ops.higher_order.cond:
            predicate, *branches, operands = args
            if_true, if_false = (functools.partial(self.call, branch, *operands) for branch in branches)
            if isinstance(predicate, Tensor):
                return cond(predicate.reshape(()).astype(Dtype.bool), if_true, if_false)
            return if_true() if predicate else if_false()
        result = self._lower(node, target, args, kwargs) if isinstance(target, OpOverload) else target(*args, **kwargs)
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            return result
        if result is None:
            raise Error(ErrorCode.unsupported, f"its result {node.args[1]} is not supported")
        if result.ndim != example.ndim or any(
            isinstance(theirs, int) and ours != theirs for ours, theirs in zip(result.shape, example.shape, strict=True)
        ):
            raise Error(ErrorCode.internal, f"the result has shape {result.shape}, not {tuple(example.shape)}")
        return result.astype(our_dtype(self._caller, example.dtype))

    def _lower(self, node: fx.Node, target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        positional, named = list(args), {}
        for parameter in target._schema.arguments[len(args) :]:
            value = kwargs.get(parameter.name, parameter.default_value)
            if not parameter.kwarg_only:
                positional.append(value)
            elif parameter.name not in _ABOUT_MEMORY and value is not None:
                named[parameter.name] = value
        lowering = find(target)
        assert lowering is not None
        if not lowering.takes_site:
            return lowering.function(*positional, **named)
        first = node.args[0].meta.get("val") if node.args and isinstance(node.args[0], fx.Node) else None
        site = Site(our_dtype(self._caller, examples(node)[0].dtype), self._device, self._draw_key, first)
        return lowering.function(site, *positional, **named)

    def _draw_key(self) -> Tensor:
        if self._key is None:
            raise Error(ErrorCode.invalid_argument, "it draws random numbers, so the call needs a key")
        return _random.fold_in(self._key, next(self._draws))

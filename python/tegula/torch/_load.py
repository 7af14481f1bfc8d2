"""Programs of `torch.export` as functions of our tensors."""

import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from .. import _core
from .._arrays import asarray
from .._core import Device, ErrorCode, Tensor
from .._error import Error
from ._interpreter import Interpreter, decompositions, examples, require_support
from ._memory import our_dtype
from ._table import lowered_overloads

_CALLER = "torch.load"


def _mistake(message: str) -> Error:
    return Error(ErrorCode.invalid_argument, f"{_CALLER}: {message}")


def _with_no_grad_as_detach(program: ExportedProgram) -> ExportedProgram:
    """Decomposing forgets the regions under `no_grad`, where our derivatives must stop too."""
    graph = copy.deepcopy(program.graph_module)
    for node, original in zip(graph.graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name  # A copy renames such as `input`, by which the signature knows them.
    graph.recompile()
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if getattr(node.target, "__name__", None) != "wrap_with_set_grad_enabled" or node.args[0]:
                continue
            region: Any = module.get_submodule(node.args[1].target)
            [output] = region.graph.find_nodes(op="output")
            for result in filter(examples, output.all_input_nodes):
                with region.graph.inserting_before(output):
                    detached = region.graph.call_function(torch.ops.aten.detach.default, (result,))
                detached.meta = dict(result.meta)
                output.replace_input_with(result, detached)
            region.recompile()
    updated: ExportedProgram = program._update(graph, program.graph_signature)
    return updated


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table: Any = torch.export.default_decompositions()
    table.update(decompositions())
    for overload in lowered_overloads():
        if overload in table:
            del table[overload]
    decomposed: ExportedProgram = _with_no_grad_as_detach(program).run_decompositions(table)
    return decomposed


def _plain(spec: Any, leaves: Iterator[Any]) -> Any:
    """In the containers that our transforms know: a library's class of results becomes a dict."""
    if spec.is_leaf():
        return next(leaves)
    parts = [_plain(spec.child(i), leaves) for i in range(spec.num_children)]
    if issubclass(spec.type, Mapping):
        return dict(zip(spec.context, parts, strict=True))
    return parts if spec.type is list else tuple(parts)


class Model:
    """What `load` returns: a function with the arguments of the exported `forward`."""

    def __init__(self, program: ExportedProgram, device: Device) -> None:
        program = _decomposed(program)
        require_support(_CALLER, program.graph_module)
        signature = program.graph_signature
        if changed := [str(x.target) for x in signature.output_specs if x.kind != OutputKind.USER_OUTPUT]:
            message = (
                f"a function cannot change {', '.join(changed)}; export the model after eval(), or without the writes"
            )
            raise Error(ErrorCode.unsupported, f"{_CALLER}: {message}")
        self._device = device
        self._parameters: dict[str, Tensor] = {}
        self._constants: dict[str, Tensor] = {}
        self._sources: list[str | None] = []  # Of each input of the graph. None is the caller.
        held, names = program.state_dict | program.constants, dict[Any, str]()
        for spec in signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                self._sources.append(None)
                continue
            x: Any = held[str(spec.target)]
            name = names.setdefault((x.data_ptr(), x.shape, x.stride(), x.dtype), str(spec.target))
            if name == spec.target:
                home = self._parameters if spec.kind == InputKind.PARAMETER else self._constants
                home[name] = asarray(x.detach().cpu(), device=device)
            self._sources.append(name)
        self._graph, self._call, self._ranges = program.graph_module, program.call_spec, program.range_constraints

    def parameters(self) -> dict[str, Tensor]:
        """A new dict, by PyTorch's names. Tied weights are in it once."""
        return dict(self._parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.apply(self._parameters, *args, **kwargs)

    def apply(
        self, parameters: Mapping[str, Tensor], /, *args: Any, random_key: Tensor | None = None, **kwargs: Any
    ) -> Any:
        """With `parameters` in place of the model's own of those names. Dropout needs a `random_key`."""
        if unknown := sorted(parameters.keys() - self._parameters.keys()):
            raise _mistake(f"the model has no parameter {unknown[0]!r}")
        graph, call, ranges = self._graph, self._call, self._ranges
        keywords = call.in_spec.child(1).context
        if len(args) != call.in_spec.child(0).num_children or set(kwargs) != set(keywords):
            count = call.in_spec.child(0).num_children
            raise _mistake(f"the model was exported with {count} positional arguments, and the keywords {keywords}")
        try:
            given = iter(call.in_spec.flatten_up_to((args, {name: kwargs[name] for name in keywords})))
        except ValueError as error:
            raise _mistake(
                f"the arguments are not in the containers that the model was exported with: {error}"
            ) from None
        held = self._constants | self._parameters | dict(parameters)
        inputs = [next(given) if name is None else held[name] for name in self._sources]
        _check(graph, inputs, ranges)
        return _plain(call.out_spec, iter(Interpreter(_CALLER, self._device, random_key).call(graph, *inputs)))


def _check(graph: torch.fx.GraphModule, inputs: list[Any], ranges: Mapping[Any, Any]) -> None:
    """A graph holds only for inputs like those that it was exported with."""
    symbols: dict[Any, int] = {}
    derived = []
    for node, x in zip(graph.graph.find_nodes(op="placeholder"), inputs, strict=True):
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            if isinstance(example, torch.SymInt) or x != example:
                raise _mistake(f"{node.name} was exported as {example!r}, and cannot be {x!r}")
            continue
        found = f"{x.dtype}{list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        dtype = our_dtype(_CALLER, example.dtype)
        wrong = f"{node.name} must be a tensor of {dtype}{list(example.shape)}, not {found}"
        if not isinstance(x, Tensor) or (x.dtype, x.ndim) != (dtype, example.ndim):
            raise _mistake(wrong)
        for ours, theirs in zip(x.shape, example.shape, strict=True):
            expression: Any = theirs.node.expr if isinstance(theirs, torch.SymInt) else theirs
            if getattr(expression, "is_Symbol", False):
                symbols.setdefault(expression, ours)
            # PyTorch traces as if a size were at least 2, and accepts less.
            if (bounds := ranges.get(expression)) and not (
                bounds.lower if bounds.lower > 2 else 0
            ) <= ours <= bounds.upper:
                raise _mistake(f"{wrong}: {expression} runs from {bounds.lower} to {bounds.upper}")
            derived.append((expression, ours, wrong))
    for expression, ours, wrong in derived:
        value = expression if isinstance(expression, int) else expression.subs(symbols)
        if value != ours and not getattr(value, "free_symbols", None):
            raise _mistake(wrong)


def load(program: ExportedProgram | str | os.PathLike[str], /, *, device: Device | str = "auto") -> Model:
    """A program of `torch.export`, or the file that it was saved to, as a function of Tegula's tensors on `device`."""
    exported = program if isinstance(program, ExportedProgram) else torch.export.load(program)
    return Model(exported, device if isinstance(device, Device) else _core.device(device))

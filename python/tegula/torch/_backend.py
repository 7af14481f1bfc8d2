"""The back end of `torch.compile`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy

from .. import _core
from .._core import Device, ErrorCode
from .._error import Error
from ._compiled_graph import CALLER, CompiledGraph
from ._interpreter import decompositions, is_random, require_support
from ._whole_layers import keep_layers_whole

_MAX_POOL_DERIVATIVES = (
    torch.ops.aten.max_pool2d_with_indices_backward.default,
    torch.ops.aten.adaptive_max_pool2d_backward.default,
)


class _Compiler:
    """Of one graph of Dynamo's, which AOTAutograd makes into a forward and a backward one."""

    def __init__(self, device: Device | None) -> None:
        self._device = device
        self._first_saved: int | None = None

    def partition(self, joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
        for node in joint.graph.nodes:
            if node.target in _MAX_POOL_DERIVATIVES:  # Ours need no indices.
                node.update_arg(len(node.args) - 1, None)
            # Checkpointing would draw again from a saved state of PyTorch's generator. We keep the numbers instead.
            if "recompute" in node.meta and is_random(node.args[0] if node.target is operator.getitem else node):
                node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        joint.graph.eliminate_dead_code()
        require_support(CALLER, joint)  # Now, and for both passes in one message.
        self._first_saved = num_fwd_outputs
        return min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)

    def forward(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        metadata = torch._guards.TracingContext.get().fw_metadata
        return CompiledGraph(graph, self._device, metadata.static_input_indices if metadata else (), self._first_saved)

    def backward(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, self._device, (), None)


def backend(
    graph: fx.GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tegula")` calls.

    With `options={"device": "vulkan"}`, or any other of Tegula's devices, a model on the CPU runs there.
    """
    others = dict(options or {})
    device = others.pop("device", None)
    if mode is not None or others:
        given = f"mode={mode!r}" if mode is not None else f"the option {next(iter(others))!r}"
        raise Error(ErrorCode.invalid_argument, f"{CALLER}: Tegula takes the option 'device', but not {given}")
    compiler = _Compiler(device if device is None or isinstance(device, Device) else _core.device(str(device)))
    keep_layers_whole(graph)
    # What attention is left must not become one device's kernel.
    with sdpa_kernel(SDPBackend.MATH):
        return aot_autograd(
            fw_compiler=compiler.forward,
            bw_compiler=compiler.backward,
            partition_fn=compiler.partition,
            decompositions=decompositions(),
        )(graph, inputs)


# An installed package is known by its entry point, which PyTorch would refuse to register a second time.
if "tegula" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="tegula")

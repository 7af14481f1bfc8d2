"""Whole models, exported from PyTorch with random weights and loaded as ONNX."""

import copy
import functools
import importlib
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tegula as tg
from workload import Mark, Size, Workload


def untrained(name: str, **options: object) -> Any:
    model = getattr(importlib.import_module("transformers"), name)  # Only these rows pay for the import.
    return model(model.config_class(**options))


class MiniLm(torch.nn.Module):
    def __init__(self, is_tiny: bool) -> None:
        super().__init__()
        options = {"num_hidden_layers": 1 if is_tiny else 6, "num_attention_heads": 12}
        self.bert = untrained("BertModel", hidden_size=384, intermediate_size=1536, vocab_size=1000, **options)

    def forward(self, mask: torch.Tensor, ids: torch.Tensor) -> Any:
        bias = (1 - mask)[:, None, None, :] * torch.finfo(mask.dtype).min
        return self.bert.encoder(self.bert.embeddings(ids), attention_mask=bias)[0]


class ResNet(torch.nn.Module):
    def __init__(self, is_tiny: bool) -> None:
        super().__init__()
        widths = [8] if is_tiny else [64, 128, 256, 512]
        options = {"layer_type": "basic", "depths": [2] * len(widths), "num_labels": 1000}
        self.resnet = untrained("ResNetForImageClassification", hidden_sizes=widths, **options)

    def forward(self, images: torch.Tensor) -> Any:
        return self.resnet(images).logits


class Exported:
    """One model in each form. Nothing is built until its row runs."""

    def __init__(self, make: Callable[[], torch.nn.Module], operands: Callable[[str], list[torch.Tensor]]) -> None:
        self.make, self.make_operands = make, operands

    def operands(self, place: str) -> list[torch.Tensor]:
        operands = self.make_operands(place)
        self.module = self.make().eval().requires_grad_(False).to(place, operands[0].dtype)
        self.names = [f"x{i}" for i in range(len(operands))]
        file: Any = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self.module, tuple(operands), file, input_names=self.names, dynamo=False)
        self.contents = file.getvalue()
        return operands

    def ours(self, *operands: tg.Tensor) -> tg.Tensor:
        model = tg.onnx.load(self.contents, device=operands[0].device)
        (result,) = model(dict(zip(self.names, operands, strict=True))).values()
        return result

    def eager(self, *operands: torch.Tensor) -> Any:
        return self.module(*operands)

    @functools.cached_property
    def compiled(self) -> Any:
        """With CUDA graphs, as we have: otherwise its launches are what is timed."""
        return torch.compile(self.module, mode="reduce-overhead", disable=not next(self.module.parameters()).is_cuda)

    @functools.cached_property
    def session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It would go on during our turn.
        return onnxruntime.InferenceSession(self.contents, options, providers=["CPUExecutionProvider"])

    def by_onnx_runtime(self, *operands: torch.Tensor) -> object:
        return self.session.run(None, {name: x.numpy() for name, x in zip(self.names, operands, strict=True)})

    def error(self, got: torch.Tensor, *operands: torch.Tensor) -> float:
        want = copy.deepcopy(self.module).double()(*(x.double() if x.is_floating_point() else x for x in operands))
        return float((got - want).norm() / want.norm())


def row(name: str, device: str, model: Exported) -> Workload:
    peers: dict[str, dict[str, Callable[..., object]]] = {
        "cuda": {"torch.compile": lambda *operands: model.compiled(*operands)},
        "webgpu": {},
        "cpu": {"ONNX Runtime": model.by_onnx_runtime},
    }
    mark = {"cuda": Mark(1.0), "webgpu": Mark(1.5, "x ONNX Runtime"), "cpu": Mark(0.7)}[device]
    tolerance = 1e-2 if device == "cuda" else 1e-4  # Of some fifty operators in a row.
    arguments = (name, device, mark, model.operands, model.ours, peers[device], model.error, tolerance)
    return Workload(*arguments, onnx=model.eager)


def tokens(shape: tuple[int, int], dtype: torch.dtype, place: str) -> list[torch.Tensor]:
    return [torch.ones(shape, dtype=dtype, device=place), torch.randint(1000, shape, device=place)]


def images(shape: tuple[int, ...], dtype: torch.dtype, place: str) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=dtype, device=place)]


def workloads(size: Size) -> Iterator[Workload]:
    minilm, resnet = (functools.partial(model, is_tiny=size(1000) < 100) for model in (MiniLm, ResNet))
    for device in ["cuda", "webgpu", "cpu"]:
        dtype = torch.float16 if device == "cuda" else torch.float32
        yield row("onnx-minilm", device, Exported(minilm, functools.partial(tokens, (size(32), size(128)), dtype)))
        shape = (size(32), 3, size(224), size(224))
        yield row("onnx-resnet18", device, Exported(resnet, functools.partial(images, shape, dtype)))

"""Texts as vectors."""

from collections.abc import Sequence
from os import PathLike

from ._core import Device, Tensor
from ._core._onnx import Embedder as Embedder


def embed(
    model: str | PathLike[str],
    texts: str | Sequence[str],
    *,
    device: Device | str | None = None,
    prompt_name: str | None = None,
) -> Tensor:
    """Loads a sentence-transformers model, from a folder or the hub, and gives a float32 vector for each text.

    To embed again without loading again, keep a `tegula.Embedder`.
    """
    return Embedder(model, device=device)(texts, prompt_name=prompt_name)

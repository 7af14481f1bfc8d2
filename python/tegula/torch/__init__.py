"""PyTorch's models on Tegula, and Tegula's functions in PyTorch. It and PyTorch are imported on first use."""

from ._backend import backend
from ._load import Model, load
from ._wrap import wrap

__all__ = ["Model", "backend", "load", "wrap"]

"""Tegula: tensors whose kernels are written once, and run on CUDA, Vulkan, WebGPU and the CPU."""

from importlib import import_module as _import_module
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING

from . import hub as hub
from . import lang as lang
from . import linalg as linalg
from . import llm as llm
from . import onnx as onnx
from . import optim as optim
from . import random as random
from ._arrays import asarray as asarray
from ._arrays import from_dlpack as from_dlpack
from ._checkpoint import load_checkpoint as load_checkpoint
from ._checkpoint import save_checkpoint as save_checkpoint
from ._control_flow import cond as cond
from ._control_flow import fori_loop as fori_loop
from ._control_flow import remat as remat
from ._control_flow import scan as scan
from ._control_flow import while_loop as while_loop
from ._core import *  # noqa: F403
from ._core import Dtype, _version
from ._embed import Embedder as Embedder
from ._embed import embed as embed
from ._error import Error as Error
from ._jit import Jitted as Jitted
from ._jit import eval as eval
from ._jit import explain as explain
from ._jit import jit as jit
from ._jit import profile as profile
from ._transforms import custom_vjp as custom_vjp
from ._transforms import grad as grad
from ._transforms import jvp as jvp
from ._transforms import stop_gradient as stop_gradient
from ._transforms import value_and_grad as value_and_grad
from ._transforms import vjp as vjp
from ._transforms import vmap as vmap
from ._tree import tree_map as tree_map
from ._web import export_web as export_web
from .lang._arguments import inout as inout
from .lang._arguments import out as out
from .lang._kernel import launch as launch

__version__ = _version

bool = Dtype.bool
int8 = Dtype.int8
int16 = Dtype.int16
int32 = Dtype.int32
int64 = Dtype.int64
uint8 = Dtype.uint8
uint16 = Dtype.uint16
uint32 = Dtype.uint32
uint64 = Dtype.uint64
float8_e4m3fn = Dtype.float8_e4m3fn
float8_e5m2 = Dtype.float8_e5m2
float16 = Dtype.float16
bfloat16 = Dtype.bfloat16
float32 = Dtype.float32
float64 = Dtype.float64

newaxis = None

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name):
        """Imports `tegula.torch`, and so PyTorch, only for those who use it."""
        if name == "torch":
            return _import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

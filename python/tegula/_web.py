"""Functions and models, as folders that a browser runs."""

import inspect
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _core, onnx
from ._core import ErrorCode, Tensor
from ._error import Error
from ._jit import _ARGUMENT_LEAVES, _RESULT_LEAVES
from ._numbers import Number
from ._tree import Structure, flatten, leaf_names, unflatten


class _NumberInput(_core._Alias):
    """A number among the arguments. Python would compute with it in 64 bits or more, where a browser has float32.

    One step on exact operands still gives Python's result, rounded. Others could lose every digit, and are refused.
    """

    def __init__(self, x: Tensor, is_exact: bool = True) -> None:
        super().__init__(x)
        self.is_exact = is_exact


_INEXACT_FOR_INTEGERS = {"mul", "truediv", "pow", "lshift"}  # Their results may be fractions, or pass 64 bits.
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_LOGIC = {"and", "or", "xor"}


def _is_float(x: Any) -> bool:
    return x.dtype is _core.Dtype.float32 if isinstance(x, Tensor) else isinstance(x, float | np.floating)


def _keeps_digits(name: str, operands: list[Any]) -> bool:
    inputs = [x for x in operands if isinstance(x, _NumberInput)]
    constants = [x for x in operands if not isinstance(x, _NumberInput)]
    if not all(x.is_exact for x in inputs):
        return False
    if name in ("mul", "truediv"):
        return True
    if not any(map(_is_float, operands)):
        return name not in _INEXACT_FOR_INTEGERS
    with np.errstate(over="ignore"):
        fits = all(float(np.float32(x)) == x for x in constants)
    return fits and all(map(_is_float, inputs))


def _define(name: str, method_name: str) -> None:
    of_tensors = getattr(Tensor, method_name)

    def method(*given: Any) -> Any:
        operands = [x.value if isinstance(x, Number) else x for x in given]
        if not all(isinstance(x, _NumberInput | numbers.Real | np.bool_) for x in operands):
            return of_tensors(*given)
        is_unary = len(operands) == 1
        if not is_unary and not _keeps_digits(name, operands):
            raise Error(
                ErrorCode.unsupported,
                f"export_web: '{name}' among number arguments could lose digits in a browser's float32; make the "
                "result an argument, or accept float32 by passing each number as a tensor, with asarray",
            )
        if name not in _LOGIC:  # A bool counts as an integer.
            operands = [_core.add(x, 0) if isinstance(x, Tensor) and not _is_float(x) else x for x in operands]
        result = of_tensors(*operands)
        is_rounded = _is_float(result) or name in _INEXACT_FOR_INTEGERS
        return _NumberInput(result, given[0].is_exact if is_unary else not is_rounded)

    setattr(_NumberInput, method_name, method)


for _operator in ("neg", "pos", "abs", "invert", *_COMPARISONS):
    _define(_operator, f"__{_operator}__")
for _operator in ("add", "sub", "floordiv", "mod", "rshift", *_INEXACT_FOR_INTEGERS, *_LOGIC):
    _define(_operator, f"__{_operator}__")
    _define(_operator, f"__r{_operator}__")


def _name(tree: Any, leaf_types: tuple[type, ...], root: str, role: str) -> tuple[dict[str, Any], Structure]:
    leaves: list[Any] = []
    structure = flatten(tree, leaf_types, leaves)
    named = {}
    for path, leaf in zip(leaf_names(structure, root, by_field=True), leaves, strict=True):
        if path in named:
            raise Error(ErrorCode.invalid_argument, f"export_web: two {role}s are named '{path}'")
        named[path] = leaf
    return named, structure


def export_web(folder: str | os.PathLike[str], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Writes `function(*args, **kwargs)` into `folder`, with a JavaScript module and a page that run it in a browser.

    `function` is an ONNX model, or any that `jit` takes or gave. Only the shapes and dtypes of the arguments count. An
    earlier export in the folder is replaced. If any other file is in the way, nothing is written.
    """
    if isinstance(function, onnx.Model):
        _core._onnx.export_web(folder, function._compiled, function._tensors(dict(*args, **kwargs)))
        return
    call = inspect.signature(function).bind(*args, **kwargs)
    inputs, structure = _name(call.arguments, _ARGUMENT_LEAVES, "", "input")

    def by_name(stand_ins: Mapping[str, Tensor]) -> dict[str, Tensor]:
        leaves = (
            stand_ins[name] if isinstance(x, Tensor) else _NumberInput(stand_ins[name]) for name, x in inputs.items()
        )
        call.arguments = unflatten(structure, leaves)
        result = function(*call.args, **call.kwargs)
        has_names = isinstance(result, dict) or hasattr(result, "_fields")
        return _name(result, _RESULT_LEAVES, "" if has_names else "output", "output")[0]

    _core._export_web(folder, by_name, inputs)

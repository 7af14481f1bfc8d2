"""Functions and models, as folders that a browser runs."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from . import _core, onnx
from ._core import ErrorCode, Tensor
from ._error import Error
from ._jit import _ARGUMENT_LEAVES, _RESULT_LEAVES
from ._tree import Structure, flatten, leaf_names, unflatten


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
        call.arguments = unflatten(structure, (stand_ins[name] for name in inputs))
        result = function(*call.args, **call.kwargs)
        has_names = isinstance(result, dict) or hasattr(result, "_fields")
        return _name(result, _RESULT_LEAVES, "" if has_names else "output", "output")[0]

    _core._export_web(folder, by_name, inputs)

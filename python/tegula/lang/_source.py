"""Finds the source of a function, and makes a function of its rewritten form."""

import __future__

import ast
import copy
import dis
import functools
import inspect
import linecache
import sys
import types
from typing import Any

from .._snapshot import is_library
from ._recording import not_rewritten
from ._rewrite import RUNTIME, Unsupported, rewrite

type Definition = ast.FunctionDef | ast.Lambda

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TELLING = ("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "RETURN_CONST")


def rewritten(function: types.FunctionType, runtime: types.ModuleType) -> types.FunctionType:
    """Or `function` itself, where that cannot be had. It then fails if it asks a tile for its truth or its value."""
    original = function.__code__
    if original.co_flags & _RESUMABLE or is_library(function.__globals__.get("__name__")):
        return function
    linecache.lazycache(original.co_filename, function.__globals__)
    code = _rewritten_code(original.co_filename, original)
    if code is None:
        not_rewritten.add(original)
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True)) | {
        RUNTIME: types.CellType(runtime)
    }
    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


@functools.lru_cache(maxsize=1024)
def _rewritten_code(file: str, code: types.CodeType) -> types.CodeType | None:
    for node in _definitions(_text_of(file)).get((code.co_name, code.co_firstlineno), []):
        # The file may have been edited since, and a line may hold several lambdas.
        asserts = [range(n.lineno, (n.end_lineno or 0) + 1) for n in ast.walk(node) if isinstance(n, ast.Assert)]
        try:
            if _fingerprint(_compile(copy.deepcopy(node), code), asserts) == _fingerprint(code, asserts):
                return _compile(rewrite(copy.deepcopy(node)), code)
        except (Unsupported, SyntaxError):
            continue
    return None


def _text_of(file: str) -> str:
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> dict[tuple[str, int], list[Definition]]:
    """By name and first line."""
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append(node)
    return found


def _compile(node: Definition, original: types.CodeType) -> types.CodeType:
    """The code of `node` alone, within a function that has the free variables of `original`."""
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns, node.type_params = f"{RUNTIME}_function", [], None, []
    module: Any = ast.parse(f"def outer({', '.join([RUNTIME, *original.co_freevars])}): pass")
    module.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    flags = original.co_flags & __future__.annotations.compiler_flag
    code: types.CodeType = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, True)
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _fingerprint(code: types.CodeType, ignored_lines: list[range]) -> set[object]:
    """Each name, constant and operator, at its place. Asserts are left out, since test runners rewrite them."""
    marks: set[object] = set()
    for instruction in dis.get_instructions(code):
        place, value = instruction.positions, instruction.argval
        if place is None or place.lineno is None or any(place.lineno in lines for lines in ignored_lines):
            continue
        if isinstance(value, types.CodeType):
            marks |= _fingerprint(value, ignored_lines)
        elif value is not None and instruction.opname.startswith(_TELLING):
            marks.add((place.lineno, place.col_offset, repr(value).rpartition("<locals>.")[2]))
    return marks

"""What a function under `jit` reads besides its arguments. When that changes, it must be traced again."""

import collections
import contextvars
import dis
import functools
import types
import weakref
import zlib
from collections.abc import Collection, Set
from typing import Any, NamedTuple

import numpy as np

from ._core import _Reading
from ._snapshot import Snapshot, imports_in, is_library, is_ours

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
# With these, code can read attributes that it does not name.
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
BOUND_METHODS = "_tegula_jit"  # The attribute in which an instance holds its `jit` methods.
_PRIVATE = ("__", BOUND_METHODS)
_BOOKKEEPING = (BOUND_METHODS, "__slotnames__", "__annotations__")  # Which appear by themselves.
_TALLIES = (int, float, list, dict, collections.Counter, collections.defaultdict)


class _Uses(NamedTuple):
    """The names that some code loads."""

    read: set[str]
    tallied: set[str]  # As in `calls += 1`, `calls["f"] += 1` or `shapes.append(...)`, which no result depends on.

    def matters(self, name: str, value: object) -> bool:
        return name in self.read or (name in self.tallied and type(value) not in _TALLIES)

    def pick(self, namespace: Any) -> set[str]:
        """The names that matter in `namespace`, which may be far larger."""
        tallied = {name for name in namespace.keys() & self.tallied if self.matters(name, namespace.get(name))}
        return tallied.union(namespace.keys() & self.read)

    def include(self, other: "_Uses") -> None:
        self.read.update(other.read)
        self.tallied.update(other.tallied)


class _Loads(NamedTuple):
    globals: _Uses
    cells: _Uses
    attributes: _Uses
    keys: dict[str, set[str | None]]  # By global or cell: the strings that it is subscripted with. None for other uses.
    bools: set[bool]  # Those that stand beside an `is`.


def _is_tally(first: dis.Instruction, second: dis.Instruction) -> bool:
    """Of the two instructions after a load."""
    if first.opname in _CONSTANT_LOADS:
        return second.argrepr == "+=" or second.opname == "COPY"
    return first.opname == "LOAD_ATTR" and first.argval == "append"


def _constant_attribute(steps: list[dis.Instruction]) -> str | None:
    """The name in `getattr(a.b, "name")`, from the instructions after the load of `getattr`."""
    rest = (step for step in steps if step.opname not in ("LOAD_ATTR", "PUSH_NULL"))
    subject, name, after = (next(rest, None) for _ in range(3))
    if subject is None or name is None or after is None or not isinstance(name.argval, str):
        return None
    is_plain = isinstance(subject.argval, str) and name.opname == "LOAD_CONST"
    return name.argval if is_plain and after.opname in {"CALL", *_CONSTANT_LOADS} else None


def _constant_key(first: dis.Instruction, second: dis.Instruction) -> str | None:
    """The key in `a["key"]`, from the instructions after the load of `a`."""
    subscripts = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    return first.argval if subscripts and first.opname == "LOAD_CONST" and isinstance(first.argval, str) else None


@functools.lru_cache(maxsize=4096)
def _loads_in(code: types.CodeType) -> _Loads:
    loads = _Loads(_Uses(set(), set()), _Uses(set(), set()), _Uses(set(), set()), collections.defaultdict(set), set())
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # Code ends in a return, so every load is followed by something.
    for i, (step, first, second) in enumerate(zip(steps, steps[1:], steps[2:] + steps[-1:], strict=False)):
        if step.opname in _GLOBAL_LOADS and step.argval == "getattr" and (name := _constant_attribute(steps[i + 1 :])):
            loads.attributes.read.add(name)
            continue
        for opnames, uses in zip((_GLOBAL_LOADS, _CELL_LOADS, _ATTRIBUTE_LOADS), loads[:3], strict=True):
            if step.opname in opnames:
                (uses.tallied if _is_tally(first, second) else uses.read).add(step.argval)
        if step.opname in _GLOBAL_LOADS | _CELL_LOADS:
            loads.keys[step.argval].add(_constant_key(first, second))
        elif step.opname == "MATCH_CLASS":
            loads.attributes.read.add("__dict__")
        elif step.opname == "LOAD_CONST" and isinstance(step.argval, bool) and first.opname == "IS_OP":
            loads.bools.add(step.argval)
    for inner in (_loads_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)):
        for uses, theirs in zip(loads[:3], inner[:3], strict=True):
            uses.include(theirs)
        for variable, keys in inner.keys.items():
            loads.keys[variable] |= keys
        loads.bools.update(inner.bools)
    return loads


def _size(namespace: Any) -> tuple[int]:
    return (len(namespace) - len(namespace.keys() & _BOOKKEEPING),)


def _checksum(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _version(tensor: Any) -> tuple[Any, ...]:
    """Of a tensor of PyTorch's, which counts the writes to it."""
    return tensor._version, tensor.data_ptr()


class Captures(Snapshot):
    """Narrower than a kernel's snapshot, so that a training loop may count its steps beside the model's weights."""

    def __init__(self, *roots: tuple[str, object]) -> None:
        self._attributes = _Uses(set(), set())
        self._modules: set[int] = set()
        self.compares_bools = False  # As in `flag is True`, which only a real bool can be.
        super().__init__(roots)

    def _names_wanted(self, namespace: Any) -> Set[str]:
        reflects = id(namespace) not in self._modules and not _REFLECTION.isdisjoint(self._attributes.read)
        uses = self._attributes
        wanted = uses.pick(namespace)
        if reflects:
            wanted.update(name for name in namespace.keys() - uses.tallied if not name.startswith(_PRIVATE))
        return wanted

    def _watch_absent(self, path: str, namespace: Any, absent: Collection[str]) -> None:
        if isinstance(namespace, types.MappingProxyType):
            self._watch_size(path, namespace)

    def _watch_size(self, path: str, namespace: Any) -> None:
        """A new attribute may hide one of a class."""
        self._watch(path, _size, namespace, _Reading.size, _BOOKKEEPING)

    def _watch_variable(self, name: str, subject: Any, value: object, keys: Set[str | None]) -> None:
        """`subject` is a cell, or a module's globals."""
        first = len(self._pending)
        if isinstance(subject, types.CellType):
            self._watch_cell(name, subject)
        else:
            self._watch_entry(name, subject, name)
        if type(value) is dict and keys and None not in keys and len(self._pending) > first:
            self._pending.pop()
            for key in filter(None, keys):
                self._watch_entry(f"{name}[{key!r}]", value, key)

    def _watch_opaque(self, path: str, value: object) -> None:
        if isinstance(value, weakref.ref):
            self._pending.append((path, value()))
        elif isinstance(value, contextvars.ContextVar):
            self._watch(path, lambda variable: (variable.get(None),), value)
        else:
            super()._watch_opaque(path, value)

    def _visit_module(self, path: str, module: types.ModuleType) -> None:
        self._modules.add(id(vars(module)))
        super()._visit_module(path, module)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        module = function.__globals__.get("__name__")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        is_third_party = self._is_third_party(function)
        # A method is followed for what it reads of its instance.
        if is_library(module) or (is_third_party and "." not in function.__qualname__):
            self._pending.append((path, getattr(function, "__wrapped__", None)))
            # A transform may hold several functions.
            self._pending.extend((path, held) for _, cell in cells if is_ours(module) for held in self._held(cell))
            return
        loads = _loads_in(function.__code__)
        self._attributes.include(loads.attributes)
        self._attributes.read.update(_REFLECTION & loads.globals.read)
        self._pending.extend((path, default) for default in function.__defaults__ or ())
        self._pending.extend((path, default) for default in (function.__kwdefaults__ or {}).values())
        self._namespaces.append((path, vars(function), set()))
        self.compares_bools |= bool(loads.bools)
        if not is_third_party:
            self._visit_globals(function, loads)
        for name, cell in cells:
            if loads.cells.matters(name, value := next(iter(self._held(cell)), None)):
                self._watch_variable(name, cell, value, loads.keys[name])

    def _visit_globals(self, function: types.FunctionType, loads: _Loads) -> None:
        scope = function.__globals__
        named = loads.globals.pick(scope)
        for name in sorted(named):
            self._watch_variable(name, scope, scope.get(name), loads.keys[name])
        for name in scope.keys() - named if "globals" in loads.globals.read else ():
            if not name.startswith("__"):
                self._watch_entry(name, scope, name)
        for name in imports_in(function.__code__):
            self._visit_import(name, scope.get("__package__"))

    def _visit_array(self, path: str, array: Any) -> None:
        if isinstance(array, np.ndarray):
            if array.dtype.hasobject:
                self._watch(path, lambda objects: tuple(objects.flat), array)
            elif array.flags.writeable or isinstance(array.base, np.ndarray):
                self._watch(path, _checksum, array)
        elif hasattr(array, "is_inference") and not array.is_inference():
            self._watch(path, _version, array)

    def _visit_attributes(self, path: str, value: object, attributes: dict[str, Any]) -> None:
        # A library's container, or one of its modules, keeps its parts under names that we have not seen.
        if any(
            is_library(kind.__module__) and not {"__getattr__", "__getitem__"}.isdisjoint(vars(kind))
            for kind in type(value).__mro__
        ):
            return super()._visit_attributes(path, value, attributes)
        self._namespaces.append((path, attributes, set()))
        return self._watch_size(path, attributes)

"""The Python state that a function can reach, so that a change to it can be noticed.

That keeps a cached recording from going stale, and stops a loop or a branch, which is recorded once however often it
runs, from changing anything but its variables.
"""

import dis
import enum
import functools
import gc
import importlib.util
import io
import operator
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Set
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np

from . import _core
from ._core import _Reading

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, np.number, np.bool_, enum.Enum)
_PLAIN_ATOMS = {type(None), bool, int, float, str, bytes}  # Of which a container may hold millions.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "torch", "tegula"}
_INSTALLED = {"site-packages", "dist-packages"}
_LARGEST_ARRAY_BYTES = 1 << 16
# What reads files, clocks and the system, or finds a global by a name that it computes.
_UNSEEN_NAMES = {"open", "input", "read_text", "read_bytes", "loadtxt", "genfromtxt", "fromfile", "globals", "eval"}
_UNSEEN_MODULES = {"time", "datetime", "posix", "nt", "io", "_io", "glob", "genericpath", "subprocess", "secrets"}
_LOADERS = {"numpy", "torch.serialization"}
_ANY_ATTRIBUTE = {"getattr", "vars", "attrgetter", "__dict__"}

type _Reader = Callable[[Any], tuple[Any, ...]]
type _Watch = tuple[str, _Reader, object, tuple[Any, ...]]


def is_library(module: object) -> bool:
    """Whether a module's code has no use for tiles, or knows them already."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "tegula"


def _is_installed(file: object) -> bool:
    return isinstance(file, str) and not _INSTALLED.isdisjoint(PurePath(file).parts)


def _module_of(value: object) -> object:
    """Runs none of the value's own code, as `isinstance` might."""
    if issubclass(type(value), types.ModuleType):
        return vars(value).get("__name__")
    return (value if issubclass(type(value), type | types.FunctionType) else type(value)).__module__


def _users_modules() -> Iterator[types.ModuleType]:
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and not (is_library(name) or _is_installed(vars(module).get("__file__"))):
            yield module


def _own_attributes(value: object) -> Any:
    """Its `__dict__`, or None. A `__getattr__` is not asked, since it may do or raise anything."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def _reads_outside(value: object) -> bool:
    if not isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return False
    return value.__module__ in _UNSEEN_MODULES or (value.__name__ == "load" and value.__module__ in _LOADERS)


def identity(value: object) -> Hashable:
    """Equal for two values only if a kernel cannot tell them apart, which 1 and 1.0, or 0.0 and -0.0, are not."""
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    return (type(value), value) if isinstance(value, _ATOMS) and not isinstance(value, enum.Enum) else id(value)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """The globals and attributes that `code` may look up."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    texts = (text for text in code.co_names + code.co_consts if isinstance(text, str))
    return frozenset(filter(str.isidentifier, texts)).union(*inner)


@functools.lru_cache(maxsize=4096)
def imports_in(code: types.CodeType) -> frozenset[str]:
    """The modules that `code` imports by itself. A relative one starts with dots."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # The number of dots is loaded two steps before.
    own = ("." * steps[i - 2].argval + step.argval for i, step in enumerate(steps) if step.opname == "IMPORT_NAME")
    inner = (imports_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(own).union(*inner)


def _items(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(dict.items(mapping)))


def _generator_state(generator: "types.GeneratorType[Any, Any, Any]") -> tuple[Any, ...]:
    frame = generator.gi_frame
    # Its own loops keep their iterators on its stack.
    iterators = (part for part in gc.get_referents(generator) if isinstance(part, Iterator))
    return () if frame is None else (frame.f_lasti, *frame.f_locals.values(), *iterators)


def _slot_names(kind: type) -> list[str]:
    members = chain.from_iterable(vars(base).values() for base in kind.__mro__)
    return [member.__name__ for member in members if isinstance(member, types.MemberDescriptorType)]


def _pickled(value: object) -> tuple[Any, ...]:
    """Its bytes, and the tiles and the code within it, which have none."""
    parts: list[object] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if not (is_ours(type(part).__module__) or isinstance(part, types.FunctionType | types.GeneratorType)):
                return None
            parts.append(part)
            return len(parts)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue(), *parts


# The parts of what can change, and of what cannot.
_READERS: list[tuple[Any, _Reader]] = [
    (dict, _items),
    (list | set | deque, tuple),
    (random.Random, random.Random.getstate),
    (types.GeneratorType, _generator_state),
]
_CONTAINERS: dict[type, _Reading] = {dict: _Reading.items, list: _Reading.elements}
_PARTS: list[tuple[Any, Callable[[Any], Iterable[Any]]]] = [
    (tuple | frozenset, iter),
    (types.MethodType, lambda method: [method.__func__, method.__self__]),
    (
        types.BuiltinMethodType,
        lambda method: [] if isinstance(method.__self__, types.ModuleType) else [method.__self__],
    ),
    (functools.partial, lambda partial: [partial.func, partial.args, partial.keywords]),
    (property, lambda attribute: [attribute.fget]),
    (types.UnionType, lambda union: union.__args__),
    (types.CodeType | types.MemberDescriptorType | types.GetSetDescriptorType | np.ufunc, lambda _: []),
]


class Snapshot:
    """It follows closures, defaults, containers, instances, and the globals and attributes that reached code names."""

    def __init__(
        self, roots: Iterable[tuple[str, object]], variables: Collection[types.CellType] = (), *, whole: bool = False
    ) -> None:
        """`variables` may be rebound, though what they hold now must not change.

        The globals of installed packages may reach half the process, so only a `whole` snapshot follows them. That is
        of use only if it is complete, and ends as soon as it is not.
        """
        self._is_whole = whole
        self._third_party: dict[int, bool] = {}  # By the id of a module's globals.
        self.is_complete = True  # Otherwise it has met something whose changes it cannot see.
        self._variables = {id(cell) for cell in variables}
        self._watched: list[_Watch] = []
        # Most are of a few kinds, which the binding can find unchanged at little cost.
        self._common: list[_Watch] = []
        self._shortcuts: list[tuple[_Reading, object, object, tuple[Any, ...]]] = []
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()
        self._pending = deque(roots)
        self._namespaces: list[tuple[str, Any, set[str]]] = []  # Each with the names that are watched in it.
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
                if whole and not self.is_complete:
                    return
            for path, namespace, known in self._namespaces:
                for name in self._names_wanted(namespace) - known:
                    known.add(name)
                    self._watch_entry(f"{path}.{name}", namespace, name)
        for path, namespace, known in self._namespaces:
            # A module gains names as its parts are imported.
            if isinstance(namespace, types.MappingProxyType):
                self._watch_absent(path, namespace, self._names - known)

    def reaches(self, value: object) -> bool:
        return id(value) in self._seen

    def changed(self) -> str | None:
        """The path to something that is no longer as it was."""
        suspects = self._watched if _core._all_identical(self._shortcuts) else self._common + self._watched
        for path, read, subject, before in suspects:
            now = read(subject)
            if len(now) != len(before) or not (
                all(map(operator.is_, now, before)) or identity(now) == identity(before)
            ):
                return path
        return None

    @staticmethod
    def _held(cell: types.CellType) -> tuple[Any, ...]:
        try:
            return (cell.cell_contents,)
        except ValueError:
            return ()

    def _is_third_party(self, function: types.FunctionType) -> bool:
        """Whether it is of an installed module that does not use Tegula."""
        scope = function.__globals__
        if id(scope) not in self._third_party:
            self._third_party[id(scope)] = (
                not is_library(scope.get("__name__"))
                and _is_installed(function.__code__.co_filename)
                and not any(is_ours(_module_of(value)) for value in list(scope.values()))
            )
        return self._third_party[id(scope)]

    def _names_wanted(self, namespace: Any) -> Set[str]:
        reflects = not self._names.isdisjoint(_ANY_ATTRIBUTE) and not is_library(namespace.get("__name__"))
        named: set[str] = namespace.keys() & self._names
        return named | {name for name in namespace if name[:2] != "__"} if reflects else named

    def _watch(
        self, path: str, read: _Reader, subject: object, shortcut: _Reading | None = None, key: object = None
    ) -> None:
        """With `shortcut` and `key`, the binding reads the same as `read` does."""
        parts = read(subject)
        (self._watched if shortcut is None else self._common).append((path, read, subject, parts))
        if shortcut is not None:
            self._shortcuts.append((shortcut, subject, key, parts))
        self._pending.extend((path, part) for part in parts if type(part) not in _PLAIN_ATOMS)

    def _watch_entry(self, path: str, namespace: Any, name: str) -> None:
        self._watch(path, lambda names: (names.get(name),), namespace, _Reading.entry, name)

    def _watch_attribute(self, path: str, subject: object, name: str) -> None:
        shortcut = _Reading.attribute if hasattr(subject, name) else None
        self._watch(path, lambda subject: (getattr(subject, name, None),), subject, shortcut, name)

    def _watch_cell(self, name: str, cell: types.CellType) -> None:
        self._watch(name, self._held, cell, _Reading.attribute if self._held(cell) else None, "cell_contents")

    def _watch_absent(self, path: str, namespace: Any, absent: Collection[str]) -> None:
        self._watch(path, lambda names: (names.keys().isdisjoint(absent),), namespace, _Reading.lacks, tuple(absent))

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, enum.Enum):
            self._pending.append((path, value.value))
            value = type(value)  # For its methods.
        if isinstance(value, _ATOMS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        self.is_complete &= not _reads_outside(value)
        if value is sys.modules:
            self.is_complete = False
            self._pending.extend((module.__name__, module) for module in _users_modules())
        elif isinstance(value, types.FunctionType):
            self._visit_function(path, value)
        elif isinstance(value, types.ModuleType):
            self._visit_module(path, value)
        elif isinstance(value, type):
            self._visit_class(path, value)
        elif parts := next((parts for kinds, parts in _PARTS if isinstance(value, kinds)), None):
            self._pending.extend((path, part) for part in parts(value))
            self._visit_subclassed(path, value)
        elif read := next((read for kinds, read in _READERS if isinstance(value, kinds)), None):
            self._watch(path, read, value, _CONTAINERS.get(type(value)))
            self._visit_subclassed(path, value)
        else:
            self._visit_instance(path, value)

    def _visit_module(self, path: str, module: types.ModuleType) -> None:
        if not is_ours(module.__name__):
            self._namespaces.append((path, vars(module), set()))

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        if is_library(function.__globals__.get("__name__")):
            self._pending.append((path, getattr(function, "__wrapped__", None)))
            return
        for part in ("__code__", "__defaults__", "__kwdefaults__", "__dict__"):
            self._watch_attribute(path, function, part)
        names = _names_in(function.__code__)
        self._names |= names
        self.is_complete &= names.isdisjoint(_UNSEEN_NAMES)
        if self._is_whole or not self._is_third_party(function):
            present = function.__globals__.keys() & names
            for name in present:
                self._watch_entry(name, function.__globals__, name)
            self._watch_absent("globals()", function.__globals__, names - present)
            for name in imports_in(function.__code__):
                self._visit_import(name, function.__globals__.get("__package__"))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) in self._variables:
                self._pending.extend((name, held) for held in self._held(cell))
            else:
                self._watch_cell(name, cell)

    def _visit_import(self, name: str, package: str | None) -> None:
        name = importlib.util.resolve_name(name, package) if package else name
        for module in {name, name.partition(".")[0]}:
            self.is_complete &= module in sys.modules
            self._pending.append((module, sys.modules.get(module)))

    def _visit_subclassed(self, path: str, value: object) -> None:
        """What a user's subclass adds to a built-in type."""
        if not is_library(type(value).__module__):
            self._pending.extend([(path, _own_attributes(value)), (path, type(value))])

    def _visit_class(self, path: str, kind: type) -> None:
        if is_library(kind.__module__):
            return
        self._namespaces.append((path, vars(kind), set()))
        self._pending.extend((path, base) for base in kind.__bases__)
        # Python calls these without naming them.
        special = (member for name, member in vars(kind).items() if name.startswith("__") and callable(member))
        self._pending.extend((path, member) for member in special)

    def _visit_instance(self, path: str, value: Any) -> None:
        kind = type(value)
        attributes = _own_attributes(value)
        wraps = isinstance(value, staticmethod | classmethod) or "__wrapped__" in (attributes or ())
        if is_ours(kind.__module__) or (wraps and is_library(kind.__module__)):
            self._pending.append((path, getattr(value, "__wrapped__", None)))
        elif hasattr(kind, "__dlpack__"):
            self._visit_array(path, value)
        elif attributes is not None or hasattr(kind, "__slots__"):
            self._pending.append((path, kind))
            if attributes is not None:
                self._visit_attributes(path, value, attributes)
            for name in _slot_names(kind):
                self._watch_attribute(path, value, name)
        else:
            self._watch_opaque(path, value)

    def _visit_array(self, path: str, array: Any) -> None:
        if type(array) is np.ndarray and array.nbytes <= _LARGEST_ARRAY_BYTES:
            self._watch_opaque(path, array)
        else:
            self.is_complete = False

    def _visit_attributes(self, path: str, value: object, attributes: dict[str, Any]) -> None:
        self._pending.append((path, attributes))

    def _watch_opaque(self, path: str, value: object) -> None:
        try:
            self._watch(path, _pickled, value)
        except Exception:  # Whatever the object's own code raises.
            self.is_complete = False

"""What a variable holds where two paths of the kernel meet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._core import Dtype, _lang
from .._error import Error
from .._snapshot import identity
from ._aliases import link
from ._recording import Lost, pin
from ._tile import NUMBERS, Provisional, Tile, TileLike, handle, not_using, record

UNBOUND = object()
# On a path that will never read the variable.
ANYTHING = object()
PARTLY_BOUND = Lost("is bound on only some of the paths that lead here")


@dataclass(frozen=True)
class Slot:
    """A value of the device, with what each path gives for it."""

    dtype: Dtype
    shape: tuple[int, ...]
    is_provisional: bool
    sources: tuple[Any, Any] = field(compare=False)

    def source(self, path: int) -> _lang.Value:
        value = self.sources[path]
        pin()
        with not_using(value):
            return _lang.convert(False if value is ANYTHING else handle(value), self.dtype, self.shape)

    def argument(self) -> Tile:
        if self.is_provisional:
            return Provisional(self.dtype, self.sources[0])
        return record(_lang.argument, self.dtype, self.shape, None)


@dataclass(frozen=True, eq=False)
class Kept:
    """The same on both paths."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kept) and identity(self.value) == identity(other.value)


@dataclass(frozen=True)
class Container:
    kind: type[Any]
    keys: tuple[Any, ...]
    parts: tuple["Plan", ...]
    sources: list[Any] = field(compare=False)


type Plan = Slot | Kept | Container | Lost


def _keys(value: Any) -> tuple[Any, ...] | None:
    """Of a container that can be built again from its parts."""
    if type(value) is dict:
        return tuple(value)
    rebuildable = type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make"))
    return tuple(range(len(value))) if rebuildable else None


def _container(sources: list[Any], keys: tuple[Any, ...], parts: list[Plan]) -> Plan:
    container = Container(type(sources[0]), keys, tuple(parts), sources)
    return next((part for part in parts if isinstance(part, Lost)), container)


def _slot(a: Any, b: Any, is_provisional: bool = False) -> Plan:
    given: list[TileLike] = [x for x in (a, b) if x is not ANYTHING]
    shapes = {x.shape for x in given if isinstance(x, Tile)} - {()}
    # Either may be of a region that has ended, so `handle` would refuse it.
    values: list[Any] = [x._value if isinstance(x, Tile) else handle(x) for x in given]
    pin()
    try:
        dtype = _lang.common_dtype(values[0], values[-1])
    except Error:
        return _conflict(a, b)
    return Slot(dtype, next(iter(shapes), ()), is_provisional, (a, b)) if len(shapes) <= 1 else _conflict(a, b)


def _conflict(a: object, b: object) -> Lost:
    if a is UNBOUND or b is UNBOUND:
        return PARTLY_BOUND
    return Lost(f"is {a!r} on one path that leads here and {b!r} on another, and no tile can hold both")


def merge(a: Any, b: Any) -> Plan:
    if isinstance(b, Provisional) and b.initial is not None and b.initial is a and not b._region.is_open:
        b = a  # The loop has left the number alone, unless its next recording shows otherwise.
    if isinstance(a, Lost) or isinstance(b, Lost):
        return a if isinstance(a, Lost) else b
    if identity(a) == identity(b):
        return Kept(a)
    given = [x for x in (a, b) if x is not ANYTHING]
    keys = _keys(given[0])
    if keys is not None and type(given[0]) is type(given[-1]) and keys == _keys(given[-1]):
        return _container(given, keys, [merge(*(x if x is ANYTHING else x[key] for x in (a, b))) for key in keys])
    if len(given) == 1:
        return _slot(a, b) if isinstance(given[0], Tile) and not given[0]._region.is_open else Kept(given[0])
    return _slot(a, b) if all(isinstance(x, (Tile, *NUMBERS)) for x in given) else _conflict(a, b)


def presume(value: Any) -> Plan:
    """The plan for a variable that a loop assigns to, before its step has been seen."""
    if isinstance(value, (Tile, *NUMBERS)):
        return _slot(value, value, is_provisional=not isinstance(value, Tile) or isinstance(value, Provisional))
    if (keys := _keys(value)) is not None:
        return _container([value], keys, [presume(value[key]) for key in keys])
    return value if isinstance(value, Lost) else Kept(value)


def slots_of(plans: list[Plan]) -> list[Slot]:
    found = []
    for plan in plans:
        if isinstance(plan, Slot):
            found.append(plan)
        elif isinstance(plan, Container):
            found += slots_of(list(plan.parts))
    return found


def _standing_for(tile: Tile, sources: tuple[Any, Any]) -> Tile:
    copies = [x._copy for x in sources if isinstance(x, Tile) and x._copy is not None]
    tile._copy = next(iter(copies), None)
    for other in copies[1:]:
        # A tile follows only one, so no use of the other would be seen.
        other.is_used |= other is not tile._copy
    return tile


def build(plan: Plan, tiles: Iterator[Tile]) -> Any:
    """The value that `plan` describes, with the next of `tiles` for each slot."""
    match plan:
        case Slot():
            return _standing_for(next(tiles), plan.sources)
        case Kept():
            return plan.value
        case Container():
            parts = [build(part, tiles) for part in plan.parts]
            if issubclass(plan.kind, tuple):
                return getattr(plan.kind, "_make", plan.kind)(parts)
            merged = dict(zip(plan.keys, parts, strict=True)) if plan.kind is dict else parts
            link(merged, plan.sources)
            return merged
    return plan

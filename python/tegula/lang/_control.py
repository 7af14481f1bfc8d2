"""Branches and loops on the device, which carry Python's variables."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

from .._core import Dtype, _lang
from .._snapshot import Snapshot
from ._aliases import refuse_changes
from ._merge import UNBOUND, Plan, Slot, build, merge, presume, slots_of
from ._recording import Lost, Region, current, pin, refuse
from ._tile import Tile, TileLike, handle, handles, record

_MOST_RECORDINGS = 16
_LOCAL = Lost("is bound only within a loop, which may take no step; bind it before the loop")


class Variables:
    """Those that a statement assigns to, and the user's code that it runs."""

    def __init__(self, cells: dict[str, CellType], code: Sequence[object]) -> None:
        self.cells = cells
        self.code = code

    def including(self, name: str, cell: CellType) -> "Variables":
        return Variables({**self.cells, name: cell}, self.code)

    def read(self) -> list[Any]:
        return [self._read(cell) for cell in self.cells.values()]

    def write(self, values: Sequence[Any]) -> None:
        recording = current()
        for (name, cell), value in zip(self.cells.items(), values, strict=True):
            cell.cell_contents = value
            recording.lost.pop(id(cell), None)
            if value is UNBOUND or isinstance(value, Lost):
                del cell.cell_contents
            if isinstance(value, Lost):
                recording.lost[id(cell)] = cell, value
                recording.reasons[name] = value.reason

    def run[Result](self, work: Callable[[], Result]) -> Result:
        """Runs `work`, which may change nothing else."""
        guarded = current().guarded
        guarded.append(Snapshot((("the loop's item", code) for code in self.code), self.cells.values()))
        result = work()
        audit()
        guarded.pop()
        return result

    @staticmethod
    def _read(cell: CellType) -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return current().lost.get(id(cell), (cell, UNBOUND))[1]


def audit() -> None:
    guarded = current().guarded
    if guarded and (path := guarded[-1].changed()) is not None:
        refuse(
            f"'{path}' is changed under a for, while or if that runs on the device. Python runs this line while the "
            "kernel is recorded, not when the device reaches it; bind a local variable instead"
        )
    refuse_changes()


def _append(statement: str, operands: list[_lang.Value], *regions: Region) -> list[Tile]:
    pin()
    return [Tile(value) for value in _lang.append(statement, operands, [region.handle for region in regions])]


def branch(condition: Tile, variables: Variables, *paths: Callable[[], Sequence[Any]]) -> None:
    """Records two paths, each of which gives the values that it leaves for the variables."""
    before = variables.read()
    regions = [Region(), Region()]
    after = []
    for region, path in zip(regions, paths, strict=True):
        variables.write(before)
        with region:
            after.append(variables.run(path))
    plans = [merge(a, b) for a, b in zip(*after, strict=True)]
    for number, region in enumerate(regions):
        with region:
            region.handle.connect([], [slot.source(number) for slot in slots_of(plans)])
    results = iter(_append("if", [handle(condition)], *regions))
    variables.write([build(plan, results) for plan in plans])


@dataclass(frozen=True)
class Step:
    """The recorded body of a loop."""

    variables: Variables
    region: Region
    counter: Tile
    arguments: list[Tile]
    plans: list[Plan]
    outcome: Any  # What the body gave.

    def append_for(self, start: Tile, stop: Tile, step: Tile) -> None:
        slots = slots_of(self.plans)
        with self.region:
            arguments = [tile._value for tile in (self.counter, *self.arguments)]
            self.region.handle.connect(arguments, [slot.source(1) for slot in slots])
        operands = [*handles([start, stop, step]), *(slot.source(0) for slot in slots)]
        self._finish(_append("for", operands, self.region))

    def append_while(self, first: Sequence[TileLike], following: Callable[[], Sequence[TileLike]]) -> Tile:
        """The loop also carries its condition, the counter, and an integer, whose last value this gives."""
        dtypes = [Dtype.bool, self.counter.dtype, Dtype.int32]
        with self.region:
            slots = [Slot(dtype, (), False, (a, b)) for dtype, a, b in zip(dtypes, first, following(), strict=True)]
            arguments = [slots[0].argument(), self.counter, slots[2].argument(), *self.arguments]
            slots += slots_of(self.plans)
            self.region.handle.connect([tile._value for tile in arguments], [slot.source(1) for slot in slots])
        test = Region()
        with test:
            carried = handles([slot.argument() for slot in slots])
            test.handle.connect(carried, [carried[0], *carried])
        results = _append("while", [slot.source(0) for slot in slots], test, self.region)
        self._finish(results[len(dtypes) :])
        return results[2]

    def _finish(self, results: list[Tile]) -> None:
        rest = iter(results)
        self.variables.write([build(plan, rest) for plan in self.plans])


def record_step(variables: Variables, counter_dtype: Dtype, body: Callable[[Tile], Any]) -> Step:
    """Records the body until the variables leave it with the types that they enter it with."""
    before = variables.read()
    plans = [presume(value) for value in before]
    fresh = [name for name, value in zip(variables.cells, before, strict=True) if value is UNBOUND]
    current().reasons.update(dict.fromkeys(fresh, _LOCAL.reason))
    for _ in range(_MOST_RECORDINGS):
        region = Region()
        with region:
            counter = record(_lang.argument, counter_dtype, [], None)
            arguments = [slot.argument() for slot in slots_of(plans)]
            entering = iter(arguments)
            variables.write([build(plan, entering) for plan in plans])
            outcome = variables.run(functools.partial(body, counter))
            after = variables.read()
        tried = plans
        plans = [
            plan if a is UNBOUND or isinstance(plan, Lost) else merge(a, b)
            for plan, a, b in zip(tried, before, after, strict=True)
        ]
        if plans == tried:
            plans = [
                _LOCAL if a is UNBOUND and b is not UNBOUND else plan
                for plan, a, b in zip(plans, before, after, strict=True)
            ]
            return Step(variables, region, counter, arguments, plans, outcome)
    refuse("the variables of this loop keep changing their types; give them tiles of those types before it")

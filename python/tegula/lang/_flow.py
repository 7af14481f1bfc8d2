"""Python's statements, with `break`, `continue` and `return`, on plain values and on tiles."""

import enum
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .._core import Dtype, _lang
from ._control import Step, Variables, branch, record_step
from ._merge import ANYTHING, PARTLY_BOUND, UNBOUND
from ._recording import Lost, current, pin, refuse
from ._tile import Tile, TileLike, elementwise, handles

type Block = Callable[[], None]

_MOST_UNROLLED_STEPS = 4096
_SPENT = Lost("is an iterator whose loop the device may have left early; make it a list")


class Range:
    """`range`, as a loop on the device."""

    __module__ = "tegula.lang"

    def __init__(self, start: TileLike, stop: TileLike | None = None, step: TileLike = 1, /) -> None:
        self._bounds: tuple[Any, Any, Any] = (0, start, step) if stop is None else (start, stop, step)
        if not isinstance(step, Tile) and step == 0:
            refuse("range: the step must not be 0")

    def __iter__(self) -> Iterator[Tile]:
        self._refuse()

    def __bool__(self) -> NoReturn:
        self._refuse()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Range | range):
            self._refuse()
        return False

    __hash__ = object.__hash__

    def __reversed__(self) -> "Range":
        start, stop, stride = self._counted()
        step = stride if isinstance(self._bounds[2], Tile) else self._bounds[2]
        sign = elementwise("where", step < 0, -1, 1) if isinstance(step, Tile) else -1 if step < 0 else 1
        return Range(start + (stop - start - sign) // step * step, start - sign, -step)

    def ascending(self) -> tuple[list[Tile], Callable[[Tile], Tile]]:
        """The bounds of a loop that counts up, and what its counter stands for."""
        bounds = self._counted()
        step = self._bounds[2]
        if not isinstance(step, Tile) and step > 0:
            return bounds, operator.pos
        sign = elementwise("where", bounds[2] < 0, -1, 1)
        return [bound * sign for bound in bounds], lambda counter: counter * sign

    def _counted(self) -> list[Tile]:
        """The bounds in the counter's dtype, which has a sign."""
        pin()
        return [Tile(bound) for bound in _lang.loop_bounds(*handles(self._bounds))]

    def _refuse(self) -> NoReturn:
        refuse("this range runs on the device, so only a for statement can take it")


def truth(value: object) -> Tile | bool:
    if not isinstance(value, Tile):
        return bool(value)
    if any(extent > 1 for extent in value.shape):
        refuse(
            f"a condition must be a scalar, not {value!r}; select its elements with where, and join masks with & and |"
        )
    return value.reshape(()).astype(Dtype.bool)


class Jump(enum.IntEnum):
    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


def _nothing() -> None:
    pass


def _cells_of(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


class Flow:
    """The statements of one call of a function.

    A `break`, `continue` or `return` only notes itself here. What follows it is given to `rest`, which skips it.
    """

    def __init__(self) -> None:
        self._possible = {Jump.NONE}  # The jumps that may be under way.
        self._jump = types.CellType(0)  # Which one is: a tile, if several are possible.
        self._result = types.CellType(ANYTHING)
        # For the function and each open loop: the variables that were still unbound when a jump was made.
        self._skipped: list[dict[Jump, dict[str, types.CellType]]] = [{}]

    def jump(self, name: str, result: object = ANYTHING) -> None:
        self._narrow({Jump[name]})
        if result is not ANYTHING:
            self._result.cell_contents = result

    def result(self) -> Any:
        (value,) = Variables({"the result": self._result}, []).read()
        if isinstance(value, Lost):
            refuse(f"the result of this function {value.reason}")
        return None if value is ANYTHING else value

    def rest(self, names: tuple[str, ...], block: Block) -> None:
        self._unless_jumped(self._variables(names, block), block)

    def if_(self, names: tuple[str, ...], test: object, then: Block, otherwise: Block = _nothing) -> None:
        condition = truth(test)
        if isinstance(condition, Tile):
            variables = self._variables(names, then, otherwise)
            self._branch(condition, variables, (self._possible, then), (self._possible, otherwise))
        else:
            (then if condition else otherwise)()

    def for_(
        self, names: tuple[str, ...], items: Any, head: Block, body: Callable[[Any], None], otherwise: Block = _nothing
    ) -> None:
        """`head` is a closure of the variables that `items` was made from."""
        variables = self._variables(names, body, otherwise)
        self._skipped.append({})
        if isinstance(items, Range):
            self._count(variables, items, body)
        else:
            self._unroll(variables, iter(items), Variables(_cells_of(head), []), body)
        self._leave(variables, otherwise)

    def while_(
        self, names: tuple[str, ...], test: Callable[[], object], body: Block, otherwise: Block = _nothing
    ) -> None:
        """Unrolls the loop until its condition depends on the device. Each step ends with the next one's test."""
        variables = self._variables(names, test, body, otherwise)
        self._skipped.append({})
        can_end = False  # By its test.

        def evaluate() -> Tile | bool:
            nonlocal can_end
            condition = truth(test())
            can_end = can_end or condition is not True
            return condition

        def step() -> Tile | bool:
            body()
            self._land(Jump.CONTINUE)
            if Jump.NONE not in self._possible:
                return False
            cell = types.CellType()
            self._unless_jumped(
                variables.including("the condition", cell), lambda: setattr(cell, "cell_contents", evaluate())
            )
            goes_on: Tile | bool = cell.cell_contents
            return goes_on is not False and (self._jump.cell_contents == 0) & goes_on

        condition = evaluate()
        steps = _UnrolledSteps()
        while condition is True:
            steps.count()
            condition = step()
        if isinstance(condition, Tile):
            earlier, first = self._possible, [condition, 0, self._jump.cell_contents]
            recorded = self._record_step(variables, Dtype.int32, lambda _: step())
            jump = recorded.append_while(first, lambda: [recorded.outcome, 0, self._jump.cell_contents])
            self._after_loop(self._possible | earlier, jump, can_end=can_end)
        self._leave(variables, otherwise)

    def _variables(self, names: tuple[str, ...], *blocks: Any) -> Variables:
        cells = _cells_of(blocks[0])
        own = {"the jump": self._jump, "the result": self._result}
        return Variables({name: cells[name] for name in names} | own, blocks)

    def _narrow(self, possible: set[Jump]) -> None:
        self._possible = possible
        if len(possible) == 1:
            self._jump.cell_contents = int(*possible)

    def _branch(self, condition: Tile, variables: Variables, *paths: tuple[set[Jump], Block]) -> None:
        """Each path comes with the jumps that may be under way as it starts."""
        ends: set[Jump] = set()

        def follow(possible: set[Jump], block: Block) -> list[Any]:
            self._narrow(possible)
            block()
            ends.update(self._possible)
            values = variables.read()
            if Jump.NONE in self._possible:
                return values
            # This path reads nothing until its jump lands, so the other may bind what it likes until then.
            unbound = {
                name: cell
                for (name, cell), value in zip(variables.cells.items(), values, strict=True)
                if value is UNBOUND
            }
            for jump in self._possible:
                self._skipped[-1].setdefault(jump, {}).update(unbound)
            return [ANYTHING if value is UNBOUND else value for value in values]

        branch(condition, variables, *(functools.partial(follow, *path) for path in paths))
        self._narrow(ends)
        pairs = zip(variables.cells.values(), variables.read(), strict=True)
        variables.write([UNBOUND if value is ANYTHING and cell is not self._result else value for cell, value in pairs])

    def _split(self, jump: Jump, variables: Variables, then: Block, otherwise: Block) -> None:
        """On whether `jump` is under way."""
        if jump in self._possible and len(self._possible) > 1:
            paths = ({jump}, then), (self._possible - {jump}, otherwise)
            self._branch(self._jump.cell_contents == int(jump), variables, *paths)
        else:
            (then if jump in self._possible else otherwise)()

    def _unless_jumped(self, variables: Variables, block: Block) -> None:
        self._split(Jump.NONE, variables, block, _nothing)

    def _land(self, jump: Jump, skipped: dict[Jump, dict[str, types.CellType]] | None = None) -> None:
        unbound = (self._skipped[-1] if skipped is None else skipped).pop(jump, {})
        if jump not in self._possible:
            return
        Variables(unbound, []).write([UNBOUND] * len(unbound))
        current().reasons.update(dict.fromkeys(unbound, PARTLY_BOUND.reason))
        if isinstance(code := self._jump.cell_contents, Tile):
            self._jump.cell_contents = elementwise("where", code == int(jump), 0, code)
        self._narrow(self._possible - {jump} | {Jump.NONE})

    def _leave(self, variables: Variables, otherwise: Block) -> None:
        broke = functools.partial(self._land, Jump.BREAK, self._skipped.pop())
        if otherwise is _nothing:
            broke()
        else:
            self._split(Jump.BREAK, variables, broke, lambda: self._unless_jumped(variables, otherwise))

    def _unroll(self, variables: Variables, items: Iterator[Any], head: Variables, body: Callable[[Any], None]) -> None:
        steps = _UnrolledSteps()
        exhausted = may_overshoot = False

        def step(is_certain: bool) -> None:
            nonlocal exhausted, may_overshoot
            item = next(items, UNBOUND)
            exhausted = item is UNBOUND
            if exhausted:
                return
            steps.count()
            if is_certain:
                body(item)
            else:
                may_overshoot = True
                Variables(variables.cells, [*variables.code, item]).run(lambda: body(item))
            self._land(Jump.CONTINUE)

        while not exhausted and Jump.NONE in self._possible:
            self._unless_jumped(variables, functools.partial(step, len(self._possible) == 1))
        if may_overshoot:
            head.write([_SPENT if isinstance(value, Iterator) else value for value in head.read()])

    def _record_step(self, variables: Variables, counter_dtype: Dtype, body: Callable[[Tile], Any]) -> Step:
        def step(counter: Tile) -> Any:
            self._narrow({Jump.NONE})
            return body(counter)

        carried = {name: cell for name, cell in variables.cells.items() if cell is not self._jump}
        return record_step(Variables(carried, variables.code), counter_dtype, step)

    def _count(self, variables: Variables, items: Range, body: Callable[[Any], None]) -> None:
        (start, stop, stride), item = items.ascending()

        def step(counter: Tile) -> None:
            body(item(counter))
            self._land(Jump.CONTINUE)

        recorded = self._record_step(variables, start.dtype, step)
        if self._possible == {Jump.NONE}:
            recorded.append_for(start, stop, stride)
            return

        def following() -> list[TileLike]:
            counter, jump = recorded.counter, self._jump.cell_contents
            return [(stop - stride > counter) & (jump == 0), counter + stride, jump]

        first: list[TileLike] = [(start < stop) & (stride > 0), start, 0]
        self._after_loop(self._possible, recorded.append_while(first, following), can_end=True)

    def _after_loop(self, possible: set[Jump], jump: Tile, *, can_end: bool) -> None:
        self._jump.cell_contents = jump
        self._narrow(possible | {Jump.NONE} if can_end else possible - {Jump.NONE})


class _UnrolledSteps:
    """Stops a loop of plain Python that would record a kernel too long to compile, or never end."""

    def __init__(self) -> None:
        self._steps = 0
        self._values = _lang.value_count()

    def count(self) -> None:
        values, self._values = self._values, _lang.value_count()
        self._steps += values != self._values
        if self._steps > _MOST_UNROLLED_STEPS:
            refuse(f"this loop is unrolled more than {_MOST_UNROLLED_STEPS} times; loop over tegula.lang.range instead")

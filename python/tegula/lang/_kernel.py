"""A kernel: a function, with the recordings that have been made of it."""

import functools
import inspect
import re
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._core import Device, Dtype, ErrorCode, Explanation, Target, _lang
from .._error import Error
from .._jit import Emit
from .._numbers import Number, plain
from .._snapshot import Snapshot, identity
from ._arguments import GridLike, Role, TracedNumbers
from ._recording import new_recording, pin
from ._runtime import callee
from ._tile import Tile, record
from ._view import View

_MOST_SPECIALISATIONS = 64
_INTEGER = {int}


class _Specialisation(NamedTuple):
    """For one set of constants, as long as the state that the kernel can reach is unchanged."""

    launcher: _lang.Launcher
    state: Snapshot


class Kernel:
    """What `kernel` returns. Another kernel may call it as a function."""

    __module__ = "tegula.lang"
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__ = getattr(function, "__name__", "kernel")
        functools.update_wrapper(self, function, updated=())
        self._signature = inspect.signature(function)
        positional = [p for p in self._signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._names = [parameter.name for parameter in positional]
        self._fixed = {i for i, parameter in enumerate(positional) if _is_plain_number(parameter.annotation)}
        self._specialisations: dict[Hashable, _Specialisation] = {}
        self._lock = threading.Lock()
        callee(function)  # Reads its source before anyone can edit that.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        pin()
        return callee(self.__wrapped__)(*args, **kwargs)

    def explain(
        self,
        grid: GridLike,
        /,
        *arguments: Any,
        emit: Emit = "tile",
        target: Target | None = None,
        after: str | None = None,
        device: Device | str | None = None,
        **constants: Any,
    ) -> Explanation:
        """The kernel that `launch` would run with these arguments, as `emit` or `after` names. Nothing runs."""
        given = _lang.Arguments(self.__name__, grid, arguments, self._fixed, device)
        body = functools.partial(self._record, given, constants)
        return self._launcher(given, constants).explain(body, given, emit, target, after)

    def _launch(
        self, grid: GridLike, arguments: tuple[Any, ...], constants: dict[str, Any], device: Device | str | None
    ) -> tuple[Any, ...]:
        given = _lang.Arguments(self.__name__, grid, arguments, self._fixed, device)
        if Number in map(type, constants.values()):
            constants = {name: plain(value) for name, value in constants.items()}
        body, numbers = functools.partial(self._record, given, constants), given.traced_numbers
        return self._launcher(given, constants).launch(body, given, numbers and TracedNumbers(numbers))

    def _launcher(self, given: _lang.Arguments, constants: dict[str, Any]) -> _lang.Launcher:
        values = *given.constants, *constants.values()
        # Integers, which are the most common, stand for themselves.
        key = given.roles, tuple(constants), values if _INTEGER.issuperset(map(type, values)) else _key(list(values))
        known = self._specialisations.get(key)
        if known is not None and known.state.changed() is None:
            return known.launcher

        try:
            self._signature.bind(*given.roles, **constants)
        except TypeError as error:
            raise Error(ErrorCode.invalid_argument, f"{self.__name__}: {error}") from None
        passed = [i for i, role in enumerate(given.roles) if role != Role.CONSTANT]
        launcher = _lang.Launcher(self.__name__, [self._names[i] for i in passed if i < len(self._names)])
        state = Snapshot((("", value) for value in (self.__wrapped__, *values)), whole=True)
        with self._lock:
            self._specialisations.pop(key, None)
            if state.is_complete:
                self._specialisations[key] = _Specialisation(launcher, state)
            if len(self._specialisations) > _MOST_SPECIALISATIONS:
                del self._specialisations[next(iter(self._specialisations))]
        return launcher

    def _record(self, given: _lang.Arguments, constants: dict[str, Any], parameters: list[Any]) -> None:
        with new_recording() as recording:
            fixed, rest = iter(given.constants), iter(parameters)
            roles = map(Role, given.roles)
            values = [next(fixed) if role is Role.CONSTANT else _parameter(role, next(rest)) for role in roles]
            try:
                result = self(*values, **constants)
            except NameError as error:
                name = re.search(r"variable '(\w+)'", str(error))
                if name is None or name[1] not in recording.reasons:
                    raise
                message = f"{_line_of(error)}: '{name[1]}' {recording.reasons[name[1]]}"
                raise Error(ErrorCode.invalid_argument, message).with_traceback(error.__traceback__) from None
        for copy, (file, line) in recording.updated_copies.items():
            if not copy.is_used:
                advice = "this updates a tile that was loaded, not its view, and nothing uses the tile; store it"
                raise Error(ErrorCode.invalid_argument, f"{file}:{line}: {advice}")
        if result is not None:
            raise Error(
                ErrorCode.invalid_argument, f"{self.__name__}: a kernel returns nothing, but stores its results"
            )


def _is_plain_number(annotation: object) -> bool:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return set(re.findall(r"\w+", text)) - {"None", "Optional"} <= {"int", "float", "bool"}


def _key(constant: object) -> Hashable:
    if type(constant) is list:
        return list, *map(_key, constant)
    return constant if isinstance(constant, Device) else identity(constant)


def _parameter(role: Role, parameter: Any) -> Tile | View:
    if role is Role.NUMBER:
        return Tile(parameter)
    view = View(parameter, writable=role is Role.OUTPUT)
    if role is not Role.WEAK_TENSOR:
        return view
    number: Tile = record(_lang.load, parameter, [], [], None, None)
    if number.dtype != Dtype.int64:
        return number
    index = number.astype(_lang.index_dtype())
    _lang.check(
        (index == number)._value, "launch: the number {} does not fit the kernel's index dtype", [number._value]
    )
    return index


def _line_of(error: BaseException) -> str:
    trace: types.TracebackType | None = error.__traceback__
    line = ""
    while trace is not None:
        line, trace = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}", trace.tb_next
    return line


def kernel(function: Callable[..., Any], /) -> Kernel:
    """Makes a kernel of `function`, which records the program of one block. `tegula.launch` runs it.

    In it and in the functions that it calls, `if`, `for` and `while` run on the device when they depend on a tile.
    """
    return function if isinstance(function, Kernel) else Kernel(function)


def launch(
    function: Callable[..., Any],
    grid: GridLike,
    /,
    *arguments: Any,
    device: Device | str | None = None,
    **constants: Any,
) -> tuple[Any, ...]:
    """Runs a kernel for each block of `grid`, and gives an array for each `out` and `inout`, in order.

    An array is a read-only view. A number is a run-time scalar, unless its parameter is annotated `int`, `float` or
    `bool`. Anything else, and any keyword, is a constant. `device` is needed only when no array names one.
    """
    return kernel(function)._launch(grid, arguments, constants, device)

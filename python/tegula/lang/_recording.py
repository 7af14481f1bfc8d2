"""The recording that is under way on this thread, and the user's line within it."""

import dis
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CellType, CodeType, FrameType
from typing import Any, NoReturn
from weakref import WeakSet

from .._core import ErrorCode, _lang
from .._error import Error
from .._snapshot import Snapshot


class Region:
    """The kernel's body, a branch, or a step of a loop. Its tiles may be used while it is open."""

    def __init__(self) -> None:
        self.handle = _lang.Region()
        self.is_open = False

    def __enter__(self) -> None:
        recording = pin()
        self.handle.open()
        self.is_open = True
        recording.regions.append(self)

    def __exit__(self, exception: type[BaseException] | None, *details: object) -> None:
        # After an exception it stays open, so that a kernel which catches that is refused.
        if exception is None:
            self.handle.close()
            self.is_open = False
            current().regions.pop()


@dataclass(frozen=True)
class Lost:
    """What a variable holds when the paths that lead here do not agree on its value."""

    reason: str = field(compare=False)


@dataclass(eq=False)
class Copy:
    """What a slice of a writable view has loaded. In NumPy it would be a view, and updating it would store."""

    is_used: bool = False


@dataclass
class Alias:
    """A list or a dict that may be one object with others, which only the device knows."""

    container: Any
    contents: tuple[Any, ...]
    origins: frozenset[object]  # A token for each of Python's objects that it may be.

    def may_be(self, other: "Alias") -> bool:
        return self is not other and not self.origins.isdisjoint(other.origins)


@dataclass
class Recording:
    regions: list[Region] = field(default_factory=lambda: [Region()])
    # For each open statement, the state from outside that it must leave alone.
    guarded: list[Snapshot] = field(default_factory=list)
    # The cells of lost variables are empty, so that Python itself refuses to read them. These are by the cell's id.
    lost: dict[int, tuple[CellType, Lost]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # By the variable's name.
    aliases: dict[int, Alias] = field(default_factory=dict)  # By the container's id.
    updated_copies: dict[Copy, tuple[str, int]] = field(default_factory=dict)  # With the file and the line.


class _Thread(threading.local):
    recording: Recording | None = None


_thread = _Thread()
not_rewritten: WeakSet[CodeType] = WeakSet()


@contextmanager
def new_recording() -> Iterator[Recording]:
    outer, _thread.recording = _thread.recording, Recording()
    body = _thread.recording.regions[0]
    body.is_open = True
    try:
        yield _thread.recording
    finally:
        body.is_open = False
        _thread.recording = outer


def current() -> Recording:
    if _thread.recording is None:
        refuse("the tile language is used outside a kernel; give the kernel to tegula.launch")
    return _thread.recording


def _user_frame() -> FrameType:
    """The innermost that is not Tegula's own."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def user_line() -> tuple[str, int]:
    frame = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def _names_read(code: CodeType, first_line: int) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _names_read(step.argval, first_line)
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
            line = step.positions and step.positions.lineno
            if line is None or line >= first_line:
                yield from step.argval if isinstance(step.argval, tuple) else [step.argval]


def live_variables() -> Iterator[tuple[str, Any]]:
    """Those that the kernel, or a call that is under way in it, reads in the statement that it has reached or later."""
    frame: FrameType | None = _user_frame()
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            scope = {**frame.f_globals, **frame.f_locals}
            yield from ((name, scope.get(name)) for name in _names_read(frame.f_code, frame.f_lineno))
        elif frame.f_code.co_qualname == "Kernel._record":
            return
        frame = frame.f_back


def pin() -> Recording:
    """Gives the user's line to what is recorded next."""
    recording = current()
    _lang.pin(*user_line())
    return recording


def refuse(message: str, kind: type[Error] = Error) -> NoReturn:
    file, line = user_line()
    if _user_frame().f_code in not_rewritten:
        message += ". This function has no control flow on tiles, since its source is missing, edited or unsupported"
    raise kind(ErrorCode.invalid_argument, f"{file}:{line}: {message}")

"""Lists and dicts that may be one object in Python, but are several while a kernel is recorded.

Where paths meet, a new list stands for those that each gives. A change to one of them would not reach the others.
"""

import operator
import sys
from collections.abc import Iterable
from typing import Any

from .._snapshot import Snapshot
from ._recording import Alias, current, live_variables, refuse


def _contents(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def link(merged: Any, sources: Iterable[Any]) -> None:
    aliases = current().aliases
    known = [aliases.setdefault(id(x), Alias(x, _contents(x), frozenset([object()]))) for x in sources]
    origins = frozenset().union(*(alias.origins for alias in known))
    aliases[id(merged)] = Alias(merged, _contents(merged), origins)


def may_be_one(a: object, b: object) -> bool:
    first, second = (current().aliases.get(id(x)) for x in (a, b))
    return first is not None and second is not None and first.may_be(second)


def refuse_changes() -> None:
    """To any of them, while the kernel may still read another."""
    aliases = current().aliases
    for key, alias in list(aliases.items()):
        now = _contents(alias.container)
        if len(now) != len(alias.contents) or not all(map(operator.is_, now, alias.contents)):
            alias.contents = now
            state = Snapshot(live_variables())
            if any(alias.may_be(other) and state.reaches(other.container) for other in aliases.values()):
                kind = type(alias.container).__name__
                refuse(f"whether another name shares this {kind} is decided on the device; change a copy of it")
        elif sys.getrefcount(alias.container) <= 2:  # Only the alias holds it. Long kernels make thousands.
            del aliases[key]

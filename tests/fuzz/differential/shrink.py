"""Makes a failing case smaller by editing its text. The model rejects the edits that make no sense."""

import re

from .case import NAME
from .check import expect

_OPTION = re.compile(r", (mask|fill|use_tma)=.*(?=\)$)|  # kept|\.narrow\([^()]*(\([^()]*\)[^()]*)*\)")
_PLAINER = [(r"'(transposed|reversed|stepped|offset|padded|broadcast)'", "'dense'"), ("'wide'", "'small'")]
_EXTENT = re.compile(r"(?<![\w.])\d+(?![\w.]|, '(small|wide)|, range)")


def _indent(line):
    return len(line) - len(line.lstrip())


def _defined(line):
    return line.strip().partition(" = ")[0]


def _without(lines, i):
    """Drops a statement, with its body and all that needs its result."""
    dropped, kept, depth = set(), list(lines[:i]), None
    for at, line in enumerate(lines[i:]):
        if depth is not None and _indent(line) > depth:
            continue
        if at == 0 or dropped & set(NAME.findall(line)):
            depth = _indent(line)
            if not any(_defined(line) == _defined(earlier) for earlier in kept):
                dropped.add(_defined(line))
        else:
            depth = None
            kept.append(line)
    return kept


def _edits(lines, i):
    line, before, after = lines[i], list(lines[:i]), list(lines[i + 1 :])
    if line.endswith("-= 1"):  # Without it a `while` would never end.
        return
    yield _without(lines, i)
    if line.endswith(":"):
        end = next((at for at, other in enumerate(after) if _indent(other) <= _indent(line)), len(after))
        yield before + [inner[4:] for inner in after[:end]] + after[end:]
    elif re.fullmatch(r"v\d+", name := _defined(line)):
        for operand in set(NAME.findall(line)) - {name}:
            yield before + [re.sub(rf"\b{name}\b", operand, other) for other in after]
    for pattern, plainer in [(_OPTION, ""), *_PLAINER]:
        yield [*before, re.sub(pattern, plainer, line), *after]


def _smaller_numbers(lines, number):
    for smaller in sorted({2, 3, number // 2} - {number}):
        yield [
            _EXTENT.sub(lambda found, to=smaller: str(to) if int(found[0]) == number else found[0], x) for x in lines
        ]


def shrink(case, fails):
    """`fails(case)` says whether a valid case still shows the fault."""
    tried = {case.lines}

    def first_failing(attempts):
        for lines in map(tuple, attempts):
            if lines not in tried:
                tried.add(lines)
                if expect(smaller := case._replace(lines=lines)) and fails(smaller):
                    return smaller
        return case

    while True:
        start = case
        for i in reversed(range(len(case.lines))):
            if i < len(case.lines):
                case = first_failing(_edits(case.lines, i))
        for number in sorted({int(found[0]) for found in _EXTENT.finditer(str(case))} - {0, 1, 2, 3}, reverse=True):
            case = first_failing(_smaller_numbers(case.lines, number))
        if case == start:
            return case

"""A case is Python text, which both Tegula and the model can run."""

import re
from typing import NamedTuple

import numpy as np

from .arrays import Undefined
from .inputs import Data

NAME = re.compile(r"\b[a-z]\d+\b")
_DECLARATION = re.compile(r"\w+ = Data\(")

# What NumPy and Python raise for a program that makes no sense, as most of the shrinker's attempts do.
INVALID = (Undefined, ValueError, IndexError, NameError, SyntaxError, TypeError, OverflowError, AttributeError)


class Case(NamedTuple):
    language: str
    lines: tuple[str, ...]

    @staticmethod
    def parse(text):
        heading, *lines = text.splitlines()
        return Case(heading.removeprefix("# "), tuple(line for line in lines if line and not line.startswith("#")))

    def __str__(self):
        return "\n".join([f"# {self.language}", *self.lines])

    def inputs(self):
        scope = {}
        exec("\n".join(filter(_DECLARATION.match, self.lines)), {"Data": Data}, scope)
        return scope

    def body(self):
        return [line for line in self.lines if not _DECLARATION.match(line)]


class Digits(NamedTuple):
    """A result that is judged as a whole: the norm of its error may be up to `allowed`."""

    values: np.ndarray
    dtype: str
    allowed: float

    @property
    def shape(self):
        return self.values.shape


def difference(got, want):
    """How the tensor `got` differs from the model's `want`, or None."""
    if (got.shape, got.dtype.name) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    values = got.numpy()
    if isinstance(want, Digits):
        error = np.linalg.norm(values - want.values)
        return None if error <= want.allowed else f"is off by {error:.3g}, where {want.allowed:.3g} is allowed"
    right = (values == want.values) | ((values != values) & (want.values != want.values))
    if want.slack:
        right |= np.abs(values - want.values) <= want.slack
    if right.all():
        return None
    first = tuple(int(i) for i in np.argwhere(~right)[0])
    return f"has {values[first]} at {list(first)}, not {want.values[first]}; {(~right).sum()} of {right.size} differ"

"""Integer scalars as sums of terms, which shows that a slice such as `(i + 1) * 8 : i * 8 + 16` has a fixed length."""

from collections import Counter
from collections.abc import Hashable

# Pairs of a term and its factor. A term is anything that is equal only for equal values; None stands for 1.
type Form = frozenset[tuple[Hashable, int]]


def term(identity: Hashable) -> Form:
    return frozenset([(identity, 1)])


def number(value: int) -> Form:
    return scaled(term(None), value)


def constant(form: Form) -> int | None:
    factors = dict(form)
    return factors.get(None, 0) if factors.keys() <= {None} else None


def scaled(form: Form, by: int) -> Form:
    return frozenset((identity, factor * by) for identity, factor in form if by != 0)


def apply(operation: str, *forms: Form) -> Form:
    """The form of what an elementwise operation gives."""
    match operation, forms:
        case "add", (a, b):
            factors = Counter(dict(a))
            factors.update(dict(b))
            return frozenset(pair for pair in factors.items() if pair[1] != 0)
        case "subtract", (a, b):
            return apply("add", a, scaled(b, -1))
        case "negative", (a,):
            return scaled(a, -1)
        case "multiply", (a, b) if (factor := constant(b)) is not None:
            return scaled(a, factor)
        case "multiply", (a, b) if (factor := constant(a)) is not None:
            return scaled(b, factor)
    return term((operation, forms))

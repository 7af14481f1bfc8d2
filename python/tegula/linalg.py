"""Linear algebra. The last two axes of a tensor hold matrices, and any others are a batch."""

from typing import Literal, NamedTuple

from ._core import Tensor, _linalg
from ._core._linalg import givens_rotate as givens_rotate


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class Pivot(NamedTuple):
    value: Tensor
    row: Tensor
    col: Tensor


def eigh(a: Tensor, UPLO: Literal["L", "U"] = "L") -> EighResult:
    """The eigenvalues of symmetric matrices of float32 or float64, ascending, and the eigenvectors, as columns.

    Only the lower or the upper triangle is read. A matrix that is not finite there gives NaN.
    """
    return EighResult(*_linalg.eigh(a, UPLO))


def max_offdiagonal(a: Tensor) -> Pivot:
    """The largest magnitude above the diagonal, and where it is. NaN wins, and ties go to the first."""
    return Pivot(*_linalg.max_offdiagonal(a))

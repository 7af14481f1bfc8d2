"""Optimisers, with PyTorch's arithmetic. They hold no state: each step takes it and gives the next.

Under `jit`, with the parameters and the state donated, a step is one pass over each parameter, in place.
"""

from typing import Any, NamedTuple

from ._core import ErrorCode, Tensor, _training
from ._error import Error
from ._tree import leaves_of, with_leaves


class State(NamedTuple):
    step: Tensor
    """The steps taken so far, as an int32 of rank 0."""
    moments: tuple[Any, ...]
    """Each is a tree like the parameters. The moments of half precision are float32."""


class Optimizer:
    def __init__(self, core: _training.Optimizer) -> None:
        self._core = core

    def init(self, parameters: Any, /) -> State:
        """The state before the first step, for floats in nested tuples, lists and dicts."""
        names, [tensors] = leaves_of(type(self).__name__, parameters)
        step, moments = self._core.init(names, tensors)
        return State(step, tuple(with_leaves(parameters, moment) for moment in moments))

    def update[Tree](
        self, parameters: Tree, gradients: Tree, state: State, /, lr: Tensor | float | None = None
    ) -> tuple[Tree, State]:
        """The parameters and the state after one step. `lr` replaces the optimiser's own."""
        if not (isinstance(state, tuple | list) and len(state) == 2 and isinstance(state[0], Tensor)):
            complaint = f"the third argument must be the state that init or update gave, not {type(state).__name__}"
            raise Error(ErrorCode.invalid_argument, f"{type(self).__name__}: {complaint}")
        step, trees = state
        names, [tensors, slopes, *moments] = leaves_of(type(self).__name__, parameters, gradients, *trees)
        tensors, (step, moments) = self._core.update(names, tensors, slopes, (step, moments), lr)
        return with_leaves(parameters, tensors), State(step, tuple(with_leaves(parameters, each) for each in moments))


class SGD(Optimizer):
    """Gradient descent. `weight_decay` adds that much of a parameter to its gradient."""

    def __init__(self, lr: float = 1e-3, *, momentum: float = 0, weight_decay: float = 0, nesterov: bool = False):
        super().__init__(_training.sgd(lr, momentum, weight_decay, nesterov))


class AdamW(Optimizer):
    """Adam with decoupled weight decay: each step shrinks a parameter by `lr * weight_decay`."""

    def __init__(
        self,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ):
        super().__init__(_training.adamw(lr, betas, eps, weight_decay))


def clip_grad_norm[Tree](gradients: Tree, max_norm: Tensor | float) -> tuple[Tree, Tensor]:
    """The gradients, scaled alike so that their joint Euclidean norm is at most `max_norm`, and that norm before."""
    _, [tensors] = leaves_of("clip_grad_norm", gradients)
    clipped, norm = _training.clip_grad_norm(tensors, max_norm)
    return with_leaves(gradients, clipped), norm

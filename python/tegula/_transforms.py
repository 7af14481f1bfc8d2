"""Derivatives and batching of functions whose tensors are in nested containers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from . import _core
from ._core import Dtype, ErrorCode, Tensor
from ._error import Error
from ._numbers import Number
from ._tree import NUMBERS, Constant, Structure, flatten, unflatten

Function = Callable[..., Any]


def refuse(message: str) -> Error:
    return Error(ErrorCode.invalid_argument, message)


def _is_tensor(leaf: Any) -> TypeGuard[Tensor]:
    return not isinstance(leaf, NUMBERS)


def as_tensor(leaf: Any) -> Tensor:
    """A number becomes a tensor that joins the device of whatever it meets."""
    return leaf if isinstance(leaf, Tensor) else Number(leaf)


def _as_precise_as(x: Tensor, leaf: Any) -> Tensor:
    if x.dtype == Dtype.float64 and not _is_tensor(leaf):
        return _core.multiply(_core.ones((), dtype=x.dtype, device=x.device), leaf)
    return as_tensor(leaf)


class Tree:
    """The tensors in some containers, and the way to put others in their places."""

    def __init__(self, tree: Any, numbers: bool = False) -> None:
        leaves: list[Any] = []
        self.structure = flatten(tree, (Tensor, *NUMBERS) if numbers else (Tensor,), leaves)
        self.tensors = [as_tensor(leaf) for leaf in leaves]

    def holding(self, tensors: Sequence[Tensor]) -> Any:
        return unflatten(self.structure, iter(tensors))

    def match(self, other: Any, what: str) -> list[Any]:
        """What stands in `other` at the place of each tensor. One leaf of it may stand for a whole container."""
        return _match(self.structure, other, what)

    def match_tensors(self, other: Any, what: str) -> list[Tensor]:
        found = self.match(other, what)
        if wrong := [leaf for leaf in found if not isinstance(leaf, (Tensor, *NUMBERS))]:
            raise refuse(f"{what} must be tensors, not {type(wrong[0]).__name__}")
        return [_as_precise_as(x, leaf) for x, leaf in zip(self.tensors, found, strict=True)]


def _match(structure: Structure, other: Any, what: str) -> list[Any]:
    if isinstance(structure, Constant):
        return []
    if structure is None:
        return [other]
    if isinstance(other, dict):
        if structure.kind is not dict:
            raise refuse(f"{what} have the keys {list(other)} where the tensors have a {structure.kind.__name__}")
        if set(other) != set(structure.keys):
            raise refuse(f"{what} have the keys {list(other)} where the tensors have {list(structure.keys)}")
        parts = [other[key] for key in structure.keys]
    elif isinstance(other, tuple | list):
        if structure.kind is dict or len(other) != len(structure.children):
            found = f"{structure.kind.__name__} of {len(structure.children)}"
            raise refuse(f"{what} have a {type(other).__name__} of {len(other)} where the tensors have a {found}")
        parts = list(other)
    elif isinstance(other, Tensor):
        raise refuse(f"{what} have one tensor where there is a {structure.kind.__name__}")
    else:
        parts = [other] * len(structure.children)
    return [leaf for child, part in zip(structure.children, parts, strict=True) for leaf in _match(child, part, what)]


class _Flat:
    """A function as one of flat lists. It remembers the containers of the result, and what came beside that."""

    def __init__(self, name: str, function: Function, arguments: Tree, has_aux: bool = False) -> None:
        self._name = name
        self._function = function
        self._arguments = arguments
        self._has_aux = has_aux
        self.aux: tuple[Any, ...] = ()

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        result = self._function(*self._arguments.holding(tensors))
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise refuse(f"{self._name}: with has_aux the function must give a pair, not {type(result).__name__}")
            result, self.aux = result[0], (result[1],)
        self.result = Tree(result, numbers=True)
        return self.result.tensors


def named_after(function: Function) -> Callable[[Function], Function]:
    return functools.wraps(function, updated=())


def stop_gradient(x: Any, /) -> Any:
    """The values of the tensors in `x`, as constants to every derivative. It costs nothing."""
    tree = Tree(x)
    return tree.holding([_core._stop_gradient(tensor) for tensor in tree.tensors])


def value_and_grad(function: Function, /, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives `(function(...), gradients)`, the latter by the positional arguments at `argnums`.

    `function` gives one float, or with `has_aux` a pair of that and anything else.
    """
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @named_after(function)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        if any(not -len(args) <= number < len(args) for number in numbers):
            raise refuse(f"grad: argnums is {argnums}, but there are {len(args)} positional arguments")
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            raise refuse(f"grad: argnums {argnums} repeats an argument")

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(enumerate(args)) | dict(zip(positions, chosen, strict=True))
            return function(*replaced.values(), **kwargs)

        def scalar(tensors: Sequence[Tensor]) -> list[Tensor]:
            results = flat(tensors)
            if flat.result.structure is not None:
                raise refuse("grad: the function must give one float; for more, use has_aux or vjp")
            return results

        primals = Tree(tuple(args[position] for position in positions), numbers=True)
        flat = _Flat("grad", of_chosen, primals, has_aux)
        (value,), leaves = _core._value_and_grad(scalar, primals.tensors)
        gradients = primals.holding(leaves)
        return (value, *flat.aux) if has_aux else value, gradients[0] if isinstance(argnums, int) else gradients

    return transformed


def grad(function: Function, /, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradients that `value_and_grad` would; with `has_aux`, `(gradients, aux)`."""
    both = value_and_grad(function, argnums, has_aux)

    @named_after(function)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return transformed


def vjp(function: Function, /, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from its cotangent to a tuple of those of `primals`; then `aux`, if any."""
    arguments = Tree(primals, numbers=True)
    flat = _Flat("vjp", function, arguments, has_aux)
    results, pull_back = _core._vjp(flat, arguments.tensors)
    result = flat.result

    def pullback(cotangent: Any, /) -> Any:
        return arguments.holding(pull_back(result.match_tensors(cotangent, "vjp: the cotangents")))

    return result.holding(results), pullback, *flat.aux


def jvp(
    function: Function, /, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative in the direction of `tangents`; then `aux`, if any."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise refuse("jvp: primals and tangents must be tuples, with an entry for each argument")
    arguments = Tree(primals, numbers=True)
    flat = _Flat("jvp", function, arguments, has_aux)
    results, pushed = _core._jvp(flat, arguments.tensors, arguments.match_tensors(tangents, "jvp: the tangents"))
    return flat.result.holding(results), flat.result.holding(pushed), *flat.aux


def _axes(tree: Tree, axes: Any, what: str) -> list[int | None]:
    found = tree.match(axes, what)
    if wrong := [axis for axis in found if not isinstance(axis, int | None)]:
        raise refuse(f"{what} must be integers or None, not {wrong[0]!r}")
    return found


def vmap(function: Function, /, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function`, which is written for one example, for a batch of them.

    `in_axes` is the axis of the batch in every argument, or a tuple with one for each, in which a container may have
    one for each of its parts. None marks what all examples share. Keyword arguments are mapped over axis 0. `out_axes`
    says the same of the result.
    """

    @named_after(function)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        each = list(in_axes) if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(each) != len(args):
            raise refuse(f"vmap: in_axes has {len(each)} entries for {len(args)} positional arguments")
        # What is shared may be anything, since it is not taken apart.
        mapped = {position: axes for position, axes in enumerate(each) if axes is not None}

        def of_mapped(examples: dict[int, Any], named: dict[str, Any]) -> Any:
            return function(*(dict(enumerate(args)) | examples).values(), **named)

        def with_axes(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[int | None]]:
            return flat(tensors), _axes(flat.result, out_axes, "vmap: out_axes")

        arguments = Tree(({position: args[position] for position in mapped}, kwargs))
        flat = _Flat("vmap", of_mapped, arguments)
        results = _core._vmap(with_axes, arguments.tensors, _axes(arguments, (mapped, 0), "vmap: in_axes"))
        return flat.result.holding(results)

    return transformed


def custom_vjp(function: Function, derivative: Callable[[Any, Any, Any], Any], /) -> Function:
    """`function` with `derivative(arguments, result, cotangent)` in the place of its own.

    That gives a tuple with the cotangent of each positional argument, where None stands for zeros.
    """
    name = getattr(function, "__name__", "custom_vjp")

    @named_after(function)
    def transformed(*args: Any) -> Any:
        arguments = Tree(args)
        flat = _Flat(name, function, arguments)

        def pull_back(
            primals: Sequence[Tensor], results: Sequence[Tensor], cotangents: Sequence[Tensor]
        ) -> list[Tensor | None]:
            given = derivative(arguments.holding(primals), *map(flat.result.holding, (results, cotangents)))
            found = arguments.match(given, f"{name}: the derivative's cotangents")
            if not isinstance(given, tuple | list) or not all(isinstance(leaf, Tensor | None) for leaf in found):
                raise refuse(f"{name}: the derivative must give a tuple of tensors or None, one for each argument")
            return found

        results = _core._custom_vjp(flat, pull_back, arguments.tensors, name)
        return flat.result.holding(results)

    return transformed

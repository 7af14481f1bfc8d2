"""Each operator's `vjp`, `jvp`, second derivative and `vmap`, against PyTorch in float64."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from oracle import TOLERANCE, assert_each_close, cases, generator, need, need_hardware, put

BATCH = 3
M = (3, 4)
CUBE = (2, 3, 4)


def uniform(low, high, shape=M):
    return lambda rng: rng.uniform(low, high, shape)


def among(values, shape=M):
    """With many ties."""
    return lambda rng: rng.choice(np.array(values, np.float64), shape)


def ids(low, high, shape):
    return lambda rng: rng.integers(low, high, shape)


def same(function, *inputs):
    """`function` takes the library first."""
    return lambda *x: function(tg, *x), lambda *x: function(torch, *x), inputs


def named(name, *inputs, theirs=None, **options):
    other = theirs or getattr(torch, name)
    return lambda *x: getattr(tg, name)(*x, **options), lambda *x: other(*x, **options), inputs


def scattered(name, reduction, values, by_element):
    def theirs(target, index, updates):
        index = index if by_element else index[None, :, None].expand(updates.shape)
        return target.scatter_reduce(1, index, updates, reduction)

    index = ids(0, 3, (2, 5, 4) if by_element else 5)
    return lambda *x: getattr(tg, name)(*x, axis=1), theirs, (values(CUBE), index, values((2, 5, 4)))


def replaced(target, index, updates):
    rows = list(target)
    for place, row in zip(index, updates, strict=True):
        rows[place] = row
    return torch.stack(rows)


def updated(target, update, row):
    result = target.clone()
    result[row : row + 2, 1:3] = update
    return result


def rotated(x, positions, frequencies, interleaved):
    angles = positions[:, None] * frequencies
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    pair = (a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin())
    return torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)


def givens(a, c, s):
    return torch.stack([c * a[:, 0] - s * a[:, 2], a[:, 1], s * a[:, 0] + c * a[:, 2], a[:, 3]], 1)


def spectrum(library, a):
    """The squares do not depend on the vectors' signs."""
    values, vectors = library.linalg.eigh(a + a.mT)
    return values, vectors * vectors


def factors(shape):
    return among([0, 0.5, -1.5, 2, 1.25], shape)


def plain(shape):
    return shape


KINKS = among([-1, 0, 1])
ANYWHERE = "negative square exp exp2 expm1 sin cos tanh erf sigmoid atan sinh cosh asinh floor ceil trunc round"
POSITIVE = "reciprocal sqrt rsqrt log log2 log10 log1p"
OPERATORS = {
    **{name: named(name, M) for name in ANYWHERE.split()},
    **{name: named(name, uniform(0.2, 3)) for name in POSITIVE.split()},
    **{name: named(name, uniform(-0.9, 0.9)) for name in ["tan", "asin", "acos", "atanh"]},
    **{name: named(name, KINKS) for name in ["abs", "sign", "relu"]},
    **{name: named(name, (3, 1), (2, 1, 4)) for name in ["add", "subtract", "multiply", "atan2", "logaddexp"]},
    **{name: named(name, uniform(-5, 5), uniform(0.5, 2, 4)) for name in ["divide", "remainder", "fmod"]},
    **{name: named(name, KINKS, KINKS) for name in ["minimum", "maximum"]},
    "astype": (lambda x: tg.astype(tg.astype(x, tg.int32), x.dtype) * x, lambda x: x.trunc() * x, (uniform(-4, 4),)),
    "acosh": named("acosh", uniform(1.1, 4)),
    "silu": named("silu", M, theirs=F.silu),
    "gelu": named("gelu", M, theirs=F.gelu),
    "gelu:tanh": named("gelu", M, theirs=F.gelu, approximate="tanh"),
    "floor_divide": (tg.floor_divide, lambda x, y: torch.floor(x / y), (M, uniform(0.5, 2))),
    "pow": named("pow", uniform(0.2, 3), M),
    "pow:numbers": same(lambda _, x: x**3 + x**0 + x**1 + 2**x, KINKS),
    "where": same(lambda xp, x, y: xp.where(x > y, x * y, y), M, (4,)),
    "clip": same(lambda xp, x: xp.clip(x, -1, 1), among([-2, -1, 0, 1, 2])),
    "clip:tensors": same(lambda xp, x, low, high: xp.clip(x, low, high), KINKS, among([-1, 0]), among([1, 2])),
    # Views.
    "reshape": same(lambda _, x: x.mT.reshape((6, 4)), CUBE),
    "permute_dims": (lambda x: tg.permute_dims(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1), (CUBE,)),
    "swapaxes": same(lambda xp, x: xp.swapaxes(x, 0, 2), CUBE),
    "matrix_transpose": (tg.matrix_transpose, lambda x: x.mT, (CUBE,)),
    "broadcast_to": same(lambda xp, x: xp.broadcast_to(x, CUBE), (3, 1)),
    "expand_dims": (lambda x: tg.expand_dims(x, axis=1), lambda x: x[:, None], (M,)),
    "squeeze": same(lambda xp, x: xp.squeeze(x, 1), (3, 1, 4)),
    "flip": (lambda x: tg.flip(x, axis=(0, 2)), lambda x: x.flip(0, 2), (CUBE,)),
    "contiguous": (lambda x: tg.contiguous(x.T), lambda x: x.T, (M,)),
    "subscript:overlapping": same(lambda _, x: x[1:] * x[:-1] + x[1] + x[1:], (5, 2)),
    "subscript:box": same(lambda _, x: x[1:, ::2, 1:3], CUBE),
    "subscript:backwards": (lambda x: x[::-2, 3:0:-1], lambda x: x.flip(0)[::2, 1:].flip(1), (M,)),
    "subscript:empty": same(lambda xp, x: xp.concat([x[:0], x]), M),
    "split": (lambda x: tg.split(x, 3, axis=1)[::2], lambda x: x.chunk(3, 1)[::2], ((2, 6),)),
    "concat": same(lambda xp, x, y: xp.concat([x, y, x], axis=1), M, (3, 2)),
    "stack": same(lambda xp, x, y: xp.stack([x, y], axis=1), M, M),
    "tile": same(lambda xp, x: xp.tile(x, (2, 1, 3)), M),
    "tril": named("tril", M),
    "triu": named("triu", M),
    "pad": (lambda x: tg.pad(x, ((1, 0), (2, 1))), lambda x: F.pad(x, (2, 1, 1, 0)), (M,)),
    "pad:reflect": (lambda x: tg.pad(x, ((0, 0), (2, 1)), mode="reflect"), lambda x: F.pad(x, (2, 1), "reflect"), (M,)),
    "update_slice": (lambda x, u, row: tg.update_slice(x, u, (row, 1)), updated, ((5, 4), (2, 2), ids(0, 4, ()))),
    # Reductions.
    **{name: named(name, CUBE, axis=(0, 2)) for name in ["sum", "mean", "logsumexp"]},
    "sum:all": named("sum", CUBE),
    "var": named("var", CUBE, axis=1, correction=1, keepdims=True),
    "prod": named("prod", factors((6, 4)), axis=1),
    "max": named("max", KINKS, theirs=torch.amax, axis=0),
    "min": named("min", KINKS, theirs=torch.amin, axis=1, keepdims=True),
    "argmax": same(lambda xp, x: x * xp.argmax(x, axis=0), M),
    "cumsum": named("cumsum", CUBE, axis=1),
    "cumulative_sum": (
        lambda x: tg.cumulative_sum(x, axis=1, include_initial=True),
        lambda x: F.pad(x.cumsum(1), (1, 0)),
        (M,),
    ),
    "sort": (lambda x: tg.sort(x, axis=1), lambda x: x.sort(dim=1, stable=True)[0], (among([0, 1, 2], CUBE),)),
    "top_k": (lambda x: tg.top_k(x, 2)[0], lambda x: x.topk(2)[0], (M,)),
    # Products.
    "matmul": named("matmul", CUBE, (4, 5)),
    "matmul:broadcast": named("matmul", (2, 1, 3, 4), (3, 4, 2)),
    "matmul:transposed": same(lambda _, x, w: x.T @ w.T, M, (5, 3)),
    "matmul:vector": named("matmul", M, (4,)),
    "einsum": same(lambda xp, *x: xp.einsum("bij,jk,k->ib", *x), CUBE, (4, 5), (5,)),
    "einsum:diagonal": same(lambda xp, x: xp.einsum("iji->ij", x), (3, 2, 3)),
    "eigh": same(spectrum, (2, 4, 4)),
    "eigh:values": same(lambda xp, a: spectrum(xp, a)[0], (4, 4)),
    "givens_rotate": (lambda a, c, s: tg.linalg.givens_rotate(a, 0, 2, c, s), givens, (M, (), ())),
    "max_offdiagonal": (lambda a: tg.linalg.max_offdiagonal(a)[0], lambda a: a.triu(1).abs().max(), (M,)),
    # Layers.
    "softmax": named("softmax", CUBE, axis=1),
    "log_softmax": named("log_softmax", M, axis=-1),
    "rms_norm": (
        lambda x, w: tg.rms_norm(x, weight=w, eps=0.1),
        lambda x, w: F.rms_norm(x, (4,), w, 0.1),
        (CUBE, (4,)),
    ),
    "layer_norm": (
        lambda x, w, b: tg.layer_norm(x, weight=w, bias=b),
        lambda x, w, b: F.layer_norm(x, (4,), w, b),
        (CUBE, (4,), (4,)),
    ),
    "layer_norm:bare": (tg.layer_norm, lambda x: F.layer_norm(x, (5,)), ((5,),)),
    "rope": (tg.rope, lambda *x: rotated(*x, False), (CUBE, ids(0, 9, 3), (2,))),
    "rope:interleaved": (lambda *x: tg.rope(*x, interleaved=True), lambda *x: rotated(*x, True), (CUBE, (3,), (2,))),
    # Indices.
    "take": (lambda x, i: tg.take(x, i, axis=1), lambda x, i: x[:, i], (CUBE, ids(-3, 3, (2, 5)))),
    "take:drop": (
        lambda x, i: tg.take(x, i, axis=0, mode="drop"),
        lambda x, i: x[i.clip(0, 2)] * ((i >= 0) & (i < 3))[:, None],
        (M, ids(-2, 5, 9)),
    ),
    "take_along_axis": (
        lambda x, i: tg.take_along_axis(x, i, axis=1),
        lambda x, i: torch.take_along_dim(x, i, 1),
        ((1, 3, 4), ids(0, 3, (2, 5, 1))),
    ),
    "scatter": (tg.scatter, replaced, (M, ids(0, 2, 5), (5, 4))),
    "scatter:elements": (tg.scatter, replaced, ((4,), ids(0, 3, 6), (6,))),
    **{
        name + (":elements" if by_element else ""): scattered(name, reduction, values, by_element)
        for name, reduction, values in [
            ("scatter_add", "sum", plain),
            ("scatter_mul", "prod", lambda shape: uniform(0.5, 2, shape)),
            ("scatter_max", "amax", lambda shape: among([0, 1, 2], shape)),
            ("scatter_min", "amin", plain),
        ]
        for by_element in (False, True)
    },
    "scatter_mul:zeros": (
        tg.scatter_mul,
        lambda x, i, u: torch.stack([x[row] * u[i == row].prod(0) for row in range(3)]),
        (factors(M), ids(0, 3, 7), factors((7, 4))),
    ),
    "bincount": (
        lambda i, w: tg.bincount(i, weights=w, length=4),
        lambda i, w: w.new_zeros(4).index_add(0, i, w),
        (ids(0, 4, 9), (9,)),
    ),
}
# Between them, these use every kind of kernel that the rules do.
ON_EVERY_DEVICE = ["gelu", "subscript:box", "split", "max", "cumsum", "matmul:transposed", "layer_norm", "take"]
IN_HALVES = "multiply pow:numbers silu gelu mean logsumexp matmul softmax rms_norm layer_norm rope take"


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Problem:
    """An operator at one point, as a function of its floats in both libraries."""

    def __init__(self, name, device, dtype):
        need(device, dtype)
        self.device, self.dtype, self.rng = device, dtype, generator(name)
        self.ours, self.theirs, self.inputs = OPERATORS[name]

    def pair(self, values):
        if values.dtype != np.float64:
            return tg.asarray(values, device=self.device), torch.tensor(values)
        tensor, rounded = put(values, self.dtype, self.device)
        return tensor, torch.tensor(rounded)

    def draw(self, kind):
        return np.asarray(kind(self.rng) if callable(kind) else self.rng.standard_normal(kind))

    def like(self, tensors):
        return zip(*(self.pair(self.draw(tuple(x.shape))) for x in tensors), strict=True)

    def at_a_point(self):
        values = [self.draw(kind) for kind in self.inputs]
        floats = [place for place, x in enumerate(values) if x.dtype == np.float64]

        def of_floats(function, inputs):
            def call(*given):
                return as_tuple(function(*(dict(enumerate(inputs)) | dict(zip(floats, given, strict=True))).values()))

            return call, tuple(inputs[place] for place in floats)

        return map(of_floats, (self.ours, self.theirs), zip(*map(self.pair, values), strict=True))

    def check(self, got, want, slack=1):
        for ours, theirs in zip(got, want, strict=True):
            assert (ours.shape, ours.dtype) == (tuple(theirs.shape), self.dtype)
            error = np.linalg.norm(ours.numpy() - theirs.numpy(force=True))
            assert error <= slack * TOLERANCE[self.dtype] * max(theirs.norm(), 1)


def pulled_back(function, cotangents):
    return lambda *x: tg.vjp(function, *x)[1](cotangents)


def pulled_back_in_torch(function, cotangents):
    return lambda *x: torch.autograd.functional.vjp(function, x, cotangents, create_graph=True)[1]


def check_vjp(problem):
    (ours, x), (theirs, their_x) = problem.at_a_point()
    g, their_g = problem.like(theirs(*their_x))
    problem.check(pulled_back(ours, g)(*x), pulled_back_in_torch(theirs, their_g)(*their_x))


def check_jvp(problem):
    (ours, x), (theirs, their_x) = problem.at_a_point()
    t, their_t = problem.like(their_x)
    problem.check(tg.jvp(ours, x, t)[1], torch.autograd.functional.jvp(theirs, their_x, their_t)[1])


def check_vmap(problem):
    """With all the inputs mapped, and with each alone. The batch is their last axis."""
    count = len(problem.inputs)
    for mapped in {tuple(range(count)), *((place,) for place in range(count))}:
        values = [
            np.stack([problem.draw(kind) for _ in range(BATCH)], -1) if place in mapped else problem.draw(kind)
            for place, kind in enumerate(problem.inputs)
        ]
        x, their_x = zip(*map(problem.pair, values), strict=True)
        got = tg.vmap(problem.ours, [-1 if place in mapped else None for place in range(count)])(*x)
        examples = [[a[..., i] if place in mapped else a for place, a in enumerate(their_x)] for i in range(BATCH)]
        want = zip(*(as_tuple(problem.theirs(*example)) for example in examples), strict=True)
        problem.check(as_tuple(got), map(torch.stack, want))


@pytest.fixture
def exact(name):
    return Problem(name, tg.device("cpu"), tg.float64)


@cases("check", [check_vjp, check_jvp, check_vmap])
@cases("name", OPERATORS)
def test_a_rule_in_float64(exact, check):
    check(exact)


@cases("name", OPERATORS)
def test_a_second_derivative_both_ways(exact):
    (ours, x), (theirs, their_x) = exact.at_a_point()
    g, their_g = exact.like(theirs(*their_x))
    t, their_t = exact.like(their_x)
    want = pulled_back_in_torch(pulled_back_in_torch(theirs, their_g), their_t)(*their_x)
    exact.check(pulled_back(pulled_back(ours, g), t)(*x), want, slack=100)
    exact.check(tg.jvp(pulled_back(ours, g), x, t)[1], want, slack=100)


@cases("name", OPERATORS)
def test_derivatives_and_vmap_commute(exact):
    (ours, x), (theirs, their_x) = exact.at_a_point()
    g, their_g = exact.like(theirs(*their_x))
    want = [torch.stack([each] * 2) for each in pulled_back_in_torch(theirs, their_g)(*their_x)]
    twice, g_twice = (tuple(tg.stack([each] * 2) for each in tensors) for tensors in (x, g))
    exact.check(tg.vmap(pulled_back(ours, g))(*twice), want)
    exact.check(pulled_back(tg.vmap(ours), g_twice)(*twice), want)


@cases("name", OPERATORS)
def test_the_rules_in_float32(name, device):
    if name not in ON_EVERY_DEVICE:
        need_hardware(device)
    problem = Problem(name, device, tg.float32)
    check_vjp(problem)
    if name in ("layer_norm", "take") or not device.target.emulated:
        check_jvp(problem)
    if name == "take" or not device.target.emulated:
        check_vmap(problem)


@cases("dtype", [tg.float16, tg.bfloat16])
@cases("name", IN_HALVES.split())
def test_halves_keep_their_dtype(name, dtype, device):
    if (name, dtype) != ("rms_norm", tg.bfloat16):
        need_hardware(device)
    check_vjp(Problem(name, device, dtype))
    if not device.target.emulated:
        check_jvp(Problem(name, device, dtype))


@cases("approximate", ["none", "tanh"])
def test_the_slope_of_gelu_at_each_point(approximate, device):
    need_hardware(device)
    x, values = put(np.concatenate([np.linspace(-12, 12, 4801), [-1e4, 1e4]]), tg.float32, device)
    want = torch.ops.aten.gelu_backward(torch.ones(len(values)).double(), torch.tensor(values), approximate=approximate)
    got = tg.grad(lambda a: tg.sum(tg.gelu(a, approximate=approximate)))(x)
    assert_each_close(got, want.numpy(), values, floor=3e-7)


def test_every_operator_is_in_the_table_or_has_a_reason():
    layers = r"attention|conv\w+|\w+_pool\dd|grouped_matmul|cross_entropy"  # See test_layer_gradients.py.
    image_layers = "batch_norm|group_norm|dropout|interpolate"  # See test_image_layers.py.
    no_floats_out = r"all|any|arg\w+|bit\w+|logical_\w+|is\w+|(not_)?equal|(less|greater)(_equal)?|nonzero"
    no_floats_in = r"arange|eye|(full|ones|zeros)(_like)?"
    no_operators = r"broadcast_shapes|devices?|load(_packed)?|missing_backends|result_type|save|synchronize"
    packed_weights = "quantized_matmul"  # The table holds arrays of floats alone.
    excused = "|".join([layers, image_layers, no_floats_out, no_floats_in, no_operators, packed_weights])
    members = vars(tg._core) | vars(tg.linalg)
    functions = {name for name, value in members.items() if isinstance(value, type(tg.sin)) and name[0] != "_"}
    assert len(functions) > 100
    missing = functions - {name.partition(":")[0] for name in OPERATORS}
    assert not [name for name in missing if not re.fullmatch(excused, name)]

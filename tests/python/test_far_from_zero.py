"""Statistics of data whose mean dwarfs its spread, or whose squares leave the range of float32."""

from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper

import tegula as tg
from oracle import assert_close, assert_each_close, cases, generator, need_hardware, put


def hard_rows(length):
    noise = generator(length).standard_normal(length)
    lone = np.arange(length) == 0
    rows = [np.full(length, 12345.678), np.full(length, -3e25), noise + 1e7, noise * 1e-3 - 4321, 1e7 + lone]
    return np.array([*rows, np.where(lone, 777.7, noise * 1e-3), noise * 1e-15, noise * 1e15])


def centred(x, axis=-1):
    shifted = x - x.detach().median(axis, keepdim=True).values
    return shifted - shifted.mean(axis, keepdim=True)


def rms_norm(x, eps=1e-5):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def check_each_row(ours, theirs, values, device, dtype=tg.float32):
    """The result and the gradient. No row may hide behind a larger one."""
    x, a = put(values, dtype, device)
    a = torch.tensor(a, requires_grad=True)
    (y, pull_back), want = tg.vjp(ours, x), theirs(a)
    g, their_g = put(generator("cotangent").standard_normal(want.shape), dtype, device)
    for got, wanted in [(y, want), (pull_back(g)[0], torch.autograd.grad(want, a, torch.tensor(their_g))[0])]:
        for row, right in zip(got.numpy(), wanted.detach().numpy(), strict=True):
            assert_close(tg.asarray(row, dtype, "cpu"), right, dtype)


@cases("length", [3, 1000, 5000])
def test_var(device, length):
    if length != 1000:
        need_hardware(device)
    check_each_row(lambda x: tg.var(x, -1), lambda x: centred(x).square().mean(-1), hard_rows(length), device)


def test_var_of_columns_and_of_all(device):
    x, a = put(generator().standard_normal((3000, 5)) + 1e7, tg.float32, device)
    assert_close(tg.var(x, 0, correction=1), a.var(0, ddof=1), tg.float32)
    assert_close(tg.var(x), a.var(), tg.float32)


@cases("length", [1000, 20_000])
def test_layer_norm(device, length):
    if length != 1000:
        need_hardware(device)
    check_each_row(tg.layer_norm, lambda x: rms_norm(centred(x)), hard_rows(length), device)


def test_batch_norm(device):
    need_hardware(device)
    check_each_row(lambda x: tg.batch_norm(x.T).T, lambda x: rms_norm(centred(x)), hard_rows(1000), device)


def test_layer_norm_of_equal_halves(device):
    assert not tg.layer_norm(put(np.full((2, 1000), 60000), tg.float16, device)[0]).numpy().any()


@cases("eps, sizes", [(1e-5, [1e-30, 1, 1e18, 1e20, 1e33]), (1e-12, [1e-6, 1e30]), (0, [1e-30, 1, 1e35])])
def test_norms_whose_squares_leave_the_range(device, eps, sizes):
    values = np.outer(sizes, generator().standard_normal(100))
    check_each_row(lambda x: tg.rms_norm(x, eps=eps), lambda x: rms_norm(x, eps), values, device)
    if not device.target.emulated:
        check_each_row(lambda x: tg.layer_norm(x, eps=eps), lambda x: rms_norm(centred(x), eps), values, device)


@cases(
    "length, dtype",
    [(100, tg.float32), (2, tg.float32), (3000, tg.float32), (200_000, tg.float32), (100, tg.bfloat16)],
)
def test_norms_of_the_largest_numbers(device, length, dtype):
    if (length, dtype) != (100, tg.float32):
        need_hardware(device)
    noise = generator().uniform(-1, 1, length)
    x, a = put([noise * 3.3e38, np.sign(noise) * 3.3e38, 2e38 + noise * 1e38, noise * 1e36, noise], dtype, device)
    a = torch.tensor(a)
    for got, want in [(tg.rms_norm(x, eps=1e-5), rms_norm(a)), (tg.layer_norm(x, eps=1e-5), rms_norm(centred(a)))]:
        for row, right in zip(got.numpy(), want.numpy(), strict=True):
            assert_close(tg.asarray(row, dtype, "cpu"), right, dtype)


def test_a_huge_row_is_normed_within_a_product(device):
    x, a = put(generator().standard_normal((1, 256)) * 1e37, tg.float32, device)
    w, b = put(generator("weights").standard_normal((64, 256)), tg.float32, device)
    assert_close(tg.rms_norm(x) @ w.T, rms_norm(torch.tensor(a)).numpy() @ b.T, tg.float32)


@cases("name", ["logsumexp", "softmax", "log_softmax"])
def test_exponentials(device, name):
    if name == "softmax":
        need_hardware(device)
    values = generator().standard_normal(50) * 3 + np.array([[1e7], [-1e5], [1e30]])

    def theirs(x):
        top = x.detach().amax(-1, keepdim=True)
        return getattr(torch, name)(x - top, -1) + (top[:, 0] if name == "logsumexp" else 0)

    check_each_row(lambda x: getattr(tg, name)(x, -1), theirs, values, device)


def test_cross_entropy_far_out_and_of_confident_answers(device):
    values = np.array([[1e7, 1e7 + 1, 1e7 - 2], [0, -20, -21], [-3e4, -3e4 - 15, -np.inf], [-50, 0, 1]])
    targets = tg.zeros(4, dtype=tg.int32, device=device)
    check_each_row(
        lambda x: tg.cross_entropy(x, targets, reduction="none"),
        lambda x: F.softplus((x[:, 1:] - x[:, :1]).logsumexp(1), threshold=100),
        values,
        device,
    )


def test_logsumexp_near_zero(device):
    x, a = put([[0, -20, -30]], tg.float32, device)
    assert_close(tg.logsumexp(x, 1), np.log1p(np.exp(a[:, 1:]).sum(1)), tg.float32)


@cases("dtype", [tg.int8, tg.int32, tg.int64, tg.uint64])
def test_integers(device, dtype):
    if dtype in (tg.int8, tg.uint64):
        need_hardware(device)
    least, most = np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    rows = [[most, most - 1, most - 2], [least, least + 3, least], [least, most, 0], [most, most, most]]
    means = [Fraction(sum(row), 3) for row in rows]
    spreads = [sum((n - mean) ** 2 for n in row) / 3 for row, mean in zip(rows, means, strict=True)]
    x = tg.asarray(np.array(rows, dtype.name), device=device)
    assert_each_close(tg.mean(x, 1), np.array(means, float), np.array(rows, float))
    assert_each_close(tg.var(x[:2], 1), np.array(spreads[:2], float), np.array(rows[:2], float))
    if dtype in (tg.int8, tg.int32):
        assert_each_close(tg.var(x, 1), np.array(spreads, float), np.array(rows, float))


def test_products_whose_parts_leave_the_range(device):
    values = [[1e-30, 1e-30, 1e30, 1e30], [1e30, 1e30, 1e-30, 1e-30], [1e-25, 1e-25, 3, 2], [1e30, 1e30, 0, 1e-30]]
    x, a = put(values, tg.float32, device)
    others = np.stack([np.delete(a, place, 1).prod(1) for place in range(4)], 1)
    assert_each_close(tg.prod(x, 1), a.prod(1), a)
    assert_each_close(tg.grad(lambda x: tg.sum(tg.prod(x, 1)))(x), others, a)
    if not device.target.emulated:
        one, places = tg.ones(1, device=device), tg.zeros(4, dtype=tg.int32, device=device)
        assert_each_close(tg.grad(lambda x: tg.scatter_mul(one, places, x)[0])(x[2]), others[2], a[2])


@cases("length", [10_000, 1_000_000])
def test_long_products(device, length):
    if length > 10_000:
        need_hardware(device)
    noise = generator().standard_normal(length)
    inverses = np.where(np.arange(length) % 2, 1.3, -1 / 1.3)
    x, a = put([1 + noise * 1e-4, 1 + noise * 1e-6, np.full(length, 1 + 20 / length), inverses], tg.float32, device)
    want = a.prod(1)
    assert_each_close(tg.prod(x, 1), want, a)
    assert_each_close(tg.grad(lambda x: tg.sum(tg.prod(x, 1)))(x), want[:, None] / a, a)
    if not device.target.emulated:
        places = tg.zeros(length, dtype=tg.int32, device=device)
        assert_each_close(tg.scatter_mul(tg.ones((4, 1), device=device), places, x, axis=1)[:, 0], want, a)


def test_special_values_in_a_long_scatter_mul(device):
    ends = [[0, -1], [np.inf, -2], [np.inf, 0], [np.nan, 1], [1e30, 1e30], [1e-30, -1e-30], [-3, -7], [3e38, 1]]
    there_and_back = [1e30] * 100 + [1e-30] * 100
    x, a = put([row + there_and_back for row in ends], tg.float32, device)
    target, places = put([[1, 0.1]] * 8, tg.float32, device)[0], tg.zeros(202, dtype=tg.int32, device=device)
    got = tg.scatter_mul(target, places, x, axis=1)
    with np.errstate(invalid="ignore"):
        assert_each_close(got[:, 0], a[:, 0] * a[:, 1] * (a[0, 2] * a[0, -1]) ** 100, a)
    assert got[:, 1].tolist() == target[:, 1].tolist()


def test_derivative_of_a_batch_of_long_scatter_muls():
    x, a = put(1 + generator().standard_normal((2, 10_000)) * 1e-4, tg.float32, "cpu")
    one, places = tg.ones(1, device="cpu"), tg.zeros(10_000, dtype=tg.int32, device="cpu")
    slopes = tg.vmap(tg.grad(lambda x: tg.scatter_mul(one, places, x)[0]))(x)
    assert_each_close(slopes, a.prod(1, keepdims=True) / a, a)


def test_a_product_whose_exponent_passes_int32():
    for factor, want in [(1e300, np.inf), (1e-300, 0)]:
        assert tg.prod(tg.full(3_000_000, factor, dtype=tg.float64, device="cpu")).item() == want


@cases("size", [1e-30, 1e25])
def test_the_norm_of_tiny_and_huge_gradients(device, size):
    x, a = put(generator().standard_normal((2, 50)) * size, tg.float32, device)
    (first, _), norm = tg.optim.clip_grad_norm([x[0], x[1]], 1.0)
    assert_close(norm, np.linalg.norm(a), tg.float32)
    assert_close(first, a[0] * min(1 / np.linalg.norm(a), 1), tg.float32)


def standardised(x, eps=1e-5):
    return rms_norm(centred(x), eps)


ONNX = {
    "LayerNormalization": ({"axis": 1}, [(2, 300)], lambda x: standardised(x.flatten(1))),
    "GroupNormalization": ({"num_groups": 1}, [(2,), (2,)], lambda x: standardised(x.flatten(1)) + 1),
    "InstanceNormalization": ({}, [(2,), (2,)], lambda x: standardised(x) + 1),
    "RMSNormalization": ({}, [(300,)], rms_norm),
    "MeanVarianceNormalization": ({"axes": [2]}, [], lambda x: standardised(x, 1e-18)),
    "LpNormalization": ({}, [], lambda x: F.normalize(x, dim=-1)),
    "ReduceL2": ({}, [], lambda x: x.norm()),
}


@cases("name", ONNX)
def test_onnx(device, name):
    if name != "LayerNormalization":
        need_hardware(device)
    attributes, shapes, theirs = ONNX[name]
    names = [f"x{i}" for i in range(1 + len(shapes))]
    *inputs, output = (helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in [*names, "y"])
    graph = helper.make_graph([helper.make_node(name, names, ["y"], **attributes)], "", inputs, [output])
    contents = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]).SerializeToString()
    model = tg.onnx.load(contents, device=device)
    noise = generator().standard_normal((1, 2, 300))
    for values in (noise + 1e7, np.full_like(noise, 12345.678), noise * 1e25):
        x, a = put(values, tg.float32, device)
        y = model(dict(zip(names, [x, *(tg.ones(shape, device=device) for shape in shapes)], strict=True)))["y"]
        assert_close(y, theirs(torch.tensor(a)).reshape(y.shape).numpy(), tg.float32)


def normal_distribution(x):
    return torch.special.erfc(-x / 2**0.5) / 2


TAILS = {
    "gelu": (tg.gelu, lambda x: x * normal_distribution(x), -12.9),
    "gelu_tanh": (
        lambda x: tg.gelu(x, approximate="tanh"),
        lambda x: x * torch.sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
        -8,
    ),
    "silu": (tg.silu, F.silu, -87),
    "softplus": (lambda x: tg.logaddexp(x, 0), F.softplus, -87),
}


@cases("name", TAILS)
def test_activations_far_to_the_left(device, name):
    ours, theirs, least = TAILS[name]
    x, a = put(np.linspace(least, -1.5, 2000), tg.float32, device)
    exact = torch.tensor(a, requires_grad=True)
    want = theirs(exact)
    assert_each_close(ours(x), want.detach().numpy(), a)
    assert_each_close(tg.grad(lambda x: tg.sum(ours(x)))(x), torch.autograd.grad(want.sum(), exact)[0].numpy(), a)


@cases("dtype, least, tolerance", [(tg.bfloat16, -12.9, 1e-2), (tg.float64, -37, 1e-11)])
def test_gelu_far_to_the_left_in_other_dtypes(dtype, least, tolerance):
    x, a = put(np.linspace(least, 5, 2000), dtype, "cpu")
    np.testing.assert_allclose(tg.gelu(x).numpy(), a * normal_distribution(torch.tensor(a)).numpy(), tolerance)

"""Products with GGUF's quantised types, which stay packed, against the gguf package's dequantisation."""

import gguf
import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from gguf_files import QUANTISED, Type, random_blocks, write
from oracle import need_hardware, put, raises


def load(folder, kind, shape, device):
    blocks = random_blocks(kind, shape)
    tensors = tg.load_packed(write(folder / "x.gguf", {"w": (kind, blocks), "bias": np.float32([1])}), device=device)
    assert list(tensors) == ["w"]
    assert (tensors["w"].type, tensors["w"].length) == (kind, shape[-1])
    assert tensors["w"].words.size * 4 < 1.1 * blocks.size
    return tensors["w"], gguf.dequantize(blocks, Type[kind]).astype(np.float64)


def error(got, want):
    return np.linalg.norm(got.astype(tg.float32).numpy() - want) / np.linalg.norm(want)


@pytest.mark.parametrize("kind", QUANTISED)
def test_quantized_matmul(tmp_path, kind, device):
    if kind not in ("Q2_K", "IQ4_XS"):
        need_hardware(device)
    w, weights = load(tmp_path, kind, (40, 768), device)
    cases = [(1, tg.float32, 1e-5), (3, tg.float16, 2e-3), (20, tg.bfloat16, 1e-2), (70, tg.bfloat16, 1e-2)]
    if device.target.emulated:
        cases = [cases[0 if kind == "Q2_K" else 2]]
    for rows, dtype, bound in cases:
        x, exact = put(np.random.default_rng(rows).normal(size=(rows, 768)), dtype, device)
        got = tg.quantized_matmul(x, w)
        assert got.dtype == dtype
        assert error(got, np.asarray(exact) @ weights.T) < bound


@pytest.mark.parametrize(
    ("kind", "rows", "length", "dtype"),
    [
        ("Q4_0", 1, 2592, tg.bfloat16),
        ("Q4_K", 1, 2560, tg.float16),
        ("Q6_K", 1, 1280, tg.bfloat16),
        ("Q2_K", 2, 1280, tg.bfloat16),
        ("MXFP4", 1, 2880, tg.bfloat16),
        ("MXFP4", 1, 736, tg.float16),
        ("IQ4_NL", 1, 1120, tg.bfloat16),
        ("Q4_K", 12, 2304, tg.bfloat16),
        ("MXFP4", 40, 736, tg.float16),
        ("Q5_K", 150, 256, tg.bfloat16),
    ],
)
def test_a_normed_and_gated_layer_whose_sizes_fit_no_tile(tmp_path, kind, rows, length, dtype, device):
    need_hardware(device)
    both, weights = load(tmp_path, kind, (2, 70, length), device)
    x, _ = put(np.random.default_rng(rows).normal(0.5, size=(rows, length)), dtype, device)

    def layer(x, words):
        gate, up = (tg.quantized_matmul(tg.rms_norm(x), tg.PackedTensor(words[i], kind, length)) for i in range(2))
        return gate - up

    normed = tg.rms_norm(x).astype(tg.float32).numpy()
    bound = 2e-3 if dtype == tg.float16 else 1e-2
    assert error(tg.jit(layer)(x, both.words), normed @ (weights[0] - weights[1]).T) < bound


def test_a_long_prompt(tmp_path, device):
    need_hardware(device)
    w, weights = load(tmp_path, "Q6_K", (1024, 512), device)
    x, exact = put(np.random.default_rng(0).normal(size=(8, 512)), tg.bfloat16, device)
    rows = 16384 if device.name != "cpu" else 256
    got = tg.quantized_matmul(tg.reshape(tg.broadcast_to(x, (rows // 8, 8, 512)), (rows, 512)), w)
    assert error(got[-8:], np.asarray(exact) @ weights.T) < 1e-2


def explain_on_h100(kind, rows, **options):
    words = {"Q4_0": 576, "Q6_K": 840}[kind]
    product = tg.jit(lambda x, words: tg.quantized_matmul(x, tg.PackedTensor(words, kind, 4096)))
    x = tg.zeros((rows, 4096), dtype=tg.bfloat16, device="cpu")
    return product.explain(x, tg.zeros((8192, words), dtype=tg.uint32, device="cpu"), **options)


@pytest.mark.parametrize("rows", [1, 8, 50, 500])
def test_an_h100_unpacks_weights_straight_into_its_matrix_units(rows):
    source = str(explain_on_h100("Q4_0", rows, emit="cuda"))
    assert ("mma.sync" if rows <= 16 else "wgmma") in source
    assert "= stage" not in str(explain_on_h100("Q4_0", rows, after="pipeline_loads"))


def test_many_rows_repay_unpacking_once():
    plans = [explain_on_h100("Q6_K", rows, emit="cuda").graph for rows in (64, 8192)]
    assert ["unpack" in plan for plan in plans] == [False, True]


@tl.kernel
def expert_product(x, words, y, *, kind, length, step, shift=0):
    expert = tl.block_id(0)
    total = tl.zeros((4, 16), tg.float32)
    for k in tl.range(shift, length, step):
        total = tl.dot(x[:4, k : k + step], tl.load_packed(words, kind, length, [expert, 0, k], (16, step)).T, total)
    y[expert, :4, :16] = total


@pytest.mark.parametrize(("kind", "step"), [("Q4_K", 512), ("Q6_K", 64), ("Q5_0", 96), ("MXFP4", 128), ("IQ4_NL", 32)])
def test_a_users_kernel_reads_them(tmp_path, kind, step, device):
    if kind != "Q6_K":
        need_hardware(device)
    w, weights = load(tmp_path, kind, (2, 13, 768), device)
    x, exact = put(np.random.default_rng(0).normal(size=(4, 768)), tg.float32, device)
    out = tg.out((2, 4, 13), tg.float32)
    (y,) = tg.launch(expert_product, 2, x, w.words, out, kind=w.type, length=w.length, step=step)
    assert error(y, np.asarray(exact) @ weights.mT) < 1e-5


def test_refusals(tmp_path):
    w, _ = load(tmp_path, "Q4_K", (2, 16, 512), "cpu")
    x = tg.ones((4, 512), device="cpu")

    def run(**options):
        options = {"kind": "Q4_K", "length": 512, "step": 256} | options
        return tg.launch(expert_product, 2, x, w.words, tg.out((2, 4, 16), tg.float32), **options)[0].numpy()

    for code, message, options in [
        ("invalid_argument", "'Q9_K' is not a quantised type", {"kind": "Q9_K"}),
        ("invalid_argument", "blocks of 256, so their length cannot be 500", {"length": 500}),
        ("invalid_argument", "multiple of 256 or a power of two from 32 up, not 96", {"step": 96}),
        ("out_of_range", "rows of 512 weights of Q6_K have 108 words, not 76", {"kind": "Q6_K"}),
        ("out_of_range", "256 columns cannot start at column 32", {"shift": 32}),
    ]:
        with raises(code, message):
            run(**options)
    with raises("invalid_argument", "not one matrix of Q4_K"):
        tg.quantized_matmul(x, w)
    first = tg.PackedTensor(w.words[0], w.type, w.length)
    with raises("invalid_argument", r"shape \[4, 256\] cannot be multiplied by rows of 512"):
        tg.quantized_matmul(x[:, :256], first)
    with raises("invalid_argument", "not int32"):
        tg.quantized_matmul(x.astype(tg.int32), first)
    assert tg.quantized_matmul(x[:0], first).shape == (0, 16)

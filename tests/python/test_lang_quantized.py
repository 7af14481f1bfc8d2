"""Quantised operands of kernels, against NumPy."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl
from oracle import need_hardware, raises

N, K = 16, 128  # The weights, as float32, fit the least shared memory that WebGPU allows.
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
CODEBOOK = tuple(np.float32(np.tan(np.linspace(-1.2, 1.3, 16))).tolist())


def float8_values(exponent_bits):
    """Of the codes with finite values, and otherwise NaN."""
    codes, mantissa_bits = np.arange(256), 7 - exponent_bits
    exponent, fraction = (codes & 127) >> mantissa_bits, codes % 2**mantissa_bits / 2**mantissa_bits
    size = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) + 1 - 2 ** (exponent_bits - 1))
    return np.where((codes & 127) >= (127 if exponent_bits == 4 else 124), np.nan, np.where(codes > 127, -size, size))


def pack(codes, bits, interleave, word):
    fields = codes.reshape(len(codes), -1, 8 // bits, interleave) << bits * np.arange(8 // bits)[:, None]
    return fields.sum(2).astype(np.uint8).reshape(len(codes), -1).view(word)


def spread(blocks):
    return blocks.repeat(N // blocks.shape[0], 0).repeat(K // blocks.shape[1], 1).astype(np.float64)


@dataclass
class Format:
    values: np.ndarray  # Of each code.
    word: type
    block: tuple = (1, 32)
    scale: type = np.float16
    options: dict = field(default_factory=dict)
    with_tile_of: str = ""  # "zeros" or "offsets".

    def make(self):
        """The arrays that a kernel loads, by their names in a `QuantizedTile`, and the weights."""
        random = np.random.default_rng(0)
        bits, blocks = self.options.get("bits", 8), (N // self.block[0], K // self.block[1])
        codes = random.choice(np.flatnonzero(np.isfinite(self.values)), (N, K))
        arrays = {"codes": pack(codes % 2**bits, bits, self.options.get("interleave", 1), self.word)}
        if high_bits := len(self.values).bit_length() - 1 - bits:
            arrays["high_bits"] = pack(codes >> bits, high_bits, 4, np.uint32)
        if self.scale is np.uint8:
            arrays["scales"] = random.integers(120, 130, blocks, np.uint8)
            scales = 2 ** (spread(arrays["scales"]) - 127)
        else:
            arrays["scales"] = random.normal(0, 0.1, blocks).astype(self.scale)
            scales = spread(arrays["scales"])
        weights = scales * (self.values[codes] - self.options.get("zeros", 0))
        if self.with_tile_of == "zeros":
            arrays["zeros"] = random.integers(0, 16, blocks, np.uint8)
            weights -= scales * spread(arrays["zeros"])
        if self.with_tile_of == "offsets":
            arrays["offsets"] = random.normal(0, 1, (N, 2)).astype(self.scale)
            weights += spread(arrays["offsets"])
        return arrays, weights


def signed(bits):
    return np.roll(np.arange(2**bits) - 2 ** (bits - 1), 2 ** (bits - 1))


FORMATS = {
    "gptq": Format(np.arange(16), np.int32, (1, 64), options={"bits": 4}, with_tile_of="zeros"),
    "mxfp4": Format(E2M1, np.uint8, scale=np.uint8, options={"bits": 4, "encoding": "e2m1"}),
    "e4m3fn": Format(float8_values(4), np.uint32, (8, 64), np.float32, {"encoding": "e4m3fn"}),
    "e5m2": Format(float8_values(5), np.uint8, (16, 128), np.float32, {"encoding": "e5m2"}),
    "int8": Format(signed(8), np.int8, (1, 128), np.float32),
    "int4": Format(signed(4), np.uint16, (1, 16), options={"bits": 4, "encoding": "signed"}),
    "int2": Format(signed(2), np.uint32, (1, 64), options={"bits": 2, "encoding": "signed"}),
    "one_bit": Format(np.arange(2), np.uint8, (2, 8), options={"bits": 1, "zeros": 0.5, "interleave": 2}),
    "affine": Format(np.arange(16), np.uint32, options={"bits": 4, "zeros": 3}, with_tile_of="offsets"),
    "codebook": Format(
        np.array(CODEBOOK), np.uint32, (1, 64), options={"bits": 4, "table": CODEBOOK, "interleave": 16}
    ),
    "five_bits": Format(np.arange(32), np.uint32, options={"bits": 4, "zeros": 16, "interleave": 8}),
    "three_bits": Format(np.arange(8), np.uint32, (1, 16), options={"bits": 2, "zeros": 4, "interleave": 4}),
}


@tl.kernel
def multiply(x, product, weights, *views, names, shapes, rows, axis, options):
    w = tl.QuantizedTile(
        **{name: tl.load(view, [0, 0], shape) for name, view, shape in zip(names, views, shapes, strict=True)},
        axis=axis,
        **dict(options),
    )
    w = w if axis == 0 else w.T
    assert w.shape == (K, N)
    product[:rows, :N] = tl.dot(x[:rows, :K], w, 1)
    weights[:K, :N] = tl.dequantize(w)


def check(device, name, rows, dtype="float32", axis=1):
    arrays, weights = FORMATS[name].make()
    arrays = {key: array if axis == 1 else array.T.copy() for key, array in arrays.items()}
    x = tg.asarray(np.random.default_rng(1).normal(size=(rows, K)), dtype=dtype, device=device)
    product, got = tg.launch(
        multiply,
        1,
        x,
        tg.out((rows, N), tg.float32),
        tg.out((K, N), tg.float32),
        *(tg.asarray(array, device=device) for array in arrays.values()),
        names=tuple(arrays),
        shapes=tuple(array.shape for array in arrays.values()),
        rows=rows,
        axis=axis,
        options=tuple(FORMATS[name].options.items()),
    )
    np.testing.assert_allclose(got.numpy(), weights.T, rtol=2e-7, atol=2e-7 if name == "affine" else 0)
    want = 1 + x.astype(tg.float32).numpy() @ weights.T
    bound = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1e-2}[dtype if rows > 1 else "float32"]
    assert np.linalg.norm(product.numpy() - want) < bound * np.linalg.norm(want)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(device, name):
    if name not in ("gptq", "mxfp4", "e4m3fn"):
        need_hardware(device)
    check(device, name, 1, "bfloat16")
    if not device.target.emulated:
        check(device, name, 3)
        check(device, name, 64, "bfloat16")


@pytest.mark.parametrize("name", FORMATS)
def test_narrowest_vectors_of_the_cpu(name):
    check(tg.device("cpu", baseline=True), name, 1)


@pytest.mark.parametrize("rows", [1, 16])
def test_codes_packed_down_the_columns(device, rows):
    need_hardware(device)
    check(device, "gptq", rows, "float16", axis=0)


def test_left_operand_in_a_loop_beyond_the_edge(device):
    need_hardware(device)

    @tl.kernel
    def kernel(codes, scales, x, y, parts):
        total, own = tl.zeros((16, 16), tg.float32), tl.zeros((2, 16), tg.float32)
        for step in range((x.shape[0] + 63) // 64):
            w = tl.QuantizedTile(
                codes[:16, step * 8 : step * 8 + 8], scales[:16, step * 2 : step * 2 + 2], zeros=8, bits=4
            )
            total += w @ x[step * 64 : step * 64 + 64, :16]
            own += tl.partial_dots(x[step * 64 : step * 64 + 64, :1].T, w.T)
        y[:16, :16] = total
        parts[:2, :16] = own

    random = np.random.default_rng(2)
    codes, scales, x = (
        random.integers(16, size=(13, 160)),
        random.integers(-4, 5, (13, 5)),
        random.integers(9, size=(160, 7)),
    )
    arrays = [pack(codes, 4, 1, np.uint32), np.float16(scales), np.float16(x)]
    outs = [tg.out((13, 7), tg.float32), tg.out((2, 13), tg.float32)]
    y, parts = tg.launch(kernel, 1, *(tg.asarray(array, device=device) for array in arrays), *outs)
    weights = (codes - 8) * scales.repeat(32, 1)
    np.testing.assert_array_equal(y.numpy(), weights @ x)
    groups = (weights * x[:, 0]).reshape(13, 5, 32).sum(2).T
    np.testing.assert_array_equal(parts.numpy(), [groups[::2].sum(0), groups[1::2].sum(0)])


def test_special_values(device):
    @tl.kernel
    def kernel(codes, exponents, y):
        y[:1, :256] = tl.dequantize(tl.QuantizedTile(codes[:1, :256], encoding="e4m3fn"))
        y[1:2, :256] = tl.dequantize(tl.QuantizedTile(tl.full((1, 256), 1, tg.uint8), exponents[:1, :256]))

    every = np.arange(256, dtype=np.uint8)[None]
    inputs = [tg.asarray(array, device=device) for array in (every, np.maximum(every, 1))]
    (y,) = tg.launch(kernel, 1, *inputs, tg.out((2, 256), tg.float32))
    np.testing.assert_array_equal(y.numpy(), [float8_values(4), [2**-126, *2.0 ** np.arange(-126, 128), np.nan]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"bits": 3}, "codes have 1, 2, 4 or 8 bits, not 3"),
        (lambda: {"codes": tl.zeros((4, 8), tg.float32)}, r"must be a matrix of integers.*not float32\[4, 8\]"),
        (lambda: {"scales": tl.zeros((4, 3), tg.float16)}, r"scales have shape \[4, 3\].*matrix of \[4, 32\]"),
        (lambda: {"scales": tl.zeros((4, 2), tg.int32)}, "scales must be floats, or uint8 for E8M0, not int32"),
        (lambda: {"zeros": tl.zeros(4, tg.int32)}, r"zeros have shape \[4\]"),
        (lambda: {"encoding": "e2m1"}, "codes of e2m1 have 4 bits, not 8"),
        (lambda: {"encoding": "fp4"}, "fp4"),
        (lambda: {"bits": 2, "table": [1, 2]}, r"need a table of shape \[4\], not \[2\]"),
        (lambda: {"interleave": 64}, "divides the 32 bytes of codes, not 64"),
        (lambda: {"bits": 4, "high_bits": tl.zeros((4, 2), tg.uint32)}, "interleave of at least 4"),
        (lambda: {"bits": 4, "interleave": 4, "high_bits": tl.zeros((4, 3), tg.uint32)}, "not one or two for each"),
    ],
)
def test_refusals(options, message):
    @tl.kernel
    def kernel(y):
        y[:4, :32] = tl.dequantize(tl.QuantizedTile(**{"codes": tl.zeros((4, 8), tg.uint32)} | options()))

    with raises("invalid_argument", message):
        tg.launch(kernel, 1, tg.out((4, 32), tg.float32), device="cpu")

"""The SPIR-V of a card that the tests' devices are unlike: it has 32 lanes, 48 KiB, and matrices of both halves."""

import subprocess
import sys
from pathlib import Path

import pytest

import tegula as tg

TOOLS = Path(sys.executable).parent


def attention_gradient(q, k, v):
    return tg.grad(lambda *x: tg.sum(tg.attention(*x, causal=True).astype(tg.float32)), argnums=(0, 1, 2))(q, k, v)


CASES = {
    "product": (tg.matmul, [(4096, 4096)] * 2),
    "ragged product": (lambda a, b: a @ b.T, [(77, 1001), (3001, 1001)]),
    "attention": (lambda q, k, v: tg.attention(q, k, v, causal=True), [(1, 8, 2048, 128)] * 3),
    "wide attention": (tg.attention, [(1, 8, 1024, 256)] * 3),
    "attention's gradient": (attention_gradient, [(1, 8, 1024, 128)] * 3),
    "convolution": (lambda x, w: tg.conv2d(x, w, padding=1), [(8, 64, 56, 56), (128, 64, 3, 3)]),
}


@pytest.mark.parametrize(
    ("case", "dtype"), [*((case, tg.float16) for case in CASES), ("product", tg.bfloat16), ("attention", tg.bfloat16)]
)
def test_half_precision_takes_cooperative_matrices_in_valid_spirv(case, dtype):
    function, shapes = CASES[case]
    operands = [tg.zeros(shape, dtype=dtype, device="cpu") for shape in shapes]
    kernels = tg.jit(function).explain(*operands, emit="spirv").kernels
    assert any("OpCooperativeMatrixMulAddKHR" in kernel.source for kernel in kernels)
    for kernel in kernels:
        options = ["--target-env", "vulkan1.3", "-"]
        words = subprocess.check_output([TOOLS / "spirv-as", "-o", "-", *options], input=kernel.source.encode())
        subprocess.run([TOOLS / "spirv-val", *options], input=words, check=True)

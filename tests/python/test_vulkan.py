"""The SPIR-V of a card that the tests' devices are unlike: it has 32 lanes, 48 KiB, and matrices of both halves."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tegula as tg
from gguf_files import random_blocks, write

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
    assert_valid(kernels)


def assert_valid(kernels):
    for kernel in kernels:
        options = ["--target-env", "vulkan1.3", "-"]
        words = subprocess.check_output([TOOLS / "spirv-as", "-o", "-", *options], input=kernel.source.encode())
        subprocess.run([TOOLS / "spirv-val", *options], input=words, check=True)


def loop_of(case):
    """The thread IR of the case's one kernel, from its loop on."""
    function, shapes = CASES[case]
    operands = [tg.zeros(shape, dtype=tg.float16, device="cpu") for shape in shapes]
    (kernel,) = tg.jit(function).explain(*operands, emit="spirv", after="lower").kernels
    return kernel.source.partition("loop {")[2]


def test_attention_takes_one_barrier_for_each_product():
    assert len(re.findall(r"^ *barrier$", loop_of("attention"), re.MULTILINE)) == 2


def test_a_product_loads_whole_tiles_without_guards_and_after_its_barriers():
    loop = loop_of("product")
    guards = re.findall(r"load_global \w+, (\w+)", loop)
    assert guards.count("1") == len(guards) / 2 > 0
    assert loop.rindex("barrier") < loop.index("load_global")


@pytest.mark.parametrize(("kind", "in_pairs"), [("Q4_K", True), ("MXFP4", False)])
def test_one_row_of_integer_codes_takes_cooperative_matrices(tmp_path, kind, in_pairs):
    """Pairs of FP4 would pass through subnormals, which Vulkan may flush."""
    path = write(tmp_path / "w.gguf", {"w": (kind, random_blocks(kind, (64, 2048)))})
    w, x = tg.load_packed(path, device="cpu")["w"], tg.zeros((1, 2048), dtype=tg.bfloat16, device="cpu")
    kernels = tg.jit(lambda x: tg.quantized_matmul(x, w)).explain(x, emit="spirv").kernels
    assert any("OpCooperativeMatrixMulAddKHR" in kernel.source for kernel in kernels) == in_pairs
    assert_valid(kernels)

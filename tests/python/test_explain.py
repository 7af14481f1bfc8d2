"""What `explain` shows of the GPU compiler. Without a GPU it compiles for an H100."""

import re
from pathlib import Path

import pytest

import tegula as tg
import tegula.lang as tl

PASSES = [
    "expand_dequantize",
    "pad_tiles",
    "orient_loads",
    "expand_skinny_dots",
    "skip_idle_steps",
    "swap_packed_operands",
    "choose_thread_block",
    "stage_operands",
    "stage_packed_loads",
    "stage_row_loads",
    "pipeline_loads",
    "specialise_warps",
    "rotate_loops",
    "defer_waits",
    "overlap_steps",
    "multicast_loads",
    "prefetch_loads",
    "lower",
]


def zeros(*shape, dtype=tg.bfloat16):
    return tg.zeros(shape, dtype=dtype, device="cpu")


def key_gradient(q, k, v):
    return tg.grad(lambda k: tg.sum(tg.attention(q, k, v)))(k)


@pytest.mark.parametrize(
    ("name", "operation", "function", "shapes"),
    [
        ("stage_operands", "= stage", tg.matmul, [(1024, 1024)] * 2),
        ("pipeline_loads", "= fetch", tg.matmul, [(1024, 1024)] * 2),
        ("specialise_warps", "release", tg.matmul, [(1024, 1024)] * 2),
        ("rotate_loops", "= start_dot", tg.attention, [(4, 16, 1024, 64)] * 3),
        ("stage_row_loads", "= unstage", key_gradient, [(4, 16, 1024, 64)] * 3),
        ("overlap_steps", "= start_dot", tg.matmul, [(1024, 1024)] * 2),
        ("prefetch_loads", "= prefetch", lambda x, w: x @ w.T, [(1, 4096), (4096, 4096)]),
        ("lower", "mma_async", tg.matmul, [(1024, 1024)] * 2),
    ],
)
def test_each_pass_shows_its_own_work(name, operation, function, shapes):
    def after(stage):
        return str(tg.jit(function).explain(*(zeros(*shape) for shape in shapes), after=stage))

    assert operation in after(name)
    assert operation not in after(PASSES[PASSES.index(name) - 1])


def test_an_unknown_pass_lists_the_known_ones():
    with pytest.raises(tg.Error, match=re.escape("no pass is called 'unroll'; the passes are " + ", ".join(PASSES))):
        tg.explain(zeros(4) + 1, after="unroll")


def test_a_cpu_has_no_passes():
    with pytest.raises(tg.Error, match="is for GPUs"):
        tg.explain(zeros(4) + 1, after="lower", target=tg.device("cpu").target)


@tl.kernel
def product(a, b, c, *, rows=128, until_large=False, use_tma=False):
    total, k = tl.zeros((rows, 128), tg.float32), tl.block_id(0) * 64
    while tl.max(total) < 100 if until_large else k < a.shape[1]:
        left = a[:rows, k : k + 64]
        total = tl.dot(left, b[:128, k : k + 64].T, total)
        k += 64
    c[:rows, :128] = total
    if use_tma:
        tl.atomic_add(c[:rows, 1:129], total, use_tma=True)


def report(columns=512, **constants):
    arguments = zeros(128, columns), zeros(128, 512), tg.out((128, 128), tg.float32)
    return str(product.explain(1, *arguments, emit="report", **constants))


def place_of(words):
    lines = Path(__file__).read_text().splitlines()
    return f"test_explain.py:{next(i for i, line in enumerate(lines, 1) if words in line)}: "


def test_a_report_tells_what_a_kernel_has_got():
    text = report()
    assert place_of("left = a") + "bfloat16[128, 64] arrives by TMA, 3 stages" in text
    assert "uses the matrix instruction m64n128k16 of a warpgroup" in text
    assert "threads: 256, and a producer of 128" in text
    assert int(re.search(r"shared memory: (\d+) bytes", text)[1]) >= 3 * 2 * 128 * 64 * 2
    assert re.search(r"registers: \d+ a thread, on sm_90a\nspills: 0 bytes", text)
    assert "lost" not in text


@pytest.mark.parametrize(
    ("options", "line", "reason"),
    [
        ({"columns": 511}, "left = a", "not known to be aligned to 16 bytes"),
        ({"until_large": True}, "left = a", "the `while` on line"),
        ({"rows": 32}, "total = tl.dot", "needs 64 rows"),
        ({"rows": 96}, "total = tl.dot", "25% of the product .* padded to powers of two"),
        ({"rows": 512}, "total = tl.dot", r"kept in memory; the largest tile is this float32\[512, 128\]"),
        ({"use_tma": True}, "tl.atomic_add(c", "TMA for this addition"),
    ],
)
def test_a_report_tells_what_was_lost_where_and_why(options, line, reason):
    assert re.search(re.escape(place_of(line)) + "lost: .*" + reason, report(**options))

"""What `explain` shows of the GPU compiler. Without a GPU it compiles for an H100."""

import re

import pytest

import tegula as tg

PASSES = [
    "expand_dequantize",
    "pad_tiles",
    "orient_loads",
    "expand_skinny_dots",
    "choose_thread_block",
    "stage_operands",
    "pipeline_loads",
    "specialise_warps",
    "rotate_loops",
    "overlap_steps",
    "prefetch_loads",
    "lower",
]


def zeros(*shape, dtype=tg.bfloat16):
    return tg.zeros(shape, dtype=dtype, device="cpu")


@pytest.mark.parametrize(
    ("name", "operation", "function", "shapes"),
    [
        ("stage_operands", "= stage", tg.matmul, [(1024, 1024)] * 2),
        ("pipeline_loads", "= fetch", tg.matmul, [(1024, 1024)] * 2),
        ("specialise_warps", "release", tg.matmul, [(1024, 1024)] * 2),
        ("rotate_loops", "= start_dot", tg.attention, [(4, 16, 1024, 64)] * 3),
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

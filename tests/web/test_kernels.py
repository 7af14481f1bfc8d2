"""Each family of kernels, and real models, in the browser against the CPU."""

import inspect
import json
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

import tegula as tg
import tegula.lang as tl

RANDOM = np.random.default_rng(0)
SPECIAL = np.float32([0, -0.0, 1, -1, 0.3, -2.5, 1e-20, 88, -100, 1e30, np.inf, -np.inf, np.nan])
EXTREME = np.int64([0, 1, -1, 7, -9, 2**31, -(2**31), 2**40 + 3, 2**63 - 1, -(2**63)])
CASES, RARE_CASES = [], []
SLOW = pytest.mark.skipif(not os.environ.get("TEGULA_SLOW_TESTS"), reason="it needs minutes and TEGULA_SLOW_TESTS=1")


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def below(bound, *shape):
    return RANDOM.integers(0, bound, shape)


def cpu(array):
    return tg.asarray(array, device="cpu")


def case(function):
    """A function whose defaults are its inputs."""
    CASES.append(function)


def rare(function):
    """The same, for rarer kernels, which SwiftShader takes too long to compile in every run."""
    RARE_CASES.append(function)


def inputs_of(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def assert_agree(got, want, tolerance=1e-5):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    exact = ~np.isfinite(want) if want.dtype == np.float32 else np.ones(want.shape, bool)
    np.testing.assert_array_equal(got[exact], want[exact])
    got, want = got[~exact].astype(np.float64), want[~exact].astype(np.float64)
    assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


# ruff: noqa: B008


@case
def integer_maths(a=EXTREME[:, None], b=EXTREME):
    narrow = a.astype(tg.int32)
    return a * b + (a >> 3), a // b, a % b, (narrow + (2**31 - 1)) << b.astype(tg.int32), a.astype(tg.float32) < b


@case
def narrow_dtypes(x=normal(7), flags=normal(7) > 0, small=below(256, 7).astype(np.uint8)):
    halves = x.astype(tg.float16), x.astype(tg.bfloat16)
    return *halves, flags ^ (x > 0), small + 200, small.astype(tg.int16) * -3, (x * 1e10).astype(tg.int32)


@case
def views_and_copies(x=normal(5, 6), row=normal(1, 6), at=np.array(3), none=normal(0, 3)):
    return x, x.T, x[1:, ::-2], tg.concat([x, x * 2], axis=1), tg.update_slice(x, row, [at, 0]), none, tg.sum(none, 0)


@rare
def padding_and_patterns(x=normal(5, 6)):
    return tg.pad(x, 2), tg.tril(x), tg.random.bits(tg.random.key(3, device="cpu"), 9)


@case
def reductions(x=normal(3, 9000), y=normal(9, 20)):
    return tg.sum(x), tg.logsumexp(y, 1)


@case
def norms(x=normal(5, 48), w=normal(48)):
    return tg.layer_norm(x.T), tg.rms_norm(x, w)


@case
def products(a=normal(33, 20), b=normal(20, 17)):
    """The manual and the C++ example have the form for a few rows."""
    return tg.gelu(a @ b)


@case
def attention(q=normal(1, 2, 1, 16), k=normal(1, 1, 40, 16), v=normal(1, 1, 40, 16), length=np.array([31])):
    """MiniLM has the form for many queries."""
    return tg.attention(q, k, v, causal=True, key_length=length)


@case
def convolutions(x=normal(1, 4, 9, 9), w=normal(5, 4, 3, 3), depthwise=normal(4, 1, 3, 3)):
    return tg.conv2d(x, w, padding=1), tg.conv2d(x, depthwise, groups=4), tg.max_pool2d(x, 2)


@case
def experts(x=normal(12, 16), w=normal(3, 16, 8), ids=below(3, 12)):
    return tg.grouped_matmul(x, w, ids)


@case
def gathers_and_scatters(x=normal(6, 4), ids=below(6, 20), rows=normal(20, 4)):
    return tg.take(x, ids, 0), tg.scatter_add(x, ids, rows)


@rare
def counts(ids=below(6, 20)):
    return tg.bincount(ids, length=6)


@case
def ordering(x=normal(2, 30)):
    return tg.cumsum(x, 1), *tg.top_k(x, 4)


@case
def eigenvalues(a=normal(6, 6)):
    values, vectors = tg.linalg.eigh(a)
    return values, abs(vectors)


@rare
def gradients(x=normal(3, 8), w=normal(8)):
    return tg.value_and_grad(lambda w: tg.mean(tg.tanh(x * w) ** 2))(w)


@tl.kernel
def collatz(starts, steps, longest):
    n, count = starts[tl.block_id(0)], 0
    row = starts[0:64].astype(tg.float32)
    while n > 1:  # Barriers within a loop whose length was loaded.
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        row = row / tl.sum(row)
        count += 1
    steps[tl.block_id(0)] = count * tl.max(row)
    tl.atomic_max(longest[0], count)


@tl.kernel
def threads_of_target(y):
    y[0] = tl.target().max_threads


@case
def own_kernels(starts=below(30, 8).astype(np.int32) + 1):
    return tg.launch(collatz, 8, starts, tg.out(8, tg.float32), tg.out(1, tg.int32, 0))


@rare
def long_ordering(x=normal(20_000), ids=below(9000, 20_000)):
    return tg.cumsum(abs(x)), tg.argsort(x), tg.scatter_add(tg.zeros(9000, device="cpu"), ids, x)


@rare
def long_attention(q=normal(1, 2, 150, 64), k=normal(1, 2, 2000, 64), mask=normal(150, 2000) > -1):
    return tg.attention(q, k, k, mask=mask), tg.attention(q[:, :, :1], k, k)


@rare
def large_products(a=normal(300, 260), x=normal(1, 32, 20, 20), w=normal(32, 40, 3, 3)):
    return a @ a.T, tg.conv_transpose2d(x, w, stride=2)


@rare
def layer_gradients(x=normal(1, 4, 20, 16), w=normal(4, 4, 3, 3)):
    def loss(x, w):
        y = tg.conv2d(x, w / 6, padding=1)
        return tg.sum(tg.max_pool2d(tg.attention(x, y, y, causal=True), 2) ** 2)

    return tuple(tg.grad(loss, argnums=(0, 1))(x, w))


@rare
def large_eigenvalues(a=normal(100, 100)):
    return tg.linalg.eigh(a).eigenvalues, *tg.linalg.max_offdiagonal(a)


@pytest.mark.parametrize("function", RARE_CASES)
def test_the_browser_finds_no_fault_in_the_wgsl(browser, site, function):
    tg.export_web(site, function, **{name: cpu(array) for name, array in inputs_of(function).items()})
    script = """
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const modules = sources.map((code) => device.createShaderModule({ code }));
        const reports = await Promise.all(modules.map((module) => module.getCompilationInfo()));
        device.destroy();
        return reports.map(({ messages }) => messages.map(({ message }) => message));"""
    divergent = """@compute @workgroup_size(2)
        fn main(@builtin(local_invocation_index) i: u32) { if i > 0 { workgroupBarrier(); } }"""
    control, *reports = browser.evaluate(script, sources=[divergent, *map(Path.read_text, site.glob("*.wgsl"))])
    assert "uniform control flow" in control[0]
    assert {tuple(report) for report in reports} == {()}


@pytest.mark.parametrize("function", CASES + [pytest.param(function, marks=SLOW) for function in RARE_CASES])
def test_a_family_of_kernels(browser, site, function):
    inputs = inputs_of(function)
    tensors = {name: cpu(array) for name, array in inputs.items()}
    tg.export_web(site, tg.jit(function), **tensors)
    want = function(**tensors)
    want = {f"output.{i}": x for i, x in enumerate(want)} if isinstance(want, tuple) else {"output": want}
    # The second run finds the first one's values in its memory.
    for got in browser.run(site, inputs, inputs):
        assert got.keys() == want.keys()
        for name, x in want.items():
            assert_agree(got[name], (x.astype(tg.float32) if x.dtype == tg.float16 else x).numpy())


def test_special_values(browser, site):
    def maths(x):
        functions = [tg.exp, tg.log, tg.log1p, tg.tanh, tg.erf, tg.sin, tg.sqrt, tg.relu]
        more = {"pow": x**3.0, "remainder": tg.fmod(x, 0.7), "times_zero": x * 0, "infinite": tg.minimum(x, tg.inf)}
        return {function.__name__: function(x) for function in functions} | more

    tg.export_web(site, maths, cpu(SPECIAL))
    (got,) = browser.run(site, {"x": SPECIAL})
    for name, want in maths(cpu(SPECIAL)).items():
        np.testing.assert_allclose(got[name], want.numpy(), rtol=1e-5, atol=1.2e-38, err_msg=name)


def test_a_kernel_is_recorded_for_the_browser_and_still_for_its_device(browser, site):
    def launch():
        return tg.launch(threads_of_target, 1, tg.out(1, tg.int32), device="cpu")[0]

    assert launch().item() == 1
    tg.export_web(site, launch)
    assert (browser.run(site, {})[0]["output"], launch().item()) == (256, 1)


@SLOW
def test_an_array_that_takes_two_bindings(browser, site):
    weights = np.zeros((33 << 10, 1 << 10), np.float32)
    weights[:, 0] = np.arange(len(weights))
    table, ids = cpu(weights), np.array([0, 32 << 10, -1])
    tg.export_web(site, lambda ids: tg.take(table, ids, 0), cpu(ids))
    np.testing.assert_array_equal(browser.run(site, {"ids": ids})[0]["output"], weights[ids])


def test_more_blocks_than_one_row_of_workgroups(browser, site):
    @tl.kernel
    def count(total):
        tl.hint(threads=1)
        tl.atomic_add(total[0], tl.block_id(1) + 1)

    tg.export_web(site, lambda: tg.launch(count, (23_003, 3), tg.out(1, tg.int32, 0), device="cpu")[0])
    assert browser.run(site, {})[0]["output"] == 23_003 * 6
    assert max(launch["workgroups"][1] for launch in json.loads((site / "plan.json").read_text())["launches"]) == 2


def test_minilm(browser, site, command, lack):
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        lack(f"the hub does not serve MiniLM: {error}")
    command("tegula", "export", path, "--web", site, "--shape", "input_ids=1,12")
    mask = (np.arange(12) < 9).astype(np.int64)[None]
    inputs = {"input_ids": below(20_000, 1, 12), "attention_mask": mask, "token_type_ids": 0 * mask}
    want = tg.onnx.load(path, device="cpu")(inputs)["last_hidden_state"].numpy()
    assert_agree(browser.run(site, inputs)[0]["last_hidden_state"], want, 1e-4)

"""Loading and running ONNX models, against ONNX Runtime."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx.reference import ReferenceEvaluator

import tegula as tg
from oracle import assert_close, assert_equal, cases, generator, raises
from tegula.onnx import backend

ROOT = Path(__file__).parents[2]


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')


def load(text, device="cpu", opset=18):
    return tg.onnx.load(parse(text, opset).SerializeToString(), device=device)


def floats(*shape):
    return generator(shape).standard_normal(shape, np.float32)


def agree(text, device, *calls, opset=18):
    """Gives the plan of the last call."""
    model = load(text, device, opset)
    session = onnxruntime.InferenceSession(parse(text, opset).SerializeToString())
    for inputs in calls:
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        for got, want in zip(model(arrays).values(), session.run(None, arrays), strict=True):
            assert_close(got, want, tg.float32) if want.dtype == np.float32 else assert_equal(got, want)
    return model.explain(arrays)


def test_shape_arithmetic_launches_nothing(device):
    text = """g (float[batch, length, 4] x) => (float[rows, 4] y) <int64[1] four = {4}, int64 one = {1}> {
        shape = Shape(x)  size = Size(x)  rows = Div(size, four)  wanted = Concat<axis = 0>(rows, four)
        length = Gather(shape, one)  real = Cast<to = 1>(length)  root = Sqrt(real)
        flat = Reshape(x, wanted)  y = Div(flat, root)
    }"""
    plan = agree(text, device, {"x": floats(1, 3, 4)}, {"x": floats(5, 7, 4)})
    assert (plan.launches, "cut:" in plan.graph) == (1, False)


def test_a_size_that_depends_on_values_cuts_the_program(device):
    text = """g (float[n] x) => (float[m] y) <float zero = {0}, float one = {1}> {
        sizes = Abs(x)  total = ReduceSum<keepdims = 0>(sizes)  steps = Range(zero, total, one)  y = Mul(steps, total)
    }"""
    plan = agree(text, device, *({"x": np.float32(x)} for x in [[1, -2], [0, 0], [30, 40], [1, -2]]))
    assert plan.graph.count("cut: Range") == 1


BRANCHES = """y = If(c) <then_branch = a () => (float[n] up) { up = Add(x, x) },
                          else_branch = b () => (float[n] down) { down = Neg(x) }>"""


def test_if(device):
    text = "g (float[n] x) => (float[n] y) <int64 two = {2}> { size = Size(x)  c = Greater(size, two) " + BRANCHES + "}"
    assert "cut:" not in agree(text, device, {"x": floats(2)}, {"x": floats(3)}).graph
    text = "g (float[n] x, bool c) => (float[n] y) {" + BRANCHES + "}"
    assert "cut: If" in agree(text, device, *({"x": floats(3), "c": c} for c in [True, False, True])).graph


def test_loop(device):
    text = """g (float[2] x, int64 most, bool start) => (float[2] y, float[n, 2] all) <float limit = {40}> {
        y, all = Loop(most, start, x) <body = b (int64 i, bool c, float[2] old)
                                                 => (bool go, float[2] new, float[2] each) {
            step = Cast<to = 1>(i)  moved = Add(old, step)  new = Mul(moved, x)  each = Identity(old)
            top = ReduceMax<keepdims = 0>(new)  go = Less(top, limit)
        }>
    }"""
    x = np.float32([1, 2])
    agree(
        text, device, *({"x": x, "most": most, "start": start} for most, start in [(2, True), (99, True), (3, False)])
    )


def test_scan(device):
    text = """g (float[3] start, float[3, n] x) => (float[3] y, float[3, n] all) {
        y, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                 scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] old, float[3] each) => (float[3] new, float[3] out) {
                new = Add(old, each)  out = Neg(new)
            }>
    }"""
    agree(text, device, {"start": floats(3), "x": floats(3, 4)})


def test_functions(device):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    text = f"""g (float[n] x) => (float[n] y) {{ t = own.Twice<slope = 0.5>(x)  y = own.Leak(t) }}
    {header} Twice <slope> (x) => (y) {{ t = own.Leak<slope: float = @slope>(x)  y = own.Leak<slope = 3.0>(t) }}
    {header} Leak <slope: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}"""
    assert_equal(load(text, device)(x=np.float32([-8, 8]))["y"], np.float32([-3, 8]))
    with raises("invalid_file", "own.Again calls itself"):
        load(f"g (float x) => (float y) {{ y = own.Again(x) }} {header} Again (x) => (y) {{ y = own.Again(x) }}")


@cases("key_batch", [2, 1])
def test_spelled_out_attention(device, key_batch):
    text = """g (float[2, 3, n, 16] q, float[b, 3, 16, n] k, float[b, 3, n, 16] v, float[2, 1, 1, n] mask)
        => (float[2, 3, n, 16] y) <float root = {4}> {
        product = MatMul(q, k)  scaled = Div(product, root)  scores = Add(scaled, mask)
        weights = Softmax<axis = -1>(scores)  y = MatMul(weights, v)
    }"""
    # The second row is padding throughout, which a finite mask turns into an even average.
    mask = np.float32([[0, 0, 0, 1, 1], [1] * 5]).reshape(2, 1, 1, 5) * np.finfo(np.float32).min
    inputs = {"q": floats(2, 3, 5, 16), "k": floats(key_batch, 3, 16, 5), "v": floats(key_batch, 3, 5, 16)}
    assert ("attention" in agree(text, device, inputs | {"mask": mask}).graph) == (key_batch == 2)


def test_a_query_without_keys_is_nan_as_the_model_says(device):
    text = """g (float[2, 3, 16] q, float[2, 16, 3] k, float[3, 3] mask) => (y) {
        product = MatMul(q, k)  scores = Add(product, mask)
        weights = Softmax<axis = -1>(scores)  y = MatMul(weights, q)
    }"""
    mask = np.float32([[0, -np.inf, 0], [-np.inf] * 3, [0] * 3])
    inputs = {"q": floats(2, 3, 16), "k": floats(2, 16, 3), "mask": mask}
    model = load(text, device)
    (want,) = onnxruntime.InferenceSession(parse(text).SerializeToString()).run(None, inputs)
    assert np.isnan(want[:, 1]).all()
    np.testing.assert_allclose(model(inputs)["y"].numpy(), want, atol=1e-5)
    assert "attention" in model.explain(inputs).graph


@cases(
    "node",
    [
        "LayerNormalization<axis = 1, epsilon = 0.0>(x, one)",
        "InstanceNormalization<epsilon = 0.0>(x, one, zero)",
        "GroupNormalization<num_groups = 1, epsilon = 0.0>(x, one, zero)",
        "MeanVarianceNormalization<axes = [2]>(x)",
    ],
)
def test_norms_of_data_far_from_zero(device, node):
    model = load(
        f"g (float[2, 1, 500] x) => (y) <float[1] one = {{1}}, float[1] zero = {{0}}> {{ y = {node} }}", device, 21
    )
    x = np.float64(floats(2, 1, 500) + np.float32(1e6))
    assert_close(model(x=np.float32(x))["y"], (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), tg.float32)


def test_spelled_out_layer_norm_and_gelu(device):
    text = """g (float[n, 40] x) => (float[n, 40] y)
        <float two = {2}, float eps = {0.01}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(squares)  raised = Add(variance, eps)  deviation = Sqrt(raised)
        z = Div(centred, deviation)  a = Div(z, root)  b = Erf(a)  c = Add(b, one)  d = Mul(z, c)  y = Mul(d, half)
    }"""
    plan = agree(text, device, {"x": floats(3, 40)}, opset=11)
    assert (plan.launches, "gelu" in plan.graph, "inverse_rms" in plan.graph) == (1, True, True)


@cases(("kind", "gates", "options"), [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1"), ("RNN", 1, "")])
def test_recurrent_layers_in_both_directions(kind, gates, options):
    text = f"""g (float[4, 2, 5] x, float[2, g, 5] w, float[2, g, 3] r, float[2, h] b, int32[2] n)
        => (float[4, 2, 2, 3] y, float[2, 2, 3] last) {{
        y, last = {kind}<hidden_size = 3, direction = "bidirectional", clip = 2.0{options}>(x, w, r, b, n)
    }}"""
    weights = {"w": floats(2, 3 * gates, 5), "r": floats(2, 3 * gates, 3), "b": floats(2, 6 * gates)}
    agree(text, "cpu", weights | {"x": floats(4, 2, 5), "n": np.int32([4, 2])})


@cases(
    ("shape", "window"),
    [
        ((1, 2, 5, 6, 4), "kernel_shape = [3, 3, 2], pads = [1, 1, 1, 1, 1, 0]"),
        ((1, 2, 8, 9), "kernel_shape = [3, 2], pads = [1, 1, 2, 1], dilations = [2, 1], strides = [1, 2]"),
    ],
)
def test_an_average_counts_the_padding_of_every_axis(shape, window):
    text = f"g (float{list(shape)} x) => (y) {{ y = AveragePool<count_include_pad = 1, {window}>(x) }}"
    # ONNX Runtime miscounts where the padding at the end is the longer.
    x = floats(*shape)
    (want,) = ReferenceEvaluator(parse(text, 19)).run(None, {"x": x})
    assert_close(load(text, opset=19)(x=x)["y"], want, tg.float32)


def test_ceil_mode_lets_the_only_window_overhang():
    text = """g (float[1, 1, 2, 3, 4] x) => (y) {
        y = MaxPool<kernel_shape = [1, 4, 2], strides = [1, 2, 2], ceil_mode = 1>(x)
    }"""
    x = floats(1, 1, 2, 3, 4)
    assert_equal(load(text)(x=x)["y"], x.reshape(1, 1, 2, 1, 3, 2, 2).max((4, 6)))


@cases("hidden", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_a_soft_cap_leaves_keys_masked(hidden):
    text = """g (float[1, 1, 4, 8] x, float[4] mask) => (y) {
        y = Attention<softcap = 2.0, is_causal = 1, scale = 1.0>(x, x, x, mask)
    }"""
    x, mask = floats(1, 1, 4, 8), np.float32([0, 0, hidden, 0])
    weights = np.tril(np.exp(2 * np.tanh(x @ x.mT / 2))) * (mask == 0)
    assert_close(load(text, opset=23)(x=x, mask=mask)["y"], weights / weights.sum(-1, keepdims=True) @ x, tg.float32)


@cases(("parts", "length"), [(1, 20), (2, 15)])
def test_short_time_fourier_transform(device, parts, length):
    text = f"""g (float[2, 63, {parts}] x, float[n] window) => (y) <int64 step = {{5}}> {{
        y = STFT<onesided = {int(parts == 1)}>(x, step, window)
    }}"""
    x, window = floats(2, 63, parts), floats(length)
    frames = np.lib.stride_tricks.sliding_window_view(x @ np.array([1, 1j][:parts]), length, 1)[:, ::5]
    want = np.fft.fft(frames * window)[..., : length // 2 + 1 if parts == 1 else length]
    assert_close(load(text, device)(x=x, window=window)["y"], np.stack([want.real, want.imag], -1), tg.float32)


def test_filters_are_laid_out_at_load(device):
    text = """g (float[1, 16, 6, 5] x) => (float[1, 16, 6, 5] y) <float[16, 16, 3, 3] w = {WEIGHTS}> {
        a = KIND<pads = [1, 1, 1, 1]>(x, w)  b = Relu(a)  c = KIND<pads = [1, 1, 1, 1]>(b, w)  y = Add(c, b)
    }""".replace("WEIGHTS", ", ".join(map(str, floats(16 * 16 * 9))))
    for kind in ["Conv", "ConvTranspose"]:
        plan = agree(text.replace("KIND", kind), device, {"x": floats(1, 16, 6, 5)})
        copies = [line for line in plan.graph.splitlines() if "= copy(" in line]
        assert copies
        assert all("[1, 6, 5, " in line for line in copies)  # Of images only.


def test_a_convolution_of_volumes():
    text = """g (float[1, 2, 5, 4, 3] x, float[3, 2, 2, 3, 1] w) => (float[1, 3, 3, 3, 3] y) {
        y = Conv<pads = [1, 0, 0, 0, 1, 0], strides = [2, 1, 1]>(x, w)
    }"""
    agree(text, tg.device("cpu"), {"x": floats(1, 2, 5, 4, 3), "w": floats(3, 2, 2, 3, 1)})


def test_each_call_and_each_node_draws_anew(device):
    text = """g (float[n] x) => (float[n] a, float[n] b) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)  b = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
    }"""
    model = load(text, device)
    draws = np.array([y.numpy() for _ in range(2) for y in model(x=floats(4000)).values()])
    np.testing.assert_allclose(draws.mean(1), 3, atol=0.2)
    np.testing.assert_allclose(np.cov(draws), 4 * np.eye(4), atol=0.5)


DRAWS = "r = RandomUniform<shape = [3]SEED>()"
EACH = f"""each = Loop(n, ) <body = inner (int64 j, bool c) => (bool go, float[3] r) {{ go = Identity(c)  {DRAWS} }}>"""
LOOPS = {
    "loop": EACH.replace("each", "y"),
    "nested": f"y = Loop(n, ) <body = outer (int64 i, bool d) => (bool on, each) {{ on = Identity(d)  {EACH} }}>",
    "scan": f"y = Scan(x) <num_scan_inputs = 1, body = b (float each) => (float[3] r) {{ {DRAWS} }}>",
    "branch": f"""y = Scan(x) <num_scan_inputs = 1, body = b (float each) => (float[3] z) {{
        c = Equal(each, each)
        z = If(c) <then_branch = t () => (r) {{ {DRAWS} }}, else_branch = e () => (s) {{ s = Neg(each) }}>
    }}>""",
}


@cases("seed", ["", ", seed = 5.0"])
@cases("kind", LOOPS)
def test_each_iteration_draws_anew(device, kind, seed):
    model = load(f"g (float[4] x) => (y) <int64 n = {{4}}> {{ {LOOPS[kind].replace('SEED', seed)} }}", device)
    first, second = (model(x=floats(4))["y"].numpy() for _ in range(2))
    assert np.unique(first).size == first.size >= 12
    assert (first == second).all() if seed else (first != second).all()
    if seed and kind != "branch":
        assert_equal(tg.jit(lambda x: model(x=x)["y"])(tg.asarray(floats(4), device=device)), first)


@cases("body", [DRAWS + "  y = Identity(r)", LOOPS["loop"]])
def test_draws_are_never_repeated_by_a_transform(body):
    model = load(f"g (float[4] x) => (y) <int64 n = {{4}}> {{ {body.replace('SEED', '')} }}")
    x = tg.asarray(floats(2, 4), device="cpu")

    def total(row):
        return tg.sum(model(x=row)["y"]) * tg.sum(row)

    for call in [lambda: tg.jit(total)(x[0]), lambda: tg.vmap(total)(x), lambda: tg.vmap(lambda _: total(x[0]))(x)]:
        with raises("unsupported", "RandomUniform.*no seed"):
            call()
    assert tg.grad(total)(x[0]).tolist() != tg.grad(total)(x[0]).tolist()


@cases("index", [[0, 3], [-3, 0]])
def test_each_coordinate_is_checked(device, index):
    model = load("g (float[2, 3] x, int64[1, 2] i) => (float[1] y) { y = GatherND(x, i) }", device)
    with raises("out_of_range", "out of range"):
        model(x=floats(2, 3), i=[index])["y"].numpy()


def test_all_that_is_unsupported_is_listed_at_load():
    with raises("unsupported", "Det, own.Thing, tensors of strings, the attribute broadcast of Add$"):
        load("g (float x, string s) => (float y) { a = Det(x)  b = own.Thing(a)  y = Add<broadcast = 1>(b, b) }")
    with raises("unsupported", "opset 99"):
        load("g (float x) => (float y) { y = Neg(x) }", opset=99)


@cases(
    ("node", "fault"),
    [
        ("CumSum(x, n)", "input 1 must be an integer, not float32"),
        ("Trilu(x, n)", "input 1 must be an integer, not float32"),
        ("OneHot(x, n, x)", "the depth cannot be"),
    ],
)
def test_a_float_is_no_axis_or_count(node, fault):
    model = load(f"g (float[1, 2] x, float n) => (y) {{ y = {node} }}")
    for number in [np.nan, 1e30]:
        with raises("invalid_argument", fault):
            model(x=floats(1, 2), n=np.array(number, np.float32))


def test_wrong_inputs_are_told_beside_the_right_ones():
    model = load("g (float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }")
    assert (model.inputs[0].name, model.inputs[0].dtype, model.inputs[0].shape) == ("x", tg.float32, ["batch", 3])
    for inputs, fault in [
        ({}, "'x' is missing"),
        ({"z": floats(1, 3)}, "no input 'z'"),
        ({"x": np.zeros((1, 3))}, r"'x' is float64\[1, 3\]"),
        ({"x": floats(3)}, r"'x' is float32\[3\]"),
        ({"x": floats(3, 2)}, r"'x' is float32\[3, 2\]"),
    ]:
        with raises("invalid_argument", fault + r"; the model takes x: float32\[batch, 3\]"):
            model(inputs)
    with raises("invalid_argument", r"inputs go by name.*bare ndarray; the model takes \[x: float32"):
        model(floats(2, 3))


def test_a_model_loads_from_any_buffer():
    proto = parse("g (float x) => (float y) { y = Neg(x) }")
    for kind in [bytearray, memoryview]:
        assert tg.onnx.load(kind(proto.SerializeToString()), device="cpu")(x=np.float32(2))["y"].item() == -2
    with raises("invalid_argument", "SerializeToString"):
        tg.onnx.load(proto)


def test_faulty_models():
    with raises("invalid_file", "'z' is used before anything defines it"):
        load("g (float x) => (float y) { y = Add(x, z) }")
    with raises("invalid_argument", "Concat node for 'y': there is no axis 4 among 1"):
        load("g (float[1] x) => (float[2] y) { y = Concat<axis = 4>(x, x) }")(x=floats(1))
    whole = parse("g (float x) => (float y) <float[2] w = {1, 2}> { y = Add(x, w) }").SerializeToString()
    for length in range(len(whole) - 15):
        with raises("invalid_file", "empty|cut short"):
            tg.onnx.load(whole[:length], device="cpu")


def test_external_data_stays_inside_the_folder(tmp_path):
    model = parse("g (float[50] x) => (float[50] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(50), "w"))
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_equal(tg.onnx.load(path, device="cpu")(x=floats(50))["y"], 2 * floats(50))
    with raises("invalid_file", "load the model by its path"):
        tg.onnx.load(path.read_bytes(), device="cpu")

    weights = path.with_name("weights")
    (tmp_path / "outside").write_bytes(weights.read_bytes())
    path.with_name("link").symlink_to(tmp_path / "outside")
    weights.write_bytes(b"short")
    with raises("invalid_file", "beyond the 5 bytes of weights"):
        tg.onnx.load(path, device="cpu")
    for location in ["../outside", str(tmp_path / "outside"), "link"]:
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with raises("invalid_file", "outside the model's folder"):
            tg.onnx.load(path, device="cpu")


def save_with_weights(path, external):
    model = parse("g (float[5000] x) => (float[5000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(5000), "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights")


@cases("external", [False, True])
def test_weights_outlive_their_file(tmp_path, device, external):
    save_with_weights(tmp_path / "model.onnx", external)
    model = tg.onnx.load(tmp_path / "model.onnx", device=device)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_equal(model(x=floats(5000))["y"], 2 * floats(5000))


def test_external_data_is_mapped_on_request(tmp_path):
    save_with_weights(tmp_path / "model.onnx", external=True)
    model = tg.onnx.load(tmp_path / "model.onnx", device="cpu", mmap=True)
    assert_equal(model(x=floats(5000))["y"], 2 * floats(5000))
    assert str(tmp_path / "weights") in Path("/proc/self/maps").read_text()


@cases("model_store", ["models--a--b/blobs", "blobs/12"])
@cases("data_store", ["models--a--b/blobs", "blobs/34", "elsewhere"])
def test_external_data_in_the_cache_of_the_hub(tmp_path, model_store, data_store):
    path = tmp_path / "models--a--b" / "snapshots" / "commit" / "onnx" / "model.onnx"
    save_with_weights(path, external=True)
    for file, store in [(path, model_store), (path.with_name("weights"), data_store)]:
        (tmp_path / store).mkdir(parents=True, exist_ok=True)
        file.symlink_to(shutil.move(file, tmp_path / store))
    if data_store == "elsewhere":
        with raises("invalid_file", "outside the model's folder"):
            tg.onnx.load(path, device="cpu")
    else:
        assert_equal(tg.onnx.load(path, device="cpu")(x=floats(5000))["y"], 2 * floats(5000))


def test_the_backend_runs_a_lone_node():
    (y,) = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [floats(3)])
    np.testing.assert_array_equal(y, -floats(3))
    assert (backend.supports_device("CPU"), backend.supports_device("TPU")) == (True, False)


def test_the_page_of_operators_is_up_to_date():
    command = [sys.executable, ROOT / "scripts" / "onnx_operators.py"]
    fresh = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    advice = "rewrite it with: .deps/bin/python scripts/onnx_operators.py > docs/onnx-operators.md"
    assert (ROOT / "docs" / "onnx-operators.md").read_text() == fresh, f"the page is out of date; {advice}"

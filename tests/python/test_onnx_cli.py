"""NumPy's files, and `tegula run`."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import tegula as tg
from oracle import assert_equal, cases, raises

PROGRAM = Path(tg._core.__file__).parents[2] / "bin" / "tegula"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@cases("save", [np.savez, np.savez_compressed])
def test_every_dtype_order_and_byte_order(tmp_path, save):
    arrays = {
        f"{ends}{code}{order}": np.arange(24).reshape(2, 3, 4).astype(ends + code, order=order)
        for code in ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
        for ends in "<>"
        for order in "CF"
    } | {"one.number": np.float32(3), "none": np.zeros((0, 2))}
    save(tmp_path / "all.npz", **arrays)
    loaded = tg.load(tmp_path / "all.npz", device="cpu")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_equal(loaded[name], array)


@cases("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_both_ways(tmp_path, version):
    for array in [X, X[0] > 0, np.array(-5, np.int16)]:
        with (tmp_path / "x.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        tg.save(tmp_path / "y.npy", {"y": tg.load(tmp_path / "x.npy", device="cpu")["x"]})
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array, strict=True)


@cases("name", ["x.NPY", "x.bin", "x"])
@cases("save", [np.save, lambda file, x: np.savez(file, x=x)])
def test_a_file_is_known_by_its_contents(tmp_path, name, save):
    with (tmp_path / name).open("wb") as file:
        save(file, X)
    assert_equal(tg.load(tmp_path / name, device="cpu")["x"], X)


def test_faulty_files(tmp_path):
    for array in [np.array([{}]), np.array(["text"]), np.array([1j]), np.zeros(1, [("a", "f4")])]:
        np.save(tmp_path / "x.npy", array)
        with raises("unsupported", "x.npy"):
            tg.load(tmp_path / "x.npy", device="cpu")
    for name, save in [("x.npy", np.save), ("x.npz", np.savez_compressed)]:
        save(tmp_path / name, X)
        whole = (tmp_path / name).read_bytes()
        for length in range(len(whole) - 2):
            (tmp_path / name).write_bytes(whole[:length])
            with raises("invalid_file", name):
                tg.load(tmp_path / name, device="cpu")
    np.savez(tmp_path / "x.npz", X)
    (tmp_path / "x.npz").write_bytes((tmp_path / "x.npz").read_bytes().replace(X.tobytes(), (X + 1).tobytes()))
    with raises("invalid_file", "damaged"):
        tg.load(tmp_path / "x.npz", device="cpu")


@pytest.fixture
def tegula(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[batch, 3] x, float[3] w) => (float[batch, 3] "../scaled") { "../scaled" = Mul(x, w) }""")
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "a.npy", np.asfortranarray(X))
    np.savez(tmp_path / "b.npz", w=X[1])

    def run(command, *arguments, status=0):
        words = [PROGRAM, command, "model.onnx", "--device", "cpu", *arguments]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    return run


def test_run(tegula, tmp_path):
    out, err = tegula("run", "--input", "x=a.npy", "--input", "b.npz", "--output", "new/folder", "--profile")
    np.testing.assert_array_equal(np.load(tmp_path / "new/folder/.._scaled.npy"), X * X[1], strict=True)
    assert out == "../scaled: float32[2, 3] in new/folder/.._scaled.npy\n"
    assert "multiply" in err


def test_ctrl_c_ends_a_run(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g () => (float y) <bool yes = {1}, float zero = {0}> {
            y = Loop("", yes, zero) <body = b (int64 i, bool go, float x) => (bool more, float next) {
                more = Identity(go)
                next = Sin(x)
            }>
        }""")
    onnx.save(model, tmp_path / "endless.onnx")
    command = [PROGRAM, "run", tmp_path / "endless.onnx", "--device", "cpu"]
    # What a shell starts in the background ignores the signal, and passes that on.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == -signal.SIGINT
        finally:
            process.kill()


def test_run_lists_the_inputs(tegula):
    assert tegula("run")[0].startswith("input  x: float32[batch, 3]\ninput  w: float32[3]\noutput ")
    _, err = tegula("run", "--input", "x=a.npy", "w=a.npy", status=1)
    assert "'w' is float32[2, 3]; the model takes x: float32[batch, 3], w: float32[3]" in err
    assert "given twice" in tegula("run", "--input", "w=a.npy", "b.npz", status=1)[1]


def test_explain(tegula):
    out, err = tegula("explain", "--input", "b.npz", "--emit", "wgsl")
    assert ("@compute" in out, "assuming zeros for x: float32[1, 3]" in err) == (True, True)
    tegula("explain", "--dtype", "float16", status=2)


def test_names_of_outputs_stay_data(tegula, tmp_path):
    names = {"a/b": "a_b", "a_b": "a_b_2", "..": "..", "\x1b[2J\0\r": "_[2J__", "瓦" * 99: "瓦" * 66}
    values = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, []) for name in names]
    nodes = [onnx.helper.make_node("Constant", [], [name], value_int=i) for i, name in enumerate(names)]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], values)), tmp_path / "model.onnx")
    out, _ = tegula("run", "--output", "out")
    assert r"\x1b[2J\x00\x0d: int64[]" in out
    written = {path.name: np.load(path).item() for path in (tmp_path / "out").iterdir()}
    assert written == {f"{name}.npy": i for i, name in enumerate(names.values())}

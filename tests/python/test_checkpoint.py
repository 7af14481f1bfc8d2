import signal
import subprocess
import sys

import numpy as np
from safetensors import safe_open

import tegula as tg
from oracle import raises


def plain(tree):
    return tg.tree_map(lambda x: (x.dtype, x.device, x.tolist()), tree)


def test_a_tree_comes_back_as_it_was(tmp_path, device):
    def tree(seed):
        parameters = {"layers": [{"w": tg.asarray([[seed, 0.5]], tg.bfloat16, device), "bias": None}]}
        state = tg.optim.State(tg.asarray(seed, tg.int32, device), (parameters,))
        key = tg.random.key(seed, device="cpu")
        return {"parameters": parameters, "state": state, "key": key, "numbers": (seed, seed / 10, seed > 0)}

    path = tmp_path / "run.safetensors"
    tg.save_checkpoint(path, tree(7), metadata={"run": "first"})
    loaded = tg.load_checkpoint(path, tree(0))
    assert plain(loaded) == plain(tree(7))
    assert (type(loaded["state"]), *map(type, loaded["numbers"])) == (tg.optim.State, int, float, bool)
    with safe_open(path, "pt") as file:
        assert file.metadata() == {"run": "first", "tegula.checkpoint": "1"}
        names = {"parameters.layers.0.w", "state.0", "state.1.0.layers.0.w", "key", *(f"numbers.{i}" for i in "012")}
        assert set(file.keys()) == names


def test_numpy_scalars_are_numbers(tmp_path):
    path = tmp_path / "run.safetensors"
    tg.save_checkpoint(path, {"best": np.float32(0.25), "epoch": np.int32(3)})
    assert tg.load_checkpoint(path, {"best": np.inf, "epoch": np.int64(0)}) == {"best": 0.25, "epoch": 3}


def test_a_file_that_does_not_fit_is_refused(tmp_path):
    path, x = tmp_path / "run.safetensors", tg.zeros(2, device="cpu")
    tg.save_checkpoint(path, {"a": x, "b": [x]})
    for like, words in [
        ({"a": x, "b": [x, x]}, "run.safetensors has no tensor 'b.1'"),
        ({"a": x}, "'b.0' that `like` has no place for"),
        ({"a": x[:1], "b": [x]}, r"'a' as float32\[2\], not float32\[1\]"),
        ({"a": x.astype(tg.float16), "b": [x]}, r"not float16\[2\]"),
    ]:
        with raises("invalid_argument", words):
            tg.load_checkpoint(path, like)


def test_what_cannot_be_saved(tmp_path):
    x, donated = tg.zeros(2, device="cpu"), tg.zeros(2, device="cpu")
    tg.jit(tg.negative, donate=[0])(donated)
    for tree, words in [
        ({"a.b": x, "a": {"b": x}}, "both named 'a.b'"),
        ({"note": "text"}, "'note' is a str"),
        ({"old": donated}, "'old' holds nothing"),
    ]:
        with raises("invalid_argument", words):
            tg.save_checkpoint(tmp_path / "run", tree)
    assert not list(tmp_path.iterdir())


def test_a_kill_in_mid_save_leaves_the_old_checkpoint(tmp_path):
    path = tmp_path / "run.safetensors"
    # The system kills a process that writes past its limit on the size of files: here, within the second tensor.
    script = """
import resource, signal, sys, tegula as tg
def save(value): tg.save_checkpoint(sys.argv[1], [tg.full(1000, value, device="cpu")] * 2)
save(1.0)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
save(2.0)
"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in tmp_path.glob("*.incomplete")] == [6000]
    assert [x.tolist() for x in tg.load_checkpoint(path, [tg.zeros(1000, device="cpu")] * 2)] == [[1] * 1000] * 2

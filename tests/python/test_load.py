import signal
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tegula as tg
from oracle import cases, full_disk, raises, read_only

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "bfloat16",
    "float32",
]


def test_gives_what_safetensors_saved(tmp_path, device):
    saved = {name: torch.arange(15).reshape(3, 5).to(getattr(torch, name)) for name in DTYPES}
    saved |= {"empty": torch.zeros(0, 3), "scalar é": torch.tensor(2.5)}
    save_file(saved, tmp_path / "model.safetensors")

    loaded = tg.load(tmp_path, device=device)
    assert loaded.keys() == saved.keys()
    for name, want in saved.items():
        got = loaded[name]
        assert (got.device, f"torch.{got.dtype}", got.shape) == (device, str(want.dtype), tuple(want.shape))
        assert tg.astype(got, tg.float32).numpy().tolist() == want.float().tolist()


def test_saves_what_safetensors_loads(tmp_path, device):
    want = {name: torch.arange(15).reshape(3, 5).to(getattr(torch, name)) for name in DTYPES}
    want |= {"empty": torch.zeros(0, 3), 'scalar "é"\n': torch.tensor(2.5)}
    tensors = {name: tg.asarray(values, device=device) for name, values in want.items()}
    tensors["view"], want["view"] = tensors["float32"].T, want["float32"].T
    path = tmp_path / "saved.safetensors"
    tg.save(path, tensors, metadata={"format": "pt"})

    def describe(named):
        return {name: (x.dtype, x.shape, x.tolist()) for name, x in named.items()}

    assert describe(load_file(path)) == describe(want)
    assert describe(tg.load(path, device=device)) == describe(tensors)
    assert safe_open(path, "pt").metadata() == {"format": "pt"}


def write_gguf(path, x):
    writer = gguf.GGUFWriter(path, "none")
    writer.add_tensor("x", x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_shard(path, x):
    save_file({"x": torch.from_numpy(x)}, path.with_name("shard"))
    path.write_text('{"weight_map": {"x": "shard"}}')


WRITERS = {
    "x.safetensors": lambda path, x: save_file({"x": torch.from_numpy(x)}, path),
    "index.JSON": write_shard,
    "x.gguf": write_gguf,
    "x.npy": np.save,
    "swapped/x.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "stored.npz": lambda path, x: np.savez(path, x=x),
    "deflated.npz": lambda path, x: np.savez_compressed(path, x=x),
}


def write(folder, name, x):
    (folder / name).parent.mkdir(exist_ok=True)
    WRITERS[name](folder / name, x)
    return folder / name


@cases("name", WRITERS)
def test_tensors_outlive_their_file(tmp_path, device, name):
    x = np.arange(300_001, dtype=np.float32)  # More than is read at once.
    path = write(tmp_path, name, x)
    overwritten, truncated = (tg.load(path, device=device)["x"] for _ in range(2))
    files = list(path.parent.iterdir())
    for file in files:
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    np.testing.assert_array_equal(overwritten.numpy(), x)
    for file in files:
        file.write_bytes(b"")
    np.testing.assert_array_equal(truncated.numpy(), x)


@cases("name", WRITERS)
def test_files_are_mapped_on_request(tmp_path, name):
    x = np.arange(5000, dtype=np.float32)
    path = write(tmp_path, name, x)
    for mmap in [False, True]:
        loaded = tg.load(path, device="cpu", mmap=mmap)["x"]
        is_mapped = str(tmp_path) in Path("/proc/self/maps").read_text()
        if not mmap or name != "stored.npz":  # An archive aligns its arrays only by chance.
            assert is_mapped == (mmap and name not in ["swapped/x.npy", "deflated.npz"])
        np.testing.assert_array_equal(loaded.numpy(), x)


def test_loading_holds_no_second_copy(tmp_path):
    x = np.ones(16 << 20, np.float32)
    paths = [write(tmp_path, name, x) for name in ["x.safetensors", "x.gguf", "x.npy", "stored.npz"]]
    weights = [onnx.numpy_helper.from_array(part, f"w{i}") for i, part in enumerate(np.split(x, 16))]
    outputs = [onnx.helper.make_tensor_value_info(weight.name, 1, None) for weight in weights]
    graph = onnx.helper.make_graph([], "g", [], outputs, weights)
    for name, external in [("whole.onnx", False), ("split.onnx", True)]:
        onnx.save(onnx.helper.make_model(graph), tmp_path / name, save_as_external_data=external)
        paths.append(tmp_path / name)
    script = """
import os, resource, sys, tegula as tg
if os.fork():  # The peak of a new program starts at its parent's, and that of a fork at what it holds.
    sys.exit(os.wait()[1] != 0)
tg.device("cpu")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
(tg.onnx.load if sys.argv[1].endswith(".onnx") else tg.load)(sys.argv[1], device="cpu")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    for path in paths:
        growth = 1024 * int(subprocess.check_output([sys.executable, "-c", script, path]))
        assert 0.7 < growth / x.nbytes < 1.4, path


def test_extensions_count_in_any_case(tmp_path):
    x = tg.arange(3, device="cpu")
    for name in ["o.NPY", "o.Npy"]:
        tg.save(tmp_path / name, {"x": x})
        assert np.load(tmp_path / name).tolist() == tg.load(tmp_path / name, device="cpu")["o"].tolist() == [0, 1, 2]
    for extension in ["NPZ", "GGUF", "Json"]:
        with raises("unsupported", f"not .{extension.lower()}"):
            tg.save(tmp_path / f"o.{extension}", {"x": x})
    for extension, kind in [("NPZ", "NumPy"), ("GGUF", "GGUF")]:
        (tmp_path / f"o.{extension}").write_bytes(b"something else entirely")
        with raises("invalid_file", f"is not .*{kind}"):
            tg.load(tmp_path / f"o.{extension}")


def test_saving_replaces_a_file_that_is_in_use(tmp_path):
    path = tmp_path / "saved.safetensors"
    tg.save(path, {"x": tg.arange(3, device="cpu")})
    path.chmod(0o600)
    old = tg.load(path, device="cpu", mmap=True)["x"]
    tg.save(path, {"x": old + 1})
    assert (old.tolist(), tg.load(path, device="cpu")["x"].tolist()) == ([0, 1, 2], [1, 2, 3])
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_save_that_fails_or_is_killed_leaves_the_old_file(tmp_path):
    path = tmp_path / "saved.safetensors"
    x = tg.arange(3, device="cpu")
    tg.save(path, {"x": x})
    whole = path.read_bytes()
    with raises("out_of_range", "take"):
        tg.save(path, {"a": x, "b": x[[7]]})
    assert list(tmp_path.iterdir()) == [path]

    # The system kills a process that writes past its limit on the size of files.
    script = """
import resource, signal, sys, tegula as tg
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
tg.save(sys.argv[1], {"x": tg.arange(1000, device="cpu")})
"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == whole


def test_what_cannot_be_saved(tmp_path):
    x = tg.zeros(1, device="cpu")
    with raises("invalid_argument", "__metadata__"):
        tg.save(tmp_path / "a", {"__metadata__": x})
    with raises("unsupported", r"not \.npz"):
        tg.save(tmp_path / "a.npz", {"x": x})
    with raises("io", "not a regular file"):
        tg.save(tmp_path, {"x": x})
    with raises("not_found", "absent"):
        tg.save(tmp_path / "absent" / "a", {"x": x})


def test_missing_file(tmp_path):
    with pytest.raises(tg.Error, match=r"absent\.safetensors") as caught:
        tg.load(tmp_path / "absent.safetensors")
    assert caught.value.code == tg.ErrorCode.not_found


def test_a_disk_that_takes_no_more_is_named(tmp_path):
    path, x = tmp_path / "saved.safetensors", tg.arange(1000, device="cpu")
    tg.save(path, {"x": x[:3]})
    with full_disk(), raises("io", "cannot write .*saved.safetensors"):
        tg.save(path, {"x": x})
    assert list(tmp_path.iterdir()) == [path]
    assert tg.load(path, device="cpu")["x"].shape == (3,)
    with raises("io", "cannot open .*saved.safetensors/x"):
        tg.save(path / "x.safetensors", {"x": x})
    tg.save(path, {"x": x})
    assert tg.load(path, device="cpu")["x"].shape == (1000,)


def test_a_read_only_folder_is_named_and_still_read(open_folder):
    path, x = open_folder / "saved.safetensors", tg.arange(3, device="cpu")
    tg.save(path, {"x": x})
    with read_only(open_folder):
        for save in (tg.save, tg.save_checkpoint):
            with raises("io", "saved.safetensors.*Permission denied"):
                save(path, {"x": x + 1})
        assert tg.load(path, device="cpu")["x"].tolist() == [0, 1, 2]
    assert list(open_folder.iterdir()) == [path]
    tg.save(path, {"x": x + 1})
    assert tg.load(path, device="cpu")["x"].tolist() == [1, 2, 3]

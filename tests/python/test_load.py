import signal
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tegula as tg
from oracle import full_disk, raises, read_only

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


def test_saving_replaces_a_file_that_is_in_use(tmp_path):
    path = tmp_path / "saved.safetensors"
    tg.save(path, {"x": tg.arange(3, device="cpu")})
    path.chmod(0o600)
    old = tg.load(path, device="cpu")["x"]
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

import functools
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tegula as tg


def test_a_profile_has_each_launch_with_its_bytes_and_flops(device):
    a, b = (tg.asarray(np.ones(shape, np.float32), device=device) for shape in [(40, 24), (24, 32)])
    layer = tg.jit(lambda x: tg.sum(x @ b, axis=0))
    results = []
    profile = tg.profile(lambda: results.extend([layer(a), layer(a)]))

    product, total = profile.launches[:2]
    assert len(profile.launches) == 4
    assert (product.name, product.device, product.flops) == ("matmul", device.name, 2 * 40 * 24 * 32)
    assert product.bytes == 4 * (40 * 24 + 24 * 32 + 40 * 32)
    assert (total.bytes, total.flops) == (4 * (40 * 32 + 32), 0)
    assert all(launch.seconds > 0 for launch in profile.launches)
    assert results[1].numpy().tolist() == [40 * 24] * 32
    assert len(str(profile).splitlines()) == 4


@pytest.mark.parametrize("groups", [1, 4])
def test_the_flops_of_convolutions(groups):
    x, w = (tg.asarray(np.ones(shape, np.float32), device="cpu") for shape in [(2, 4, 9), (4, 4 // groups, 3)])
    for convolve, places in [(tg.conv1d, 4), (tg.conv_transpose1d, 9)]:
        profile = tg.profile(functools.partial(convolve, x, w, stride=2, groups=groups))
        assert sum(launch.flops for launch in profile.launches) == 2 * 2 * places * w.size


def test_a_profiled_kernel_with_atomics_runs_once(device):
    @tg.lang.kernel
    def count_blocks(total):
        tg.lang.atomic_add(total[0], 1)

    results = []
    tg.profile(lambda: results.append(tg.launch(count_blocks, 5, tg.inout(tg.ones(1, device=device)))[0].item()))
    assert results == [6]


def test_the_work_may_return_anything():
    x = tg.asarray(np.ones(4, np.float32), device="cpu")
    assert len(tg.profile(lambda: {"sum": x + x, "other": object()}).launches) == 1


def test_a_trace_lays_the_launches_end_to_end():
    x = tg.asarray(np.ones((8, 8), np.float32), device="cpu")
    profile = tg.profile(lambda: (x @ x) @ x)
    track, first, second = json.loads(profile.to_trace())["traceEvents"]
    assert track["args"] == {"name": "cpu"}
    assert second["ts"] == first["dur"] == pytest.approx(profile.launches[0].seconds * 1e6, abs=1e-3)
    assert second["args"] == {"bytes": 3 * 256, "flops": 2 * 8**3}


def test_profiling_hides_no_error(device):
    x = tg.asarray(np.ones(4, np.float32), device=device)
    taken = tg.take(x, tg.asarray([7], device=device))
    tg.eval(taken)
    with pytest.raises(tg.Error, match="take"):
        tg.profile(lambda: x + x)
    with pytest.raises(tg.Error, match="take"):
        taken.numpy()


def test_the_sweep_checks_and_times_each_family():
    script = Path(__file__).parents[2] / "bench/sweep.py"
    run = subprocess.run(
        [sys.executable, script, "--small", "--cases", "6"], check=True, capture_output=True, text=True
    )
    assert all(f"| {family} | 6 |" in run.stdout for family in ["products", "attention", "convolutions", "rows"])


@pytest.mark.parametrize(
    ("name", "options", "rows"), [("users_kernels", ["--small"], 7), ("host_time", ["--device", "cpu"], 5)]
)
def test_a_table_has_every_row(name, options, rows, monkeypatch, capsys):
    bench = Path(__file__).parents[2] / "bench"
    monkeypatch.syspath_prepend(bench)
    monkeypatch.setattr(sys, "argv", [name, *options])
    runpy.run_path(str(bench / f"{name}.py"), run_name="__main__")
    assert len(re.findall(r"^\| [^|]+ \| \d+\.\d+ \|", capsys.readouterr().out, re.M)) == rows


def test_the_benchmark_checks_times_and_reports_every_row(tmp_path):
    script = Path(__file__).parents[2] / "bench/run.py"
    subprocess.run([sys.executable, script, "--small", "--output", tmp_path], check=True)
    rows = json.loads((tmp_path / "results.json").read_text())
    assert {"matmul-bf16-4096", "attention-8192"} <= {row["name"] for row in rows}
    assert all(row["seconds"] > 0 for row in rows)
    assert "attention-8192" in (tmp_path / "results.svg").read_text()

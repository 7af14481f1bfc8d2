"""The README and every page of docs/: their Python, their `tegula` commands and their links.

A page's blocks of one language run in order, in a folder that holds only the `STAND_INS` that they name.
test_install.py runs the C++ in the same way, against the installed package.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

import tegula as tg
from manual import BUILD, PAGES, ROOT, blocks, furnish
from oracle import assert_close, cases, normal, put
from serving import Served


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.code.replace("\\\n", "").splitlines()]
    return [line for line in lines if re.match(r"(build/bin/)?tegula ", line)]


@pytest.fixture
def run_python(tmp_path, monkeypatch):
    def run(page, edit=str):
        script = ""
        for block in blocks(page, "python"):
            # An error then gives the page's own line.
            script += "\n" * (block.line - 1 - script.count("\n")) + block.code
        for name, value in furnish(tmp_path, script).items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(tmp_path)
        path = tmp_path / f"{page}.md.py"
        path.write_text(edit(script))
        return runpy.run_path(str(path), run_name="__main__")

    return run


@cases("page", [page for page in PAGES if blocks(page, "python") and page not in ("kernel-guide", "serving")])
def test_python(page, run_python):
    run_python(page)


def test_the_server_and_its_clients(run_python, tmp_path_factory, monkeypatch):
    [command], folder = commands("serving"), tmp_path_factory.mktemp("served")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Served(*shlex.split(command)[2:], environment=os.environ | furnish(folder, command)) as server:
        run_python("serving", lambda script: script.replace("http://127.0.0.1:8000", server.address))["client"].close()


def test_the_kernel_guide_on_every_device(device, run_python, monkeypatch):
    opened = tg.device
    monkeypatch.setattr(tg, "device", lambda name, **options: device if name == "auto" else opened(name, **options))
    guide = run_python("kernel-guide")

    rows = np.tile(np.linspace(-3, 3, 1000), (3, 1))
    rows[0, :256] = rows[1, :999] = rows[2, 256:] = -np.inf
    x, x64 = put(rows, tg.float32, device)
    (y,) = tg.launch(guide["softmax"], 3, x, tg.out(x.shape, x.dtype))
    assert_close(y, torch.tensor(x64).softmax(1), tg.float32)

    # Every query masks the first step of keys by their scores. Some queries lie beyond the last key, or there is none.
    (q, q64), (k, k64), (v, v64) = (normal((3, size, 32), tg.float16, device) for size in (200, 150, 150))
    k64[:, :128, 0], q64[:, :, 0] = -np.inf, 1
    q, k = (tg.asarray(x, tg.float16, device) for x in (q64, k64))
    for keys, causal in [(150, False), (150, True), (0, False)]:
        weights = np.exp(np.einsum("hqd,hkd->hqk", q64, k64[:, :keys]) / np.sqrt(32))
        weights = np.tril(weights) if causal else weights
        want = weights @ v64[:, :keys] / np.maximum(weights.sum(2, keepdims=True), 1e-300)
        assert_close(guide["attention"](q, k[:, :keys], v[:, :keys], causal), want, tg.float16)


@cases("page", [page for page in PAGES if commands(page) and page != "serving"])
def test_commands(page, tmp_path):
    environment = os.environ | furnish(tmp_path, "\n".join(commands(page)))
    for command in commands(page):
        words = [BUILD / "bin" / "tegula", *shlex.split(command, comments=True)[1:]]
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, timeout=300, check=False)
        assert done.returncode == 0, f"{command}: {done.stderr.decode()}"


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@cases("page", PAGES)
def test_links(page):
    without_code = re.sub(r"`[^`]*`", "", prose(PAGES[page]))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", without_code):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"(docs/{page}.md)" not in PAGES["README"].read_text()] == ["README"]


def test_the_histogram_example(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["histogram.py", device.name])
    assert runpy.run_path(str(ROOT / "examples" / "histogram.py"), run_name="histogram")["main"]() == 0
    assert capsys.readouterr().out.endswith("samples are above 3\ncorrect\n")

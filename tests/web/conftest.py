"""These tests share one browser, so they run in one process."""

import os
import shutil
import subprocess
from pathlib import Path

import onnx
import onnx.parser
import pytest

import tegula as tg
from browser import Browser, serve


@pytest.fixture(scope="session")
def lack():
    """Skips a test for want of something that CI must have."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def browser(tmp_path_factory, lack):
    program = shutil.which("chromium") or lack("it needs chromium on the PATH")
    with (
        serve(tmp_path_factory.getbasetemp()) as address,
        Browser(program, tmp_path_factory.mktemp("profile"), address) as opened,
    ):
        yield opened


@pytest.fixture
def site(tmp_path_factory):
    """An empty folder that the browser can see."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture
def command(tmp_path):
    """Runs one of the project's programs where there is no Vulkan driver, and gives its stdout and stderr."""

    def run(name, *arguments, status=0):
        words = [Path(tg._core.__file__).parents[2] / "bin" / name, *arguments]
        environment = os.environ | {"VK_DRIVER_FILES": str(tmp_path / "none.json"), "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    return run


@pytest.fixture
def save_model(tmp_path):
    """Writes a graph in ONNX's text form as model.onnx. `names` replaces those of its values and nodes."""

    def save(text, **names):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
        for node in model.graph.node:
            for values in (node.input, node.output):
                values[:] = [names.get(value, value) for value in values]
        for named in (*model.graph.input, *model.graph.output, *model.graph.initializer, *model.graph.node):
            named.name = names.get(named.name, named.name)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save

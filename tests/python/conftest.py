import tempfile
from pathlib import Path

import pytest
import torch

import tegula as tg

DEVICES = ["cpu", "vulkan", "webgpu", "webgpu_baseline", "cuda", "cuda_baseline"]


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """Each device in turn. Only a back end that the machine lacks is skipped: any other failure to open one fails."""
    name, _, baseline = request.param.partition("_")
    try:
        return tg.device(name, baseline=bool(baseline))
    except tg.Error as error:
        if error.code != tg.ErrorCode.unavailable:
            raise
        pytest.skip(str(error))


@pytest.fixture
def place(device):
    """PyTorch's name for the memory of `device`."""
    if device.name.startswith(("vulkan", "webgpu")):
        pytest.skip("Vulkan and WebGPU memory cannot be shared")
    if device.name != "cpu" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA here")
    return device.name


@pytest.fixture
def open_folder():
    """An empty folder that any user can reach, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)

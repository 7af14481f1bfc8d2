import pytest
from tiny_models import Zoo

from oracle import need_hardware

ON_EVERY_DEVICE = {"test_logits", "test_cached_decoding"}


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return Zoo(tmp_path_factory.mktemp("models"))


@pytest.fixture(autouse=True)
def _once_on_software_webgpu(request):
    """Software compiles a model's kernels for seconds, so with `baseline` it runs only the plain models."""
    is_plain = request.path.name == "test_model.py" and request.node.originalname in ON_EVERY_DEVICE
    if "webgpu_baseline" in request.node.name and not is_plain:
        need_hardware(request.getfixturevalue("device"))

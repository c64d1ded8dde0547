import pytest
import torch
import torchscript  # noqa: F401
from support import Convnet


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A saved TorchScript model, with a request for it in inputs.pt beside it."""
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    torch.jit.script(Convnet().eval()).save(folder / "model.pt")
    torch.save((torch.randn(2, 3, 32, 32),), folder / "inputs.pt")
    return folder / "model.pt"

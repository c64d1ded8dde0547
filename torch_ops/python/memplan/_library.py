"""Loads the C++ library, which registers TorchScript classes and operators."""

import ctypes
import re
from pathlib import Path
from typing import Any

import torch

from memplan._build import LIBRARY, TORCH_VERSION


def _load() -> Any:
    # Before loading: LibTorch's C++ interface changes with every release.
    if re.findall(r"\d+", torch.__version__)[:3] != TORCH_VERSION.split("."):
        raise ImportError(
            f"memplan was built for torch {TORCH_VERSION}, but torch {torch.__version__} is "
            "installed. Reinstall it with: pip install --no-build-isolation --force-reinstall"
        )
    try:
        ctypes.CDLL(str(Path(__file__).parent / "lib" / LIBRARY))
    except OSError as error:
        raise ImportError(f"memplan does not fit this build of torch: {error}") from error
    return torch.classes.memplan.ModelMemory


ScriptMemory = _load()

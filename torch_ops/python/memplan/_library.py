"""Loads the extension, and with it the library that registers TorchScript classes and operators."""

import os
import re
import threading
from pathlib import Path

import torch

from memplan import _build

# Before loading: LibTorch's C++ interface changes with every release.
if re.findall(r"\d+", torch.__version__)[:3] != _build.TORCH_VERSION.split("."):
    from memplan._mismatch import cure

    raise ImportError(
        f"memplan was built for torch {_build.TORCH_VERSION}, but torch {torch.__version__} is "
        f"installed. {cure()}"
    )
try:
    import memplan._native as native
except ImportError as error:
    raise ImportError(f"memplan does not fit this build of torch or Python: {error}") from error

__all__ = ["COMMAND", "LIBRARY_FOLDER", "native"]

COMMAND = Path(__file__).resolve().parent / _build.COMMAND
LIBRARY_FOLDER = Path(__file__).resolve().parent / _build.LIBRARY_FOLDER


def _before_fork() -> None:
    """Python warns of a fork with threads. Where the program has its own, it does so anyway."""
    if threading.active_count() == 1:
        native.park()


os.register_at_fork(before=_before_fork)

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["MEMPLAN_BIN"])
QUICK = ("--rounds", 3, "--round-seconds", 0, "--threads", 1, "--idle-seconds", 0)


class Convnet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 16, 3)
        self.head = torch.nn.Conv2d(16, 8, 3)

    def forward(self, image):
        return self.head(torch.relu(self.stem(image))).mean([2, 3])


def run(*command, status=0, **variables):
    words = [str(word) for word in command]
    environment = os.environ | variables
    result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode in (status if isinstance(status, tuple) else (status,)), (
        result.stdout + result.stderr
    )
    return result


def cli(*arguments, **options):
    return run(BIN / "memplan", *arguments, **options)


def compare(folder, *arguments, **options):
    """The arms by name, and the whole results."""
    cli("compare", *arguments, "--json", folder / "results.json", **options)
    results = json.loads((folder / "results.json").read_text())
    return {arm["name"]: arm for arm in results["arms"]}, results


def planned_since(before, memory):
    after = memory.stats()
    planned = after.planned_bytes - before.planned_bytes
    return planned / (planned + after.unplanned_bytes - before.unplanned_bytes)


def tensors_of(output):
    if isinstance(output, torch.Tensor):
        return [output]
    parts = output.values() if isinstance(output, dict) else output
    return [tensor for part in parts for tensor in tensors_of(part)]


def identical(a, b):
    return all(torch.equal(x, y) for x, y in zip(tensors_of(a), tensors_of(b), strict=True))


follows_planned_methods = pytest.mark.skipif(
    torch.__version__ < "2.6", reason="this torch.compile breaks its graph at an enabled model"
)
HAS_STATIC_RUNTIME = torch.__version__ >= "2.6"  # PyPI's 2.5.1 leaves its headers out.

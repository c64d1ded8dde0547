"""What to run when memplan was built for another torch than the one that is installed."""

import json
import shlex
import sys
from importlib import metadata

from memplan import _build


def _source() -> str | None:
    """The folder or the repository that the installer built it from, as pip would take it."""
    installed = next(iter(metadata.distributions(name="memplan")), None)
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if checkout := origin.get("vcs_info"):
        return f"{checkout['vcs']}+{origin['url']}@{checkout['commit_id']}"
    return origin["url"] if "dir_info" in origin else None


def cure() -> str:
    install = [sys.executable, "-m", "pip", "install"]
    if (source := _source()) is None:
        command = shlex.join([*install, f"torch=={_build.TORCH_VERSION}"])
        return f"Install a memplan that was built for this torch, or go back with: {command}"
    again = ("--force-reinstall", "--no-deps", "--no-cache-dir")
    return f"Build it again with: {shlex.join([*install, *again, source])}"

"""Tells a wheel's build which torch it is for. pyproject.toml names it as a source of metadata.

memplan must be compiled against the torch that will run it. uv, and pip with venv-isolation, build
in a new environment from which that torch cannot be seen, and no standard tells a build where its
result will go. So this asks the installer's process, which is the build's parent.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

# It does not import torch, so a copy that was installed without its dependencies will do.
_PROBE = """
import importlib.metadata, importlib.util, sys
print(sys.version_info[:2], sys.abiflags)
print(importlib.metadata.version("torch").partition("+")[0])
print(importlib.util.find_spec("torch").submodule_search_locations[0])
"""


def _python_at(place: Path) -> Path:
    return place / "bin/python" if place.is_dir() else place


def _installers_python(process: Path) -> Path | None:
    """The Python that a running pip or uv installs into, by their own order of preference."""
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
    variables = dict(entry.partition("=")[::2] for entry in entries)
    folder = (process / "cwd").resolve()

    def find(name: str) -> Path | None:
        found = folder / name if "/" in name else shutil.which(name, path=variables.get("PATH"))
        return _python_at(Path(found)) if found else None

    if not (process / "exe").resolve().name.startswith("uv"):
        return find(words[0])
    flags = dict(pairwise(part for word in words for part in word.split("=", 1)))
    named = flags.get("--python") or flags.get("-p") or variables.get("UV_PYTHON")
    if named and (python := find(named)):
        return python
    places = [variables.get("VIRTUAL_ENV"), variables.get("CONDA_PREFIX")]
    places += [str(parent / ".venv") for parent in (folder, *folder.parents)]
    if "--system" in words or variables.get("UV_SYSTEM_PYTHON"):
        places = []
    return find(next((place for place in places if place and os.path.isdir(place)), "python3"))


def _pythons() -> Iterator[list[str]]:
    if named := os.environ.get("MEMPLAN_PYTHON"):
        yield [named, "-E"]
        return
    yield [sys.executable]
    # An installer hides packages from a build through variables, which -E ignores.
    yield [sys.executable, "-E"]
    if python := _installers_python(Path("/proc", str(os.getppid()))):
        yield [str(python), "-E"]


def find_torch() -> tuple[str, Path]:
    """Its version and its folder."""
    tried = []
    for python in _pythons():
        tried.append(python[0])
        lines = subprocess.run([*python, "-c", _PROBE], capture_output=True, text=True).stdout
        match lines.splitlines():
            case [abi, version, folder] if abi == f"{sys.version_info[:2]} {sys.abiflags}":
                return version, Path(folder)
    raise SystemExit(
        "memplan builds against the torch that will run it, and there is none in "
        f"{' or '.join(dict.fromkeys(tried))}. Install torch first. If you have, give the path of "
        "its Python in MEMPLAN_PYTHON."
    )


class Dependencies:
    """The methods are those that scikit-build-core calls."""

    def build_state(self, state: str) -> None:
        self._is_source_archive = state == "sdist"

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}

    def dynamic_metadata(self, settings: Mapping[str, Any], project: object) -> dict[str, Any]:
        """A wheel pins its torch, so that no installer pairs it with another."""
        pin = ""
        if not self._is_source_archive:
            version, folder = find_torch()
            pin = f"=={version}"
            # CMake runs after this, in the same environment.
            os.environ["Torch_DIR"] = str(folder / "share/cmake/Torch")  # noqa: SIM112
        return {"dependencies": [f"torch{pin}", "typing_extensions"]}

"""What a part is given: a build, the zoo, and the way to compare arms on them."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Arms = dict[str, Any]

TIMEOUT_SECONDS = 900


class Bench:
    def __init__(self, build: Path, zoo: Path, rounds: int, only: list[str], seed: int) -> None:
        self.programs, self.zoo, self.rounds = build / "bin", zoo, rounds
        self.python_path, self.only, self.seed = build / "python", only, seed
        self.results = build / "benchmark.json"
        self.models = sorted(path.name.split(".")[0] for path in zoo.glob("*.inputs.pt"))

    def chosen(self, names: Iterable[str]) -> list[str]:
        """The rows of a part that were asked for."""
        known = list(names)
        if unknown := [name for name in self.only if name not in known]:
            sys.exit(f"this part has no row {unknown[0]}. It has {', '.join(known)}")
        return self.only or known

    def python(self, module: str, *arguments: object, **variables: str) -> bytes:
        """What a module prints, in a fresh process with one intra-op thread."""
        environment: dict[str, str] = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONPATH": os.pathsep.join([str(self.python_path), *sys.path]),
            **variables,
        }
        command = [sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.check_output(command, env=environment, timeout=TIMEOUT_SECONDS)

    def memplan(self, *arguments: object) -> None:
        words = [str(word) for word in (self.programs / "memplan", *arguments)]
        result = subprocess.run(words, capture_output=True, text=True)
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip())

    def sample(self, model: str) -> tuple[object, ...]:
        return self.zoo / f"{model}.pt", "--inputs", self.zoo / f"{model}.inputs.pt"

    def compare(self, *arguments: object, threads: int = 1, rounds: int = 0) -> Arms:
        method = ("--threads", threads, "--rounds", rounds or self.rounds, "--json", self.results)
        self.memplan("compare", *arguments, *method)
        arms = json.loads(self.results.read_text())["arms"]
        return {arm["name"]: arm for arm in arms if arm["status"] == "ok"}


def peers_of(arms: Arms) -> list[Any]:
    return [arm for name, arm in arms.items() if "memplan" not in name and name != "default-again"]

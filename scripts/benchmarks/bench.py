"""What a part is given: a build, the zoo, and the way to compare arms on them."""

import json
import subprocess
from pathlib import Path
from typing import Any

Arms = dict[str, Any]


class Bench:
    def __init__(self, build: Path, zoo: Path, rounds: int, only: list[str]) -> None:
        self.programs, self.zoo, self.rounds = build / "bin", zoo, rounds
        self.python_path, self.only = build / "python", only
        self.results = build / "benchmark.json"
        self.models = sorted(path.name.split(".")[0] for path in zoo.glob("*.inputs.pt"))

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

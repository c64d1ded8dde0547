"""The quick examples. tests/services/test_recipes.py runs the rest."""

import json
import subprocess
import sys

from support import BIN, ROOT, run


def test_the_first_steps():
    assert "identical: True" in run(sys.executable, ROOT / "examples/serve.py").stdout


def test_the_cpp_service_refuses_by_reason_and_reloads_its_plans(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_MEMORY_LIMIT", "300M")
    plans = tmp_path / "plans.json"

    def serve(lines):
        command = [BIN / "serve", model, plans]
        text = "\n".join(lines)
        result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        answers = sorted(line.split(": ") for line in result.stdout.splitlines())
        return [(line, int(answer[:3])) for line, answer in answers], result.stderr

    # The input of 2500 by 2500 fits, so its refusal comes from inside TorchScript.
    expected = [("2500 2500", 413), ("90000 90000", 413), ("wide", 400), *[("900 700", 200)] * 6]
    assert serve(line for line, _ in expected)[0] == sorted(expected)
    assert json.loads(plans.read_text())["plans"]
    assert serve(["160 128"] * 8) == ([("160 128", 200)] * 8, "8 of 8 runs replayed\n")

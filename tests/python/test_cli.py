import json
import os

import pytest
import torch
from support import BIN, HAS_STATIC_RUNTIME, QUICK, ROOT, cli, compare, run


def test_trace_plan_and_verify(model, tmp_path):
    trace, plan = tmp_path / "trace.json", tmp_path / "plan.json"
    cli("trace", model, "--input", "Float32: [2, 3, 32, 32]", "-o", trace)
    assert "aten::conv2d" in trace.read_text()
    assert '"stem"' in trace.read_text()
    cli("plan", trace, "-o", plan)
    cli("verify", plan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trace missing.pt --input 1 -o t.json", "cannot read the model"),
        ("trace inputs.pt --input 1 -o t.json", "as a TorchScript model"),
        ("trace model.pt --input 1,4,32,32 -o t.json", "to have 3 channels"),
        ("embed model.pt --input 1,4,32,32 -o t.json", "to have 3 channels"),
        ("compare model.pt --input 1 --input 1", "the model takes (image)"),
        ("compare model.pt --input 1,3,9..8", "reversed"),
        ("compare model.pt --input 99999,99999", "2^31"),
        ("compare model.pt --input complex:1", "dtype"),
        ("compare model.pt --input 1 --against hoard", "the arms are"),
        ("compare model.pt --input 1 --rounds 2 --processes 3", "--processes"),
        ("compare model.pt", "--input SPEC"),
        ("trace model.pt --input 1,3,32,32 -o missing/t.json", "cannot write"),
    ],
)
def test_bad_input_gets_one_clear_line(model, monkeypatch, arguments, message):
    monkeypatch.chdir(model.parent)
    printed = cli(*arguments.split(), status=1).stderr
    *progress, error = printed.splitlines()
    assert message in error
    assert all(line.startswith("memplan: loading") for line in progress)
    assert not os.path.exists("t.json")


def test_each_arm_proves_its_allocator(model, tmp_path):
    against = "all,memplan+tcmalloc,/no/such/libmalloc.so"
    request = ("--input", "1..2,3,16..40,16..40", "--warm-up", 60, "--workers", 2)
    arms, results = compare(tmp_path, model, *request, *QUICK, "--against", against)
    assert arms.pop("/no/such/libmalloc.so")["status"] == "missing"
    assert arms.pop("static-runtime")["status"] == ("ok" if HAS_STATIC_RUNTIME else "failed")
    for mimalloc in (arms.pop("mimalloc"), arms.pop("mimalloc-huge")):
        assert mimalloc["status"] == "missing" or "mimalloc" in mimalloc["malloc"]
    assert {arm["outputs"] for arm in arms.values()} == {"identical"}
    for name in ("jemalloc", "jemalloc-tuned", "tcmalloc", "memplan+tcmalloc"):
        assert name.split("+")[-1].split("-")[0] in arms[name]["malloc"]
    assert arms["memplan+tcmalloc"]["memplan"]["stats"]["runs_replayed"] > 0
    assert "outside_c10_bytes" in arms["memplan"]["memplan"]
    assert results["fastest_peer"] in results["verdict"]


def test_an_arms_processes_share_its_rounds(model, tmp_path):
    arms, results = compare(tmp_path, model, "--input", "1,3,32,32", *QUICK, "--processes", 2)
    assert (results["processes"], results["rounds"], results["notes"]) == (2, 3, [])
    assert arms["memplan"]["outputs"] == "identical"
    assert arms["memplan"]["memplan"]["planned_share"] == 1


def test_a_comparison_outlives_the_shell_that_started_it(model):
    command = (BIN / "memplan", "compare", model, "--input", "1,3,32,32", "--rounds", 15)
    command += ("--processes", 1, "--idle-seconds", 0)
    assert "memplan " in run("setsid", "-w", "bash", "-mc", '"$@" & sleep 3', "-", *command).stdout


class Noisy(torch.nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class ReadsFreedMemory(torch.nn.Module):
    def forward(self, x):
        total = (x + 1).sum()
        return torch.empty_like(x).isnan().all() + total * 0


def test_differing_outputs_fail_unless_the_model_differs_from_itself(tmp_path):
    path = tmp_path / "model.pt"
    torch.jit.script(ReadsFreedMemory()).save(path)
    request = ("--input", 9999, *QUICK, "--against", "static-runtime,memplan+static-runtime")
    arms, _ = compare(tmp_path, path, *request, status=1, MEMPLAN_FILL_FREED="1")
    assert arms["memplan"]["outputs"] == "different"
    assert not HAS_STATIC_RUNTIME or arms["memplan+static-runtime"]["outputs"] == "different"
    torch.jit.script(Noisy()).save(path)
    _, results = compare(tmp_path, path, "--input", 9999, *QUICK, "--workers", 2)
    assert "differs from itself" in results["notes"][0]


def test_an_embedded_model_loads_wherever_memplan_is_linked(model, tmp_path):
    inputs, embedded = model.with_name("inputs.pt"), tmp_path / "embedded.pt"
    cli("embed", model, "--inputs", inputs, "-o", embedded)
    expected = run(BIN / "unaware", model, inputs).stdout
    result = run(BIN / "unaware_linked", embedded, inputs, MEMPLAN_LOG_LEVEL="info")
    assert result.stdout == expected
    assert "it was loaded" in result.stderr


@pytest.mark.skipif(torch.__version__ < "2.8", reason="LibTorch cannot load such a package yet")
def test_an_aotinductor_package(tmp_path):
    layers = [torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8)]
    program = torch.export.export(torch.nn.Sequential(*layers).eval(), (torch.randn(32, 64),))
    package = torch._inductor.aoti_compile_and_package(
        program,
        package_path=str(tmp_path / "model.pt2"),
        # Plain C++ compiles in a fraction of the time that vector kernels take.
        inductor_configs={"cpp.simdlen": 1, "cpp.vec_isa_ok": False},
    )
    cli("trace", package, "--input", "32,64", "-o", tmp_path / "trace.csv")
    arms, _ = compare(tmp_path, package, "--input", "32,64", *QUICK)
    assert arms["memplan"]["outputs"] == "identical"
    assert arms["memplan"]["memplan"]["stats"]["planned_bytes"] > 0
    assert arms["memplan"]["memplan"]["planned_share"] >= 0.95


def test_plan_keeps_what_a_file_has_learned_of_requests(tmp_path):
    stored = ROOT / "tests/fixtures/plans_v3.json"
    cli("plan", stored, "-o", tmp_path / "again.json")
    requests = json.loads((tmp_path / "again.json").read_text())["requests"]
    assert requests == json.loads(stored.read_text())["requests"] != []

"""Programs written against release 3ed173e: all of its Python package, variables and commands.

Never edit this file: if it stops passing, so do users' programs.
"""

import csv
import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import memplan
import pytest
import torch

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
COMMAND = Path(os.environ["MEMPLAN_BIN"]) / "memplan"
NAMES = """LoadResult ModelMemory Options PlannedModule Stats __version__ embed embedded_memory
    wrap"""
STATS = """runs runs_traced runs_replayed planned_bytes borrowed_bytes unplanned_bytes output_bytes
    deviations deviations_by_reason deviations_by_operator plans plans_adopted plans_abandoned
    arena_bytes bound_bytes pool_bytes pool_peak_bytes pool_used_bytes"""
STRATEGIES = """suite linear-scan greedy-size greedy-lifetime greedy-size-smallest-gap
    greedy-lifetime-smallest-gap greedy-breadth storage-groups naive exact"""
DTYPES = """float32 float float64 double float16 half bfloat16 int64 long int32 int int16 int8 uint8
    bool"""
OPTIONS = {
    "enabled": True,
    "strategy": "greedy-size",
    "max_plans": 8,
    "max_trace_events": 10_000,
    "pool_budget": 1 << 30,
    "idle_seconds": 2.5,
    "fill_freed": True,
    "log_level": "off",
}
# Its bound is 6, and alignment makes its least peak 7.
TIGHT = "id,lower,upper,size,alignment\na,0,2,3,4\nb,1,3,3,4\n"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def forward(self, x):
        return torch.tanh(self.layer(x) + 1) * 2


@pytest.fixture(autouse=True)
def in_a_scratch_folder_without_gradients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.no_grad():
        yield


@pytest.fixture
def x():
    return torch.linspace(-1, 1, 64).reshape(4, 16)


@pytest.fixture
def saved(tmp_path, x):
    """A TorchScript module, which is also in model.pt, with a request in inputs.pt."""
    module = torch.jit.script(Model().eval())
    module.save(tmp_path / "model.pt")
    torch.save((x,), tmp_path / "inputs.pt")
    return module


def warm_up(model, x):
    for _ in range(3):
        model(x)
    model.memory.wait_for_plans()


def cli(words, *more, status=0):
    """A status of None stands for any failure."""
    command = [COMMAND, *words.split(), *map(str, more)]
    result = subprocess.run(command, capture_output=True, text=True)
    expected = result.returncode > 0 if status is None else result.returncode == status
    assert expected, (result.returncode, result.stdout, result.stderr)
    return result


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def assert_has(mapping, keys):
    assert set(keys.split()) <= set(mapping)


def test_names():
    assert_has(memplan.__all__, NAMES)
    assert_has(dir(memplan), NAMES)
    assert isinstance(memplan.__version__, str)
    assert memplan.Options(**OPTIONS) == OPTIONS
    assert set(OPTIONS) <= memplan.Options.__optional_keys__


def test_stats_and_load_results_are_made_by_position_or_by_name():
    fields = {name: {"key": n} if "_by_" in name else n for n, name in enumerate(STATS.split())}
    stats = memplan.Stats(*fields.values())
    assert stats == memplan.Stats(**fields)
    assert {name: getattr(stats, name) for name in fields} == fields
    assert fields.items() <= json.loads(stats.to_json()).items()
    assert fields.items() <= dataclasses.asdict(stats).items()

    result = memplan.LoadResult(1, ["why"])
    assert result == memplan.LoadResult(loaded=1, skipped=["why"])
    loaded, skipped = result
    assert (result.loaded, result.skipped) == (result[0], result[1]) == (loaded, skipped)
    assert (loaded, skipped) == (1, ["why"])


def test_model_memory(x):
    model, memory = Model(), memplan.ModelMemory(**OPTIONS)
    for _ in range(4):
        with memory.run(x):
            output = model(x)
        memory.wait_for_plans()
        assert torch.equal(output, model(x))
    stats = memory.stats()
    assert isinstance(stats, memplan.Stats)
    assert stats.runs == 4
    assert min(stats.runs_traced, stats.runs_replayed, stats.planned_bytes, stats.plans) > 0
    memory.trim()
    memory.save("plans.json")
    memory.save(path=Path("plans.json"))

    fresh = memplan.ModelMemory()
    result = fresh.load("plans.json")
    assert isinstance(result, memplan.LoadResult)
    assert result.loaded > 0
    assert result.skipped == []
    with fresh.run(x):
        output = model(x)
    assert fresh.stats().runs_replayed == 1
    loaded, skipped = memplan.ModelMemory().load(path=FIXTURES / "plans_v1.json")
    assert loaded + len(skipped) == 1
    Path("cut.json").write_text(Path("plans.json").read_text()[:50])
    with pytest.raises(RuntimeError):
        fresh.load("cut.json")

    plans = Path("plans.json").read_bytes()
    memplan.ModelMemory(enabled=False).save("plans.json")
    assert Path("plans.json").read_bytes() == plans


def test_a_run_takes_any_inputs_and_lets_exceptions_through(x):
    memory = memplan.ModelMemory()
    with memory.run():
        pass
    with memory.run(x, [x, None], (1, 2.5), {"a": x}, object(), mask=x, flag=True):
        pass
    assert memory.stats().runs == 2
    with pytest.raises(ZeroDivisionError), memory.run(x):
        raise ZeroDivisionError


def test_wrap(x, saved):
    eager = Model()
    for module, model in [
        (eager, memplan.wrap(eager)),
        (saved, memplan.wrap(module=saved, **OPTIONS)),
        (eager, memplan.PlannedModule(eager, memplan.ModelMemory())),
        (eager, memplan.PlannedModule(module=eager, memory=memplan.ModelMemory())),
    ]:
        assert isinstance(model, memplan.PlannedModule)
        assert isinstance(model, torch.nn.Module)
        assert isinstance(model.memory, memplan.ModelMemory)
        assert model.module is module
        assert model.layer is module.layer
        assert model.training == module.training
        warm_up(model, x)
        assert torch.equal(model(x=x), module(x))
        assert torch.equal(model.forward(x), module(x))
        assert model.memory.stats().runs == 5


def test_embed(x, saved):
    assert memplan.embedded_memory(saved) is None
    for embedded in [
        memplan.embed(saved, x),
        memplan.embed(saved, [x]),
        memplan.embed(module=saved, samples=iter([(x,)])),
    ]:
        embedded.save("embedded.pt")
        loaded = torch.jit.load("embedded.pt")
        assert torch.equal(loaded(x), saved(x))
        memory = memplan.embedded_memory(module=loaded)
        assert isinstance(memory, memplan.ModelMemory)
        assert memory.stats().runs_replayed == 1
    stored = torch.jit.load(FIXTURES / "embedded_v1.pt")
    assert stored(torch.ones(8, 8)).item() == 192
    assert memplan.embedded_memory(stored).stats().planned_bytes > 0


def test_option_values():
    for strategy in STRATEGIES.split():
        memplan.ModelMemory(strategy=strategy)
    for level in ("info", "warn", "off"):
        memplan.ModelMemory(log_level=level, idle_seconds=1)
    for options in ({"strategy": "no-such-strategy"}, {"no_such_option": 1}):
        with pytest.raises(RuntimeError):
            memplan.ModelMemory(**options)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_variable_is_read(name, monkeypatch):
    monkeypatch.setenv(f"MEMPLAN_{name.upper()}", str(OPTIONS[name]))
    memplan.ModelMemory()
    monkeypatch.setenv(f"MEMPLAN_{name.upper()}", "no such value")
    with pytest.raises(RuntimeError):
        memplan.ModelMemory()


@pytest.mark.parametrize(
    ("name", "value"), [("ENABLED", "0"), ("POOL_BUDGET", "0"), ("MAX_TRACE_EVENTS", "1")]
)
def test_a_variable_overrides_its_keyword(name, value, monkeypatch, x):
    monkeypatch.setenv(f"MEMPLAN_{name}", value)
    model = memplan.wrap(Model(), **OPTIONS)
    warm_up(model, x)
    assert torch.equal(model(x), model.module(x))
    assert model.memory.stats().planned_bytes == 0


def test_the_log_goes_to_standard_error(monkeypatch, capfd, x):
    monkeypatch.setenv("MEMPLAN_LOG_LEVEL", "info")
    warm_up(memplan.wrap(Model(), log_level="off"), x)
    assert capfd.readouterr().err


def test_help_and_version():
    assert memplan.__version__ in cli("--version").stdout
    for command in ("", "trace", "plan", "verify", "embed", "compare", "report", "exec"):
        assert cli(command, "--help").stdout
    assert cli("plan", "-h").stdout
    cli("no-such-command", status=None)


@pytest.mark.parametrize(
    "name", ["trace_v1.json", "plans_v1.json", "buffers_v1.json", "plan_v1.csv"]
)
def test_stored_files_are_planned_verified_and_drawn(name):
    cli("verify", FIXTURES / name, status=1 if name.startswith("trace") else 0)
    cli("plan -o plan.json", FIXTURES / name)
    cli("plan --output plan.csv", FIXTURES / name)
    cli("verify plan.json")
    cli("verify plan.csv")
    is_traced = name in ("trace_v1.json", "plans_v1.json")
    assert read_json("plan.json")["format"] == ("memplan-plans" if is_traced else "memplan-buffers")
    assert_has(read_csv("plan.csv")[0], "id lower upper size offset" + " op module" * is_traced)
    cli("report -o page.html", FIXTURES / name)
    assert "<html" in Path("page.html").read_text().lower()
    cli("report --output chrome.json", FIXTURES / name)
    assert read_json("chrome.json")["traceEvents"]


def test_the_flags_and_statuses_of_plan():
    Path("tight.csv").write_text(TIGHT)
    for strategy in STRATEGIES.split():
        cli("plan tight.csv -o plan.csv --strategy", strategy)
    cli("plan tight.csv -o plan.csv --capacity 1MiB --time-limit 10.5 --all")
    cli("plan tight.csv -o plan.csv --capacity 7")
    assert sorted(row["offset"] for row in read_csv("plan.csv")) == ["0", "4"]
    cli("plan absent.csv -o none.csv", status=1)
    cli("plan tight.csv -o absent/none.csv", status=1)
    cli("plan tight.csv -o none.csv --capacity 5", status=2)
    Path("apart.csv").write_text("id,lower,upper,size\na,0,1,4\nb,1,2,4\n")
    cli("plan apart.csv -o none.csv --capacity 4 --strategy naive", status=3)
    assert not Path("none.csv").exists()
    Path("overlap.csv").write_text("id,lower,upper,size,offset\na,0,2,3,0\nb,1,3,3,2\n")
    cli("verify overlap.csv", status=1)


@pytest.mark.parametrize("header", ["buffer;start;end", "buffer_id;begin;upper"])
def test_other_names_of_csv_columns(header):
    Path("buffers.csv").write_text(f"{header};size;hint\na;0;2;3;kept\n")
    cli("plan buffers.csv -o plan.csv")
    assert read_csv("plan.csv")[0]["hint"] == "kept"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_leaves_its_best_plan(number):
    draw = random.Random(0).randrange
    rows = [f"{n},{draw(50)},{draw(50, 80)},{draw(1, 999)},{draw(3, 64)}" for n in range(300)]
    Path("hard.csv").write_text("\n".join(["id,lower,upper,size,alignment", *rows]))
    command = [COMMAND, "plan", "hard.csv", "--time-limit", "60", "-o", "best.csv"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            caught = int(status.split("SigCgt:")[1].split()[0], 16)
            if all(caught >> (each - 1) & 1 for each in (signal.SIGINT, signal.SIGTERM)):
                process.send_signal(number)
                break
            time.sleep(0.01)
    assert process.returncode == 128 + number
    cli("verify best.csv")


def test_trace(saved):
    cli(
        "trace model.pt --input float32:1..4,16 --threads 1 --optimize freeze --seed 7",
        *("--library", "libm.so.6", "-o", "trace.json"),
    )
    trace = read_json("trace.json")
    assert_has(trace, "format version environment shape origins events")
    assert (trace["format"], trace["environment"]["threads"]) == ("memplan-trace", 1)
    assert trace["shape"]["elements"] == 4 * 16
    cli("plan trace.json -o plan.json")
    cli("trace model.pt --inputs inputs.pt --optimize inference --output trace.csv")
    assert_has(read_csv("trace.csv")[0], "id lower upper size")
    cli("trace absent.pt --input 1 -o none.json", status=None)


def test_every_form_of_an_input_spec():
    specs = [f"{dtype}:2,3" for dtype in DTYPES.split()] + [
        "2x3",
        "Float32: [2, 3]",
        "torch.int:(6,)",
    ]
    names = ", ".join(f"x{index}" for index in range(len(specs)))
    module = torch.jit.ScriptModule()
    module.define(f"def forward(self, {names}):\n  return (x0 + 1) * 2\n")
    module.save("many.pt")
    cli("trace many.pt -o trace.json", *(word for spec in specs for word in ("--input", spec)))
    assert read_json("trace.json")["shape"]["elements"] == 6 * len(specs)


@pytest.mark.parametrize(
    "flags",
    [
        "--input 1..4,16 --samples 2 --seed 7 --optimize freeze --library libm.so.6 -o",
        "--inputs inputs.pt --inputs tensor.pt --threads 1 --optimize none --output",
    ],
)
def test_the_embed_command(flags, saved, x):
    torch.save(x[:2].clone(), "tensor.pt")
    cli(f"embed model.pt {flags} embedded.pt")
    embedded = torch.jit.load("embedded.pt")
    torch.testing.assert_close(embedded(x), saved(x))
    assert memplan.embedded_memory(embedded).stats().planned_bytes > 0


def test_compare(saved):
    cli(
        "compare model.pt --input 4,16 --threads 1 --optimize freeze --library libm.so.6 --seed 7",
        *("--workers", 2, "--warm-up", 12, "--rounds", 2, "--processes", 1, "--round-seconds", 0),
        *("--against", "default,memplan+glibc-tuned", "--against", "./absent.so"),
        *("--json", "results.json", "--html", "page.html"),
    )
    assert "<html" in Path("page.html").read_text().lower()
    results = read_json("results.json")
    assert_has(results, "version libtorch requests_per_round verdict notes")
    settings = {
        "format": "memplan-comparison",
        "model": "model.pt",
        "inputs": ["4,16"],
        "optimize": "freeze",
        "workers": 2,
        "threads": 1,
        "warm_up_requests": 12,
        "processes": 1,
        "rounds": 2,
    }
    assert settings.items() <= results.items()
    arms = {arm["name"]: arm for arm in results["arms"]}
    assert_has(arms, "default memplan default-again memplan+glibc-tuned")
    assert arms["./absent.so"]["status"] == "missing"
    assert arms["./absent.so"]["problem"]
    for arm in (arms["default"], arms["memplan"]):
        assert (arm["status"], arm["outputs"]) == ("ok", "identical")
        assert_has(arm, "malloc p50_seconds p99_seconds requests_per_second faults_per_request")
        assert_has(arm, "peak_rss_bytes steady_rss_bytes warm_up_seconds round_latency_seconds")
    for ratios in (arms["memplan"]["against_default"], arms["default"]["memplan_against"]):
        assert_has(ratios["latency"], "ratio low high verdict")
        assert_has(ratios["throughput"], "ratio low high verdict")
    assert_has(arms["memplan"]["memplan"], "planned_share borrowed_share outside_c10_bytes")
    assert_has(arms["memplan"]["memplan"]["stats"], STATS)


def test_the_names_of_the_peers(saved):
    peers = "jemalloc,jemalloc-tuned,tcmalloc,mimalloc,glibc-tuned,static-runtime"
    cli(
        "compare model.pt --inputs inputs.pt --rounds 2 --round-seconds 0 --json results.json",
        *("--against", f"{peers},all,memplan,glibc"),
    )
    assert set(peers.split(",")) <= {arm["name"] for arm in read_json("results.json")["arms"]}
    cli("compare model.pt --inputs inputs.pt --against no-such-arm", status=None)


def test_exec(saved, x):
    assert cli("exec -- sh -c", 'echo "$1"; exit 7', "-", "--help", status=7).stdout == "--help\n"
    cli("exec -- sh -c", "kill -TERM $$", status=-signal.SIGTERM)
    cli("exec -- ./absent", status=127)
    cli("exec -- ./model.pt", status=126)
    program = """
import torch
torch.set_grad_enabled(False)
module, inputs = torch.jit.load("model.pt"), torch.load("inputs.pt")
print([module(*inputs).tolist() for _ in range(20)][-1])
"""
    result = cli("exec --", sys.executable, "-c", program)
    torch.testing.assert_close(torch.tensor(json.loads(result.stdout)), saved(x))
    assert "memplan" in result.stderr

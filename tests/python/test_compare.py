"""compare, trace and size on eager models, saved requests and whole programs, and the gate."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from eager_models import Picky
from support import QUICK, ROOT, Convnet, cli, compare, run

EAGER = Path(__file__).with_name("eager_models.py")
IMAGES = ("--input", "2,3,32,32")


def test_an_eager_model_is_compared_traced_and_sized(tmp_path):
    model, images = f"{EAGER}:classifier", ("--input", "1..2,3,16..64,16..64")
    arms, _ = compare(tmp_path, model, *images, *QUICK, "--workers", 2, "--against", "tcmalloc")
    assert {arm["outputs"] for arm in arms.values()} == {"identical"}
    assert "tcmalloc" in arms["tcmalloc"]["malloc"]
    assert arms["memplan"]["memplan"]["planned_share"] > 0.9
    cli("trace", model, *images, "-o", tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert ["aten::conv2d", "2"] in trace["origins"]
    assert trace["shape"]["tensors"] == [["float32", [2, 3, 64, 64]]]
    question = ("--input", "2,3,16..24,16..24", "--memory", "4G", "--json")
    largest = json.loads(cli("size", model, *question).stdout)["largest_that_fits"]
    assert largest["inputs"] == "2,3,24,24"


def test_a_seed_gives_every_kind_of_model_the_same_shapes_and_values(tmp_path):
    torch.jit.script(Picky()).save(tmp_path / "model.pt")

    def first_failure(model, seed):
        inputs = ("--input", "1..500,2..90", "--input", "int64:1..500", "--seed", seed)
        printed = cli("compare", model, *inputs, *QUICK, status=1).stderr
        return re.search(r"inputs (\d+),(\d+) int64:\1: .*saw (\S+ and \d+)", printed).groups()

    scripted = first_failure(tmp_path / "model.pt", 5)
    assert scripted == first_failure(f"{EAGER}:picky", 5) != first_failure(tmp_path / "model.pt", 6)


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/fixtures/comparison_v*.json")))
def test_a_stored_comparison_of_any_version_is_a_baseline(model, tmp_path, stored):
    flags = ("--require", "latency<1000", "--require", "peak_rss<1000", "--baseline", stored)
    arms, results = compare(tmp_path, model, *IMAGES, *QUICK, *flags)
    earlier = json.loads(stored.read_text())["arms"][1]
    assert [one["outcome"] for one in results["requirements"]] == ["met", "met"]
    assert results["requirements"][0]["ratio"] == pytest.approx(
        arms["memplan"]["latency_seconds"] / earlier["latency_seconds"]
    )


class Scripted(torch.nn.Module):
    def forward(self, tokens, scale: float = 1.0, mask: torch.Tensor | None = None):
        return (tokens * scale + 1).sum() if mask is None else (tokens * mask + 1).sum()


@pytest.mark.parametrize("kind", ["eager", "script"])
def test_saved_requests_by_folder_by_pattern_and_by_name(tmp_path, kind):
    torch.jit.script(Scripted()).save(tmp_path / "model.pt")
    model = f"{EAGER}:masked" if kind == "eager" else tmp_path / "model.pt"
    folder = tmp_path / "requests" if kind == "eager" else tmp_path
    folder.mkdir(exist_ok=True)
    torch.save({"mask": torch.ones(5, 1), "tokens": torch.ones(5, 9)}, folder / "a.pt")
    torch.save(((torch.ones(7, 9),), {"scale": 2.0}), folder / "b.PT")
    (folder / "notes.txt").write_text("not a request")
    files = [str(folder / "a.pt"), str(folder / "b.PT")]
    _, results = compare(tmp_path, model, "--inputs", folder, *QUICK, "--warm-up", 8)
    assert results["inputs"] == files
    cli("trace", model, "--inputs", *files, "-o", tmp_path / "trace.json")
    tensors = json.loads((tmp_path / "trace.json").read_text())["shape"]["tensors"]
    assert sorted(dims for _, dims in tensors) == [[5, 1], [5, 9]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare pickled.pt --input 1", "file.py:function"),
        (f"compare {EAGER} --input 1", "name the function"),
        (f"trace {EAGER}:not_a_module --input 1 -o t.json", "not a torch.nn.Module"),
        (f"trace {EAGER}:classifier --input 1,4,9,9 -o t.json", "failed on the inputs 1,4,9,9"),
        (f"size {EAGER}:takes_a_dict --input 1..9 --memory 1G", "use --inputs"),
        ("size model.pt --input 1", "--workers N"),
        ("trace model.pt --inputs named.pt -o t.json", "needs the argument 'image'"),
        ("trace model.pt --inputs empty -o t.json", "holds no request"),
        ("trace model.pt --input 1 -o model.pt", "would replace"),
        ("trace model.pt --inputs named.pt -o ./named.pt", "would replace"),
        ("embed model.pt --inputs named.pt -o named.pt", "would replace"),
        ("size model.pt --input 1 --memory 1G --json model.pt", "would replace"),
        ("compare model.pt --input 1 --html model.pt", "would replace"),
        ("compare model.pt --input 1 --html out --json out", "would replace"),
        ("compare model.pt --input 1 --require peak_rss", "Quote it"),
        ("compare model.pt --input 1 --require speed<1", "the measures are"),
        ("compare model.pt --input 1 --require latency<=nan", "above 0"),
        ("compare model.pt --input 1 --require jemalloc:p99<1", "no arm jemalloc"),
        ("compare model.pt --input 1 --require p99<1 --baseline model.pt", "compare --json"),
        ("compare -- false", "the program failed"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(model, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("model.pt").write_bytes(model.read_bytes())
    Path("empty").mkdir()
    torch.save(Convnet(), "pickled.pt")
    torch.save({"picture": torch.ones(1)}, "named.pt")
    assert message in cli(*arguments.split(), status=1).stderr
    assert Path("model.pt").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("flag", ["--round-seconds", "--idle-seconds", "--time-budget"])
def test_a_time_that_is_no_number_is_refused_by_name(model, flag):
    assert flag in cli("compare", model, *IMAGES, flag, "nan", status=105).stderr


def test_a_requirement_fails_only_if_its_whole_interval_misses(model, tmp_path):
    def outcomes(*requirements, status=0, more=()):
        flags = [word for text in requirements for word in ("--require", text)]
        _, results = compare(tmp_path, model, *IMAGES, *QUICK, *flags, *more, status=status)
        return [requirement["outcome"] for requirement in results["requirements"]], results

    assert outcomes("Peak_RSS <= 1000", "peak_rss<0.001", status=4)[0] == ["met", "missed"]
    earlier = outcomes("peak_rss>=0.001")[1]
    peak = earlier["arms"][1]["peak_rss_bytes"]
    for share, expected, status in ((10, "met", 0), (1, "inconclusive", 0), (0.2, "missed", 4)):
        earlier["arms"][1]["peak_rss_bytes"] = peak * share
        (tmp_path / "earlier.json").write_text(json.dumps(earlier))
        baseline = ("--baseline", tmp_path / "earlier.json")
        assert outcomes("peak_rss<=1", status=status, more=baseline)[0] == [expected]


def test_it_adds_rounds_while_it_cannot_tell(tmp_path):
    """Every run makes about as many page faults, and the baseline varies far more than that."""

    def results_of(*flags):
        flags = ("--against", "default", "--rounds", 2, "--json", tmp_path / "out.json", *flags)
        cli("compare", *flags, "--", "sh", "-c", "echo $$")
        return json.loads((tmp_path / "out.json").read_text())

    earlier = results_of()
    assert (earlier["rounds"], earlier["error_rate"]) == (2, 0.05)
    assert earlier["arms"][1]["outputs"] == "not comparable"
    earlier["arms"][1]["samples"]["faults"] = [1, 1000]
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    undecidable = ("--require", "faults<=1", "--baseline", tmp_path / "earlier.json")
    results = results_of(*undecidable, "--time-budget", 2)
    assert results["requirements"][0]["outcome"] == "inconclusive"
    assert (results["rounds"] > 2, results["error_rate"] < 0.01) == (True, True)
    assert results_of("--require", "faults<=1e30", "--time-budget", 60)["rounds"] == 2


def test_the_verdict_shows_the_ratio_that_decides_and_a_command_to_run(model, tmp_path):
    word = "it's $HOME; a=b"
    flags = ("--against", "tcmalloc,jemalloc-tuned", "--memory-limit", "80%", "--rounds", 2)
    cli("compare", *flags, "--json", tmp_path / "out.json", "--", "echo", word)
    arms = json.loads((tmp_path / "out.json").read_text())["arms"]
    words = ["MEMPLAN_MEMORY_LIMIT=80%", "memplan", "exec", "--", "echo", word]
    assert shlex.split(arms[1]["command"]) == words
    assert run("sh", "-c", arms[3]["command"]).stdout == word + "\n"
    assert re.match(r"LD_PRELOAD=\S+jemalloc\S+ MALLOC_CONF=dirty", arms[3]["command"])

    flags = ("--against", "tcmalloc,jemalloc", "--json", tmp_path / "out.json")
    printed = cli("compare", model, *IMAGES, *QUICK, *flags)
    results = json.loads((tmp_path / "out.json").read_text())
    arms, peer = {arm["name"]: arm for arm in results["arms"]}, results["fastest_peer"]
    [other] = {"tcmalloc", "jemalloc"} - {peer}
    for name in "memplan", other:
        ratio = arms[name]["against_fastest_peer"]["latency"]
        figure = "{ratio:.2f} ({low:.2f}-{high:.2f})".format(**ratio)
        assert re.search(rf"^{name} .* {re.escape(figure)}$", printed.stdout, re.MULTILINE)
        if name == "memplan":
            assert f"is {figure} times that of {peer}" in results["verdict"]
    is_tie = ratio["conclusion"] == "same"
    assert (f"same in speed as {peer}, the fastest peer: {other}" in results["verdict"]) == is_tie
    assert results["next_step"] in printed.stdout
    assert "memplan: rounds 1 to 3\n" in printed.stderr
    assert not re.search(r"\d [kMG]B", printed.stdout)


def test_size_tells_imports_from_weights_and_sizes_a_container(tmp_path):
    question = (f"{EAGER}:with_a_heavy_import", "--input", "64,4096", "--workers", 4)
    printed = cli("size", *question, "--json", tmp_path / "size.json").stdout
    answer = json.loads((tmp_path / "size.json").read_text())
    assert answer["weight_bytes"] == 32 << 20
    assert answer["import_bytes"] == pytest.approx(48 << 20, abs=8 << 20)
    service = answer["service"]
    spawned, forked = service["spawned"], service["forked"]
    assert spawned["idle_bytes"] > 4 * (80 << 20) + answer["process_bytes"] / 4
    assert answer["process_bytes"] < forked["idle_bytes"] < spawned["idle_bytes"] - 3 * (80 << 20)
    for sizes in spawned, forked:
        for key, requests in ("container_bytes", 1.5), ("container_bytes_without_waits", 4):
            need = sizes["idle_bytes"] + requests * service["request_bytes"]
            assert 0 <= sizes[key] * 0.8 - need < 1 << 20
            assert f" {sizes[key] >> 20} MiB" in printed
    assert 'memory_limit="80%"' in printed
    assert re.search(r"weights +32\.0 MiB", printed)
    for stored in ROOT.glob("tests/fixtures/size_v*.json"):
        assert json.loads(stored.read_text()).keys() <= answer.keys()


def test_a_whole_program_counts_all_its_processes(tmp_path):
    text = """
import multiprocessing, os, time, torch
model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU())
both_are_full = multiprocessing.Barrier(2)
for _ in range(2):
    if os.fork() == 0:
        held = b"x" * 300_000_000
        both_are_full.wait()
        time.sleep(1)
        os._exit(0)
print([model(torch.ones(99)).sum().item() for _ in range(9)], os.wait()[1], os.wait()[1])
"""
    flags = ("--rounds", 2, "--against", "memplan", "--json", tmp_path / "results.json")
    cli("compare", *flags, "--", sys.executable, "-c", text)
    for arm in (arms := json.loads((tmp_path / "results.json").read_text())["arms"]):
        assert 700e6 < arm["peak_rss_bytes"] < 1100e6
        assert (arm["outputs"], arm["faults_per_request"] > 100) == ("identical", True)
    assert arms[1]["memplan"]["stats"]["runs"] == 9


def test_no_arm_inherits_a_malloc_and_idle_memory_is_read(model, tmp_path):
    flags = ("--against", "glibc-tuned,jemalloc", "--threads", 1, "--warm-up", 4)
    flags += ("--rounds", 2, "--round-seconds", 0, "--idle-seconds", 1)
    variables = {"LD_PRELOAD": "libtcmalloc_minimal.so.4", "MEMPLAN_IDLE_SECONDS": "0.2"}
    arms, results = compare(tmp_path, model, "--input", "4,3,400,400", *flags, **variables)
    assert [arm["malloc"].split(".")[0] for arm in arms.values()] == ["libc"] * 3 + ["libjemalloc"]
    assert any("LD_PRELOAD" in note for note in results["notes"])
    assert arms["memplan"]["idle_rss_bytes"] < arms["glibc-tuned"]["idle_rss_bytes"] / 2
    assert all(arm["steady_rss_bytes"] <= arm["peak_rss_bytes"] for arm in arms.values())


def test_an_arm_whose_malloc_serves_no_tensors_fails(model, tmp_path):
    (tmp_path / "own.cpp").write_text("""
#include <c10/core/CPUAllocator.h>
#include <cstring>
struct Own : c10::Allocator {
  Own() { c10::SetCPUAllocator(this, 1); }
  c10::DataPtr allocate(size_t size) override {
    alignas(64) static char heap[1 << 28];
    static size_t used;
    void* bytes = heap + used;
    used += (size + 63) / 64 * 64;
    return {bytes, bytes, raw_deleter(), c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return [](void*) {}; }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} own;
""")
    from torch.utils.cpp_extension import include_paths

    flags = ("-std=c++20", "-shared", "-fPIC", *(f"-I{path}" for path in include_paths()))
    run(os.environ.get("CXX", "c++"), *flags, tmp_path / "own.cpp", "-o", tmp_path / "own.so")
    library = ("--library", tmp_path / "own.so", "--against", "tcmalloc")
    arms, _ = compare(tmp_path, model, *IMAGES, *QUICK, *library)
    assert "not from malloc" in arms["tcmalloc"]["problem"]

"""Each finding is provoked and comes first. Then its advice is taken, and it goes."""

import json
import os
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
import torch
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support import Convnet, run
from torch import nn

ROWS = torch.linspace(-1, 1, 256 * 256).view(256, 256)


def layers():
    return nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())


def findings_after(memory, request, count=96):
    for index in range(count):
        request(index)
        memory.wait_for_plans()
    return memory.explain()


def kinds_of(explanation):
    return [finding.kind for finding in explanation]


def warnings_in(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if "[memplan]" in line]


def program(text, *arguments, **variables):
    prelude = "import json, os, sys, memplan, torch\ntorch.set_grad_enabled(False)\n"
    return run(sys.executable, "-c", prelude + textwrap.dedent(text), *arguments, **variables)


def test_a_healthy_model_says_nothing_and_one_that_never_ran_says_so(capfd):
    model = memplan.enable(layers())
    memory = memplan.memory_of(model)
    assert kinds_of(memory.explain()) == ["no_runs"]
    explanation = findings_after(memory, lambda index: model(ROWS[: 8 + index]), 200)
    assert (kinds_of(explanation), warnings_in(capfd)) == ([], [])
    assert str(explanation).endswith("No findings.")
    assert json.loads(explanation.to_json())["account"]["resident_bytes"] > 0


def test_gradients_get_one_warning_with_the_model_and_the_shape(capfd):
    model = memplan.enable(layers(), name="ranker\n")
    memory = memplan.memory_of(model)
    with torch.enable_grad():
        assert kinds_of(findings_after(memory, lambda _: model(ROWS)))[0] == "gradients"
    [warning] = warnings_in(capfd)
    assert all(words in warning for words in ("ranker?: ", "256,256", "inference_mode"))
    assert not findings_after(memory, lambda _: model(ROWS))


def test_gradients_that_the_model_itself_switches_on():
    model, memory = torch.enable_grad()(layers().forward), memplan.ModelMemory()
    assert kinds_of(findings_after(memory, lambda _: memory.run(ROWS)(model)(ROWS))) == [
        "gradients"
    ]


def test_weights_that_autocast_caches_are_not_taken_for_gradients():
    model = memplan.enable(layers())
    request = torch.autocast("cpu", torch.bfloat16)(lambda _: model(ROWS[:8]))
    assert "gradients" not in kinds_of(findings_after(memplan.memory_of(model), request))


def test_work_on_another_thread():
    model, memory = torch.no_grad()(layers().forward), memplan.ModelMemory()

    def elsewhere(_):
        with memory.run(ROWS):
            pool.submit(model, ROWS).result()

    with ThreadPoolExecutor(1) as pool:
        assert kinds_of(findings_after(memory, elsewhere))[0] == "other_thread"
        here = memory.run(ROWS)(model)
        assert not findings_after(memory, lambda _: pool.submit(here, ROWS).result(), 200)


def half(x):
    return ((x * 2).relu() + 1).sum()


class Forking(nn.Module):
    def forward(self, x):
        task = torch.jit.fork(half, x)
        return half(x) + torch.jit.wait(task)


class Sequential(nn.Module):
    def forward(self, x):
        return half(x) + half(x)


class FromArray(nn.Module):
    def forward(self, values):
        return half(torch.as_tensor(values))


class Selecting(nn.Module):
    def forward(self, x):
        return half(half(x) * x.flatten()[x.flatten().nonzero()])


class Masking(nn.Module):
    def forward(self, x):
        return half(half(x) * (x * (x != 0)))


def findings_of(module, input_at, **options):
    model = memplan.enable(module, **options)
    return findings_after(memplan.memory_of(model), lambda index: model(input_at(index)))


def test_forked_tasks():
    assert findings_of(torch.jit.script(Forking()), lambda _: ROWS)[0].kind == "forked_tasks"
    assert not findings_of(torch.jit.script(Sequential()), lambda _: ROWS)


def test_shapes_that_memplan_cannot_see():
    def array_at(index):
        return np.ones(1000 + index * 7919 % 100_000, np.float32)

    assert findings_of(FromArray(), array_at)[0].kind == "hidden_shapes"
    assert not findings_of(FromArray(), lambda index: torch.from_numpy(array_at(index)))


def test_sizes_that_depend_on_data_name_their_operator():
    def sparse_at(index):
        return (ROWS - index * 0.37 % 2 + 1).relu()

    finding = findings_of(Selecting(), sparse_at)[0]
    assert (finding.kind, "aten::nonzero" in finding.cause) == ("data_dependent", True)
    assert not findings_of(Masking(), sparse_at)


@pytest.mark.parametrize(
    ("options", "input_at", "kind"),
    [
        ({"max_plans": 2}, lambda index: ROWS.view(-1, *[1] * (index % 7)), "shape_classes"),
        ({"max_trace_events": 4}, lambda _: ROWS, "long_run"),
        ({"pool_budget": "64K"}, lambda _: ROWS, "pool_budget"),
    ],
)
def test_an_option_that_is_too_small_gets_the_value_to_set(options, input_at, kind, capfd):
    finding = findings_of(Sequential(), input_at, **options)[0]
    assert (finding.kind, list(finding.options), len(warnings_in(capfd))) == (kind, [*options], 1)
    assert not findings_of(Sequential(), input_at, **finding.options)


def test_outputs_that_pile_up():
    model, kept = memplan.enable(layers()), []
    memory = memplan.memory_of(model)
    explanation = findings_after(memory, lambda _: kept.append(model(ROWS)[0]))
    assert kinds_of(explanation) == ["held_outputs"]
    assert explanation.account.held_output_bytes >= 96 * ROWS.nbytes
    kept[:] = [row.clone() for row in kept]
    assert not findings_after(memory, lambda _: kept.append(model(ROWS)[0].clone()))


def test_runs_that_allocate_nothing():
    assert kinds_of(findings_of(nn.Identity(), lambda _: ROWS)) == ["no_allocations"]


def test_the_limit():
    text = """
        model = memplan.enable(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU()), memory_limit=sys.argv[1])
        memory = memplan.memory_of(model)
        for size in *range(50_000, 700_000, 50_000), 60_000_000:
            try:
                model(torch.ones(1).expand(size))
            except memplan.MemoryLimitError:
                pass
            memory.wait_for_plans()
        print(memory.explain().to_json())
    """  # noqa: E501
    findings = {one["kind"]: one for one in json.loads(program(text, "400M").stdout)["findings"]}
    assert findings.keys() == {"memory_limit", "split_batches"}
    finding = findings["memory_limit"]
    assert json.loads(program(text, finding["options"]["memory_limit"]).stdout)["findings"] == []


def test_an_arena_that_the_system_refuses():
    text = """
        from resource import RLIM_INFINITY, RLIMIT_AS, getpagesize, setrlimit
        memory = memplan.ModelMemory()
        def serve(size, count):
            for _ in range(count):
                with memory.run():
                    torch.empty(size, dtype=torch.uint8)
                memory.wait_for_plans()
            print([finding.kind for finding in memory.explain()][:1])
        serve(256 << 20, 4)
        memory.trim()
        mapped = int(open("/proc/self/statm").read().split()[0]) * getpagesize()
        setrlimit(RLIMIT_AS, (mapped + (32 << 20), RLIM_INFINITY))
        serve(1 << 20, 1)
        setrlimit(RLIMIT_AS, (RLIM_INFINITY, RLIM_INFINITY))
        serve(256 << 20, 96)
    """
    assert program(text).stdout.split() == ["[]", "['arena_refused']", "[]"]


def test_the_mobile_allocator():
    if not {"qnnpack", "onednn"} <= set(torch.backends.quantized.supported_engines):
        pytest.skip("needs both quantised engines")
    text = """
        from torch.ao.nn import quantized
        for torch.backends.quantized.engine in "qnnpack", "onednn":
            model = memplan.enable(torch.nn.Sequential(
                quantized.Quantize(0.1, 0, torch.quint8), quantized.Linear(64, 512),
                quantized.Linear(512, 8), quantized.DeQuantize()))
            for _ in range(40):
                model(torch.ones(64, 64))
            print([finding.kind for finding in memplan.memory_of(model).explain()])
    """
    assert program(text).stdout == "['mobile_allocator']\n[]\n"


def test_kernel_caches_and_the_value_that_plans_record(tmp_path):
    text = """
        convolutions = [torch.nn.Conv1d(32, 32, kernel, 2) for kernel in (9, 7, 5, 3)]
        model = memplan.enable(torch.nn.Sequential(*convolutions), kernel_cache=sys.argv[1])
        memory = memplan.memory_of(model)
        if os.path.exists(sys.argv[2]):
            memory.load(sys.argv[2])
        for index in range(250):
            model(torch.ones(2, 32, 1000 + 37 * index))
        memory.save(sys.argv[2])
        print(memory.explain().to_json())
    """
    before = json.loads(program(text, "off", tmp_path / "plans.json").stdout)
    [finding] = before["findings"]
    assert finding["options"] == {"kernel_cache": str(before["kernel_cache"])}
    after = json.loads(program(text, "auto", tmp_path / "plans.json").stdout)
    assert after["findings"] == []
    assert 4 * after["account"]["kernel_code_bytes"] < before["account"]["kernel_code_bytes"]
    account = before["account"]
    parts = [size for name, size in account.items() if not name.startswith(("resident", "kernel"))]
    assert sum(parts) == pytest.approx(account["resident_bytes"], rel=0.05)


@pytest.mark.parametrize("convert", [lambda model: model, torch.jit.script])
def test_a_live_models_page_names_its_layers(tmp_path, convert):
    model = memplan.enable(convert(nn.Sequential(Convnet())))
    memory = memplan.memory_of(model)
    findings_after(memory, lambda _: model(torch.ones(2, 3, 32, 32)), 4)
    assert sys.getprofile() is None
    memory.report(tmp_path / "page.html")
    assert '["aten::conv2d","0.head"]' in (tmp_path / "page.html").read_text()
    with pytest.raises(RuntimeError, match="cannot write"):
        memory.report(tmp_path / "missing/page.html")


def samples_in(text, metric):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples if sample.name == metric]


def test_metrics_keep_a_name_as_text_and_need_no_run_to_end():
    name = 'a "b" \\n\n} 1\n# é'
    models = [memplan.enable(layers(), name=name) for _ in range(2)]
    findings_after(memplan.memory_of(models[0]), lambda _: models[0](ROWS), 40)
    registry, scraped = CollectorRegistry(), []
    registry.register(memplan.MetricsCollector())
    with memplan.memory_of(models[0]).run(ROWS):
        scraper = threading.Thread(target=lambda: scraped.append(generate_latest(registry)))
        scraper.start()
        scraper.join()
    for text, runs in ((scraped[0].decode(), 40), (memplan.prometheus_metrics(), 41)):
        for metric, value in (("memplan_runs_total", runs), ("memplan_recent_planned_share", 1)):
            values = {sample.labels["model"]: sample.value for sample in samples_in(text, metric)}
            assert (values[name], values[name + "#2"]) == (value, 0)


def test_one_scrape_covers_the_live_workers_of_a_pre_fork_server(tmp_path):
    text = """
        import signal
        model = memplan.enable(torch.nn.ReLU())
        model(torch.ones(9))
        workers, (served, tell) = [], os.pipe()
        for count in 2, 3, 4:
            workers.append(os.fork())
            if workers[-1] == 0:
                for _ in range(count):
                    model(torch.ones(9))
                os.write(tell, b".")
                signal.pause()
            os.read(served, 1)
        os.kill(workers.pop(), signal.SIGKILL)
        os.wait()
        print(memplan.prometheus_metrics())
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
    """
    printed = program(text, PROMETHEUS_MULTIPROC_DIR=os.fspath(tmp_path)).stdout
    samples = samples_in(printed, "memplan_runs_total")
    assert sorted(sample.value for sample in samples) == [1, 2, 3]
    assert len({sample.labels["pid"] for sample in samples}) == 3

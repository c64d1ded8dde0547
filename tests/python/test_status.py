"""memplan status, the record of requests, and advice. Each fault is planted in a live service."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import BIN, cli, run
from test_limit import program

SERVICE = """
import os, sys, threading, time, torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(1))
    def forward(self, x):
        if x.numel() == 77:
            threading.Event().wait()
        return ((x * self.scale).tanh() * self.scale).sum(0, keepdim=True)
model, kept = Net().eval(), []
@torch.no_grad()
def serve(size=1 << 16):
    try:
        return model(torch.ones(1).expand(size))
    except RuntimeError:
        pass
def forever(work, pause=0.02):
    while True:
        work()
        time.sleep(pause)
def start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
for _ in range(8):
    serve()
print(os.getpid(), flush=True)
"""

FAULTS = {
    "leak": "forever(lambda: (serve(), kept.append(b'x' * 300_000)))",
    "gradients": "forever(lambda: kept.append(model(torch.ones(1 << 16))))",
    "stuck_request": "start(serve, 77); forever(serve)",
    "outside_requests": """
        def handle():
            try:
                with torch.no_grad():
                    image = torch.ones(9 << 20)
                    time.sleep(0.2)
                    model(image)
            except RuntimeError:
                pass
        for _ in range(12):
            start(forever, handle)
        forever(serve)
    """,
    "memory_limit": "forever(lambda: (serve(), serve(50 << 20)), 0.2)",
}


@pytest.fixture(scope="module")
def limit():
    idle = int(program("print(limit)").stdout)
    return ("--memory-limit", f"{idle >> 20}M")


@contextlib.contextmanager
def service(text, *command):
    words = [*map(str, command), sys.executable, "-c", SERVICE + textwrap.dedent(text)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as one:
        try:
            one.worker = int(one.stdout.readline())
            yield one
        finally:
            one.send_signal(signal.SIGTERM)
            one.send_signal(signal.SIGCONT)
            one.log = one.communicate()[1]


def status_of(worker, is_ready):
    """The deadline only keeps a failure from hanging."""
    deadline, seen = time.monotonic() + 60, None
    while time.monotonic() < deadline:
        printed = cli("status", "--json", status=(0, 1)).stdout
        for seen in json.loads(printed or "{}").get("services", ()):
            if any(one["pid"] == worker for one in seen["workers"]) and is_ready(seen):
                return seen
        time.sleep(0.2)
    raise AssertionError(seen)


def has_finding(kind):
    return lambda seen: any(finding["kind"] == kind for finding in seen["findings"])


@pytest.mark.parametrize("kind", FAULTS)
def test_status_names_a_planted_fault(kind, limit):
    with service(FAULTS[kind], BIN / "memplan", "exec", *limit, "--") as running:
        status_of(running.worker, has_finding(kind))
        assert f"\n{kind}: " in cli("status").stdout


def test_a_stall_and_memory_past_the_limit_each_log_one_line(limit):
    text = """
        import memplan
        memory = memplan.memory_of(model)
        with memory.request(1, name="held\\x1b[2J\\x9b"):
            held = torch.ones(40 << 20)
            start(serve, 30 << 20)
            time.sleep(0.1)
            start(torch.ones, 20 << 20)
            time.sleep(2.9)
            swollen = b"x" * (100 << 20)
            threading.Event().wait()
    """
    with service(text, BIN / "memplan", "exec", *limit, "--") as running:
        seen = status_of(running.worker, has_finding("over_limit"))
        assert seen["present"][0]["peak_bytes"] == 160 << 20
        printed = cli("status").stdout
        assert "held?[2J?(1)" in printed
        time.sleep(0.6)
    lines = [line for line in running.log.splitlines() if "[warning]" in line]
    [passed] = [index for index, line in enumerate(lines) if "passed memory_limit" in line]
    # Swelling is a movement, so another stall may follow it.
    assert sum("nothing has moved" in line for line in lines[:passed]) == 1, running.log


def test_a_damaged_report_gives_a_message_and_only_its_user_can_read_one():
    text = "import memplan; memplan.enable(model); serve(); forever(serve, 1)"
    with service(text) as running:
        status_of(running.worker, lambda _: True)
        running.send_signal(signal.SIGSTOP)
        os.waitpid(running.pid, os.WUNTRACED)
        [file] = Path("/dev/shm").glob(f"memplan-reports-*/report-*-{running.worker}-*")
        assert file.stat().st_mode & 0o77 == file.parent.stat().st_mode & 0o77 == 0
        whole = file.read_bytes()
        for content in (
            b"",
            whole[:-9],
            whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:],
            b"\xff" * len(whole),
        ):
            with file.open("r+b") as damaged:
                damaged.write(content)
                damaged.truncate()
            assert "is damaged" in cli("status", status=(0, 1)).stderr
        file.write_bytes(whole + b"the end of a longer report")
        status_of(running.worker, lambda _: True)
        file.write_bytes(b"")
        running.send_signal(signal.SIGCONT)
        status_of(running.worker, lambda _: True)


def child_named(name, parent):
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    named = (one for one in children if Path(f"/proc/{one}/comm").read_text().strip() == name)
    return int(next(named, 0))


def test_a_cpp_program_is_seen(model):
    command = (BIN / "unaware_linked", model, model.with_name("inputs.pt"), "1000000000")
    with subprocess.Popen(
        (BIN / "memplan", "exec", "--", *command), stdout=subprocess.DEVNULL
    ) as one:
        try:
            deadline = time.monotonic() + 60
            while not (worker := child_named("unaware_linked", one.pid)):
                assert time.monotonic() < deadline
                time.sleep(0.1)
            status_of(worker, lambda _: True)
            assert f"{worker} unaware_linked" in cli("status").stdout
            metrics = cli("status", "--prometheus").stdout
            assert re.search(rf'memplan_runs_total{{.*pid="{worker}"', metrics)
        finally:
            one.terminate()


def test_the_record_keeps_the_latest_and_the_largest_and_feeds_the_metrics():
    result = program("""
        model = memplan.enable(Outer(), memory_limit=limit, name="outer")
        model(torch.ones(3000))
        refusal(model, torch.ones(20_000))
        for size in range(100, 300):
            model(torch.ones(size))
        requests = memplan.explain().requests
        assert len(requests) <= 48
        assert [(one.name, one.sizes, one.state) for one in (*requests[:2], requests[-1])] == [
            ("outer", [3000], "served"), ("outer", [20_000], "too_large"),
            ("outer", [299], "served")]
        assert requests[0].peak_bytes >= 2 * 4 * 3000**2
        assert "outer(3000)" in str(memplan.memory_of(model).explain())
        print(memplan.prometheus_metrics())
    """)
    values = {
        (sample.name, sample.labels.get("reason") or sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(result.stdout)
        for sample in family.samples
    }
    assert values["memplan_refusals_total", "too_large"] == 1
    assert values["memplan_refusals_total", "busy"] == 0
    assert values["memplan_request_wait_seconds_bucket", "0.001"] == 202
    assert values["memplan_request_peak_bytes_bucket", "1048576.0"] == 201


def test_explain_and_memory_of_work_under_exec(tmp_path):
    text = (
        SERVICE
        + """
import memplan
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
multiprocess.MultiProcessCollector(registry := CollectorRegistry())
assert b'memplan_runs_total{model="Net.forward"' in generate_latest(registry)
assert memplan.memory_of(model).stats().runs == 8
for _ in range(40):
    model(torch.ones(1 << 16))
[finding] = memplan.explain()
assert (finding.kind, finding.cause[:12]) == ("gradients", "Net.forward:")
"""
    )
    cli("exec", "--", sys.executable, "-c", text, PROMETHEUS_MULTIPROC_DIR=str(tmp_path))


LOADS = {
    "after warm-up": "for n in (*range(1, 14), 900): model(torch.ones(1).expand(n << 16))",
    "first request": "model(torch.ones(1).expand(60 << 20))",
    "large input": "serve(); model(torch.ones(60 << 20))",
    "no model": "torch.ones(70 << 20).add(1)",
    "kept outputs": "serve(); kept = [torch.ones(10 << 20) for _ in range(9)]; serve(8 << 20)",
}


@pytest.mark.parametrize("load", LOADS)
def test_following_the_advice_ends_the_refusals(load):
    """A figure is enough at once. Where there is none, spill finishes the job and gives one."""
    text = (
        SERVICE.partition("for _ in range(8)")[0] + "torch.set_grad_enabled(False)\n" + LOADS[load]
    )

    def advice(container, *flags, status):
        options = ("--memory-limit", "80%", "--container-memory", container, "--service", load)
        summary = cli("exec", *options, *flags, "--", sys.executable, "-c", text, status=status)
        figures = set(re.findall(r"Give the container (\d+M)", summary.stderr))
        assert len(figures) + ("not known yet" in summary.stderr) <= 1, summary.stderr
        return figures.pop() if figures else None

    figure = advice("500M", status=1) or advice("500M", "--spill", "2G", status=0)
    assert advice(figure, status=0) is None


def test_workers_that_each_hold_the_weights_are_told_the_cure():
    text = """
import os, memplan, time, torch
model = memplan.enable(torch.nn.ReLU(), memory_limit="50%", container_memory="1200M", service=str(os.getpid()))
ready, tell = os.pipe()
workers = []
for _ in range(3):
    workers.append(os.fork())
    weights = b"x" * (170 << 20)
    try:
        model(torch.ones(1).expand(8 << 20))
    except memplan.MemoryLimitError:
        pass
    if workers[-1] == 0:
        os.write(tell, b".")
        time.sleep(60)
        os._exit(0)
    os.read(ready, 1)
print(memplan.explain())
for worker in workers:
    os.kill(worker, 9)
"""  # noqa: E501
    printed = run(sys.executable, "-c", text).stdout
    assert "--preload" in printed
    assert "mmap=True" in printed

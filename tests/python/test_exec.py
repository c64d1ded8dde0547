import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BIN, cli, run

TWO_MODELS = """
import sys, torch
import torchscript
first, second = torch.jit.load(sys.argv[1]), torch.jit.load(sys.argv[1])
inputs = torch.load(sys.argv[2])
with torch.no_grad():
    for _ in range(4000):
        print(first(*inputs).tolist(), second(inputs[0] * 2).tolist())
"""


def planned_shares(summary):
    return [float(share) for share in re.findall(r"forward(?:#2)?: .* ([\d.]+)% of bytes", summary)]


def test_a_cpp_program(model):
    command = (BIN / "unaware", model, model.with_name("inputs.pt"))
    result = cli("exec", "--", *command)
    assert result.stdout == run(*command).stdout
    assert planned_shares(result.stderr)[0] >= 95


def test_a_python_program_with_two_models(model):
    command = (sys.executable, "-c", TWO_MODELS, model, model.with_name("inputs.pt"))
    result = cli("exec", "--", *command)
    assert result.stdout == run(*command).stdout
    assert [share >= 95 for share in planned_shares(result.stderr)] == [True, True]


def test_a_deleted_model_gives_up_its_weights(model):
    program = """
import sys, torch
from torch.multiprocessing.reductions import StorageWeakRef
import torchscript
module = torch.jit.load(sys.argv[1])
with torch.no_grad():
    module(torch.ones(1, 3, 8, 8))
weight = StorageWeakRef(module.stem.weight.untyped_storage())
del module
import gc; gc.collect()
print(weight.expired())
"""
    assert cli("exec", "--", sys.executable, "-c", program, model).stdout == "True\n"


def test_a_program_without_libtorch_keeps_its_words_and_status():
    result = cli("exec", "--", "sh", "-c", 'echo "$@"; exit 7', "-", "--help", "[a,b]", status=7)
    assert result.stdout == "--help [a,b]\n"
    assert "no shared LibTorch" in result.stderr
    assert "cannot run" in cli("exec", "--", "/no/such/program", status=127).stderr


def test_signals_pass_both_ways():
    command = [BIN / "memplan", "exec", "--", "sh", "-c", "echo ready; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


COUNTS_SIGNALS = """
import select
import signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}  # These queue, so none is merged with another.
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
while True:
    print("ready", flush=True)
    count = 0
    while signal.sigwait(wanted) == signal.SIGRTMIN:
        count += 1
    print(count)
"""


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_signal_arrives_once_however_it_is_sent():
    command = [BIN / "memplan", "exec", "--", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:

        def by_name(pid, number):
            for one in [*reversed(children_of(pid)[1:]), pid]:
                os.kill(one, number)

        wait_until(lambda: len(children_of(process.pid)) == 3)
        counts = []
        for send in os.killpg, os.kill, by_name, os.killpg:
            process.stdout.readline()
            send(process.pid, signal.SIGRTMIN)
            process.send_signal(signal.SIGRTMIN + 1)
            counts.append(int(process.stdout.readline()))
        process.terminate()
    assert counts == [1, 1, 1, 1]


def test_as_the_first_process_it_reaps_orphans_and_reports_a_kill():
    namespace = ("unshare", "--map-root-user", "--pid", "--fork")
    if subprocess.run([*namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs PID namespaces")
    # A zombie can still be signalled, so the loop ends only once the orphan has been reaped.
    text = """orphan=$(sleep 0.1 >/dev/null & echo $!)
        for _ in $(seq 200); do kill -0 $orphan 2>/dev/null || kill -KILL $$; sleep 0.05; done"""
    run(*namespace, BIN / "memplan", "exec", "--", "sh", "-c", text, status=128 + signal.SIGKILL)


def test_another_libtorch_is_left_alone(tmp_path):
    compiler = os.environ.get("CXX", "c++")
    (tmp_path / "c10.cpp").write_text("namespace c10 { void* GetCPUAllocator() { return 0; } }")
    (tmp_path / "main.cpp").write_text(
        "namespace c10 { void* GetCPUAllocator(); } int main() { return !!c10::GetCPUAllocator(); }"
    )
    run(compiler, "-shared", "-fPIC", tmp_path / "c10.cpp", "-o", tmp_path / "libc10.so")
    run(compiler, tmp_path / "main.cpp", tmp_path / "libc10.so", "-o", tmp_path / "main")
    assert "the program has another" in cli("exec", "--", tmp_path / "main").stderr


EAGER = """
import torch
torch.set_grad_enabled(False)
torch.manual_seed(0)
class Net(torch.nn.Sequential):
    pass
model = Net(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
def serve(count=500):
    for _ in range(count):
        output = model(torch.ones(8, 64))
    return output.sum().item()
"""


def test_eager_calls_in_threads_and_in_forked_and_spawned_workers(tmp_path):
    (tmp_path / "serve.py").write_text(
        EAGER
        + """
if __name__ == "__main__":
    import multiprocessing, threading
    print(serve())
    for method in "fork", "spawn":
        worker = multiprocessing.get_context(method).Process(target=serve)
        worker.start()
        worker.join()
    threading.Thread(target=torch.no_grad()(serve)).start()
"""
    )
    result = cli("exec", "--", sys.executable, tmp_path / "serve.py")
    assert result.stdout == run(sys.executable, tmp_path / "serve.py").stdout
    [line] = result.stderr.splitlines()
    assert line.startswith("memplan: Net.forward: 2000 runs in 3 processes")
    assert "(100.0% lately)" in line


def test_recycled_workers_leave_no_files_and_are_counted_once(tmp_path):
    text = EAGER + """
import glob, os, time
def files():
    return glob.glob(f"/dev/shm/memplan-reports-*/report-*-{worker}-*")
for _ in range(12):
    if (worker := os.fork()) == 0:
        serve(3)
        os._exit(0)
    os.wait()
deadline = time.monotonic() + 30
while files() and time.monotonic() < deadline:
    time.sleep(0.05)
print(files())
"""  # fmt: skip
    result = cli("exec", "--", sys.executable, "-c", text, PROMETHEUS_MULTIPROC_DIR=str(tmp_path))
    assert result.stdout == "[]\n"
    assert "Net.forward: 36 runs in 12 processes" in result.stderr


def test_the_multiprocess_endpoint_has_each_metric_once(tmp_path):
    pytest.importorskip("prometheus_client")
    text = "import memplan" + EAGER + """
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest, multiprocess
endpoint, explicit, other = CollectorRegistry(), CollectorRegistry(), CollectorRegistry()
for registry in endpoint, explicit:
    multiprocess.MultiProcessCollector(registry)
for registry in REGISTRY, explicit:
    registry.register(memplan.MetricsCollector())
memplan.enable(model)
serve(2)
serve(3)
for registry in endpoint, explicit, other:
    lines = generate_latest(registry).decode().splitlines()
    print([line.split()[-1] for line in lines if line.startswith("memplan_runs_total")])
"""  # fmt: skip
    printed = run(sys.executable, "-c", text, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)).stdout
    assert printed.splitlines() == ["['5.0']", "['5.0']", "[]"]


def test_the_summary_survives_sigterm_and_the_users_sitecustomize_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'ready'")
    text = EAGER + "import sitecustomize as s, time; serve(7); print(s.MARK); time.sleep(60)"
    command = [BIN / "memplan", "exec", "--", sys.executable, "-uc", text]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": tmp_path}, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert "Net.forward: 7 runs" in process.stderr.read()
        assert process.wait() == -signal.SIGTERM


def test_flags_set_options_and_a_malloc():
    text = EAGER + "import memplan, os; serve(1); print(memplan.ModelMemory().stats().limit_bytes)"
    text += "; print('tcmalloc' in open('/proc/self/maps').read())"
    flags = ("--memory-limit", "2G", "--malloc", "auto", "--huge-pages=off", "--name", "mine")
    result = cli("exec", *flags, "--", sys.executable, "-c", text)
    assert result.stdout == f"{2 << 30}\nTrue\n"
    assert "mine: 1 runs" in result.stderr
    for flags, words in (("--max-plans=0", "max_plans"), ("--malloc=hoard", "give auto")):
        assert words in cli("exec", flags, "--", "true", status=1).stderr


def test_nothing_of_nothing_is_not_all_and_the_summary_says_why(model):
    text = f"import torch, torchscript; model = torch.jit.load({str(model)!r})\n"
    text += "for _ in range(4): torch.jit.script(torch.nn.ReLU())\n"
    text += "layers = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(9, 9), torch.nn.ReLU(True)))\n"  # noqa: E501
    text += "for _ in range(5): layers.forward(torch.ones(9, 9))"
    summary = cli("exec", "--", sys.executable, "-c", text).stderr
    assert "Gradients are on" in summary
    assert "100.0%" not in summary
    assert "defaults" not in summary


def test_among_many_models_the_busiest_stay_planned():
    text = EAGER + """
others = [torch.nn.ReLU() for _ in range(400)]
for other in others:
    other(torch.ones(1))
for _ in range(600):
    torch.nn.Softmax(0)(torch.ones(1))
    serve(2)
"""  # fmt: skip
    lines = cli("exec", "--", sys.executable, "-c", text).stderr.splitlines()
    assert re.match(r"memplan: Net.forward: 11\d\d runs.*100.0% lately", lines[0])
    assert len(lines) < 30


def test_a_model_that_the_program_enables_is_counted_once():
    text = "import memplan" + EAGER + "memplan.enable(model, name='own'); serve(9)"
    [line] = cli("exec", "--", sys.executable, "-c", text).stderr.splitlines()
    assert line.startswith("memplan: own: 9 runs")


def test_it_runs_where_the_temporary_folder_cannot_be_written():
    result = cli("exec", "--", "sh", "-c", 'test -w "$MEMPLAN_EXEC_REPORT"', TMPDIR="/proc")
    assert "cannot" not in result.stderr


def test_a_service_that_cannot_be_planned_says_so_while_it_runs():
    command = [BIN / "memplan", "exec", "--", sys.executable, "-c", "import torch; input()"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"MEMPLAN_ENABLED": "0"}, **pipes) as service:
        is_said = select.select([service.stderr], [], [], 100)[0]
        first_line = service.stderr.readline() if is_said else ""
        service.communicate("\n")
    assert first_line == "memplan: cannot plan: MEMPLAN_ENABLED is off\n"

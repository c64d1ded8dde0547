import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

from support import ROOT, run

EXAMPLES = ROOT / "examples"


@contextmanager
def service(name, *arguments):
    """Gives a function that gets a path, as a status and a text."""
    command = [sys.executable, "-B", EXAMPLES / name, "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def get(path):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

        try:
            port = int(process.stdout.readline().split()[-1])
            yield get
        finally:
            process.terminate()


def total(metrics, name):
    return sum(map(float, re.findall(rf"^memplan_{name}_total\S* (\S+)", metrics, re.MULTILINE)))


def test_the_first_steps():
    assert "identical: True" in run(sys.executable, EXAMPLES / "serve.py").stdout


def test_the_threaded_service_answers_503_and_goes_on():
    sides = [300, 400, 20_000, 500, 100, 640]
    with service("http_service.py", "--memory-limit", "600M") as get, ThreadPoolExecutor(6) as pool:
        statuses = [status for status, _ in pool.map(get, (f"/classify/{side}" for side in sides))]
        assert statuses == [503 if side == 20_000 else 200 for side in sides]
        assert total(get("/metrics")[1], "refusals") == 1


def test_forked_workers_replay_saved_plans_from_their_first_request(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    with service("prefork_service.py", tmp_path / "plans.json"):
        pass
    with service("prefork_service.py", tmp_path / "plans.json") as get:
        assert [get("/classify/128")[0] for _ in range(6)] == [200] * 6
        metrics = get("/metrics")[1]
    assert total(metrics, "runs") == total(metrics, "runs_replayed") == 6


def test_text_generation():
    printed = run(sys.executable, EXAMPLES / "generate.py").stdout
    assert "identical: True" in printed
    assert int(re.search(r"80 steps, (\d+)% planned", printed)[1]) >= 97

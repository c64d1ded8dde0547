"""Runs the recipes in examples/ as their users would, in a container that is only declared."""

import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
import torch
import torchvision
from PIL import Image
from support import ROOT, run

EXAMPLES = ROOT / "examples"
MIB = 1 << 20


@pytest.fixture(autouse=True)
def own_service(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_SERVICE", str(tmp_path))
    monkeypatch.setenv("MEMPLAN_MAX_WAIT_SECONDS", "200")  # A slow machine is no reason for a 503.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


class Client:
    def __init__(self, port, server):
        self.port, self.server = port, server

    def open(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=200)
        headers = {}
        if isinstance(body, list | dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def __call__(self, path, body=None):
        response = self.open(path, body).getresponse()
        return response.status, response.read()

    def at_once(self, path, bodies):
        with ThreadPoolExecutor(len(bodies)) as clients:
            return list(clients.map(lambda body: self(path, body), bodies))

    def status_bytes(self, field):
        with open(f"/proc/{self.server.pid}/status") as status:
            return 1024 * int(re.search(rf"{field}:\s*(\d+)", status.read())[1])

    def peak_bytes(self):
        """The kernel's high-water mark, without the libraries' pages."""
        return self.status_bytes("VmHWM") - self.status_bytes("RssFile")


@contextmanager
def serving(command, **variables):
    """`command` holds {fd}, for a socket on which clients wait until the server has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=EXAMPLES,
            env=os.environ | variables,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        yield Client(port, server)
        server.terminate()
        server.wait(60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def samples(metrics, name):
    return [float(value) for value in re.findall(rf"^memplan_{name}{{.*}} (\S+)", metrics, re.M)]


def image_file(width, height, kind):
    file = io.BytesIO()
    Image.linear_gradient("L").resize((width, height)).convert("RGB").save(file, kind)
    return file.getvalue()


def test_embedding_workers_share_one_limit_and_one_scrape(tmp_path):
    command = (
        "gunicorn embedding_service:app --workers 2 -k uvicorn.workers.UvicornWorker "
        "--preload --bind fd://{fd} --timeout 200 --no-control-socket"
    )
    variables = {"MEMPLAN_CONTAINER_MEMORY": "1000M", "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    with serving(command, **variables) as ask:
        deadline = time.monotonic() + 120
        while len(samples(ask("/metrics")[1].decode(), "runs_total")) < 2:
            assert time.monotonic() < deadline, "one scrape never showed both workers"
            time.sleep(0.2)

        status, body = ask("/embed", ["a first text", "and a second"])
        assert status == 200
        assert torch.allclose(torch.tensor(json.loads(body)).norm(dim=1), torch.ones(2))

        answers = ask.at_once("/embed", [["word " * 100] * 12] * 6)
        assert set(answers) == {(200, answers[0][1])}

        status, refusal = ask("/embed", ["word " * 100] * 2000)
        assert (status, json.loads(refusal)["reason"]) == (413, "too_large")
        assert ask("/embed", ["a first text", "and a second"]) == (200, body)
        assert ask("/embed", [])[0] == 422
        metrics = ask("/metrics")[1].decode()
    assert sum(samples(metrics, "refusals_total")) == 1
    assert samples(metrics, "service_workers") == [2, 2]
    assert samples(metrics, "limit_bytes") == [800 * MIB] * 2
    assert 0 < max(samples(metrics, "service_peak_bytes")) <= 800 * MIB


def test_uploads_take_turns_and_one_that_is_too_large_is_not_decoded():
    with serving("uvicorn upload_service:app --fd {fd}", MEMPLAN_MEMORY_LIMIT="700M") as ask:
        files = [image_file(1400, 1000, kind) for kind in ("JPEG", "PNG")] * 2
        answers = ask.at_once("/segment", files)
        assert [status for status, _ in answers] == [200] * 4
        assert answers[:2] == answers[2:]
        assert Image.open(io.BytesIO(answers[0][1])).size == (1400, 1000)

        status, body = ask("/segment", image_file(9000, 9000, "JPEG"))
        refusal = json.loads(body)
        assert (status, refusal["reason"]) == (413, "too_large")
        assert refusal["needed_bytes"] > refusal["available_bytes"] > 0

        assert ask("/segment", b"no image")[0] == ask("/segment", files[0][:2000])[0] == 400
        assert ask("/segment", image_file(64, 48, "PNG"))[0] == ask("/live")[0] == 200
        assert ask.peak_bytes() <= 700 * MIB


def test_the_upload_service_fails_its_probe_after_a_leak():
    program = """
import io
from fastapi.testclient import TestClient
from PIL import Image
from upload_service import app, memory

file = io.BytesIO()
Image.new("RGB", (320, 240)).save(file, "PNG")
with TestClient(app) as client:
    leak = bytearray(b"1") * (700 << 20)
    refused = client.post("/segment", content=file.getvalue())
    print(refused.status_code, refused.json()["reason"], client.get("/live").status_code)
"""
    path = f"{EXAMPLES}:{os.environ['PYTHONPATH']}"
    result = run(sys.executable, "-c", program, MEMPLAN_MEMORY_LIMIT="700M", PYTHONPATH=path)
    assert result.stdout == "503 exhausted 503\n"


def test_generations_stream_whole_or_are_refused_before_they_start():
    with serving("uvicorn generation_service:app --fd {fd}", MEMPLAN_MEMORY_LIMIT="500M") as ask:
        prompt = {"prompt": "Once upon a time. " * 60, "max_new_tokens": 20}
        status, tokens = ask("/generate", prompt)
        assert (status, len(tokens.split())) == (200, 20)
        assert set(ask.at_once("/generate", [prompt] * 8)) == {(200, tokens)}

        status, body = ask("/generate", {"prompt": "a" * 100_000})
        assert (status, json.loads(body)["reason"]) == (413, "too_large")

        leaving = ask.open("/generate", {"prompt": "Once", "max_new_tokens": 4096})
        response = leaving.getresponse()
        assert response.readline().strip().isdigit()
        response.close(), leaving.close()
        assert ask("/generate", prompt) == (200, tokens)
        assert ask.peak_bytes() <= 500 * MIB


def test_the_batch_job_finishes_with_a_batch_size_that_does_not_fit(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet18().eval()
    expected = []
    for colour in "black", "red", "blue":
        image = Image.new("RGB", (224, 224), colour)
        with torch.no_grad():
            label = int(model(torchvision.transforms.ToTensor()(image)[None]).argmax())
        for number in range(24):
            image.save(tmp_path / f"{colour}{number:02}.png")
            expected.append({"file": f"{colour}{number:02}.png", "label": label})
    command = (sys.executable, EXAMPLES / "batch_job.py", tmp_path, "--batch-size", 64)
    result = run(*command, MEMPLAN_CONTAINER_MEMORY="900M")
    expected.sort(key=lambda row: row["file"])
    assert list(map(json.loads, result.stdout.splitlines())) == expected
    assert re.search(r"[1-9]\d* were refused", result.stderr), result.stderr

"""Runs the recipes in examples/ as their users would, in a container that is only declared.

They download their models, so the first run needs the network.
"""

import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image
from support import BIN, ROOT, cli, run
from torch.jit._trace import trace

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
    Image.fromarray(load_sample_image("flower.jpg")).resize((width, height)).save(file, kind)
    return file.getvalue()


def test_embedding_workers_share_one_limit_and_one_scrape(tmp_path):
    command = (
        "gunicorn embedding_service:app --workers 2 -k uvicorn.workers.UvicornWorker "
        "--preload --bind fd://{fd} --timeout 200 --no-control-socket"
    )
    variables = {"MEMPLAN_CONTAINER_MEMORY": "1500M", "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    with serving(command, **variables) as ask:
        deadline = time.monotonic() + 120
        while len(samples(ask("/metrics")[1].decode(), "runs_total")) < 2:
            assert time.monotonic() < deadline, "one scrape never showed both workers"
            time.sleep(0.2)

        texts = ["A cat sleeps.", "A kitten takes a nap.", "Shares fell on Monday."]
        status, body = ask("/embed", texts)
        cat, kitten, shares = torch.tensor(json.loads(body))
        assert status == 200 and cat @ kitten > 0.5 > cat @ shares

        answers = ask.at_once("/embed", [["word " * 200] * 40] * 6)
        assert set(answers) == {(200, answers[0][1])}
        assert ask("/embed", texts) == (200, body)
        assert ask("/embed", [])[0] == 422
        metrics = ask("/metrics")[1].decode()
    assert sum(samples(metrics, "waits_total")) > sum(samples(metrics, "refusals_total")) == 0
    assert samples(metrics, "service_workers") == [2, 2]
    assert samples(metrics, "limit_bytes") == [1200 * MIB] * 2
    assert 0 < max(samples(metrics, "service_peak_bytes")) <= 1200 * MIB


def test_uploads_take_turns_and_one_that_is_too_large_is_refused():
    with serving("uvicorn upload_service:app --fd {fd}", MEMPLAN_MEMORY_LIMIT="1100M") as ask:
        files = [image_file(1100, 800, kind) for kind in ("JPEG", "PNG")] * 2
        answers = ask.at_once("/detect", files)
        assert [status for status, _ in answers] == [200] * 4
        assert answers[:2] == answers[2:]
        assert all(len(found["box"]) == 4 for found in json.loads(answers[0][1]))

        assert ask("/detect", image_file(9000, 9000, "JPEG"))[0] == 413
        status, body = ask("/detect", image_file(4000, 3000, "JPEG"))
        refusal = json.loads(body)
        assert (status, refusal["reason"]) == (413, "too_large")
        assert refusal["needed_bytes"] > refusal["available_bytes"] > 0

        assert ask("/detect", b"no image")[0] == ask("/detect", files[0][:2000])[0] == 400
        assert ask("/detect", image_file(64, 48, "PNG"))[0] == ask("/live")[0] == 200
        assert ask.peak_bytes() <= 1100 * MIB


def test_the_upload_service_fails_its_probe_after_a_leak():
    program = """
import io
from fastapi.testclient import TestClient
from PIL import Image
from upload_service import app, memory

file = io.BytesIO()
Image.new("RGB", (320, 240)).save(file, "PNG")
with TestClient(app) as client:
    leak = bytearray(b"1") * (1100 << 20)
    refused = client.post("/detect", content=file.getvalue())
    print(refused.status_code, refused.json()["reason"], client.get("/live").status_code)
"""
    path = f"{EXAMPLES}:{os.environ['PYTHONPATH']}"
    result = run(sys.executable, "-c", program, MEMPLAN_MEMORY_LIMIT="1100M", PYTHONPATH=path)
    assert result.stdout == "503 exhausted 503\n"


def plain_generation(name, prompt, max_new_tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = tokenizer(prompt, return_tensors="pt")
    output = model.generate(**tokens, max_new_tokens=max_new_tokens, do_sample=False)
    return tokenizer.decode(output[0, -max_new_tokens:])


def test_generations_stream_whole_or_are_refused_before_they_start():
    variables = {"MODEL": "distilbert/distilgpt2", "MEMPLAN_MEMORY_LIMIT": "600M"}
    with serving("uvicorn generation_service:app --fd {fd}", **variables) as ask:
        prompt = {"prompt": "one, two, three, " * 30 + "one,", "max_new_tokens": 12}
        status, text = ask("/generate", prompt)
        assert (status, text.decode()) == (200, plain_generation(variables["MODEL"], **prompt))
        assert set(ask.at_once("/generate", [prompt] * 8)) == {(200, text)}
        assert ask("/generate", {"prompt": "a " * 2000})[0] == 400

        leaving = ask.open("/generate", prompt | {"max_new_tokens": 800})
        response = leaving.getresponse()
        assert response.read(4) == b" two"
        response.close(), leaving.close()
        assert ask("/generate", prompt) == (200, text)
        assert ask.peak_bytes() <= 600 * MIB


def test_speech_is_transcribed_and_a_recording_that_is_too_long_is_refused(tmp_path):
    def recording(text):
        return subprocess.run(["espeak-ng", "-s130", "--stdout", text], capture_output=True).stdout

    def as_file(sound, repeats=1):
        with wave.open(io.BytesIO(sound)) as spoken, wave.open(file := io.BytesIO(), "wb") as copy:
            copy.setparams(spoken.getparams()._replace(nframes=0))
            copy.writeframes(spoken.readframes(1 << 24) * repeats)
        return file.getvalue()

    sound = recording("The weather is good today.")
    variables = {"MODEL": "openai/whisper-tiny", "MEMPLAN_MEMORY_LIMIT": "900M"}
    with serving("uvicorn speech_service:app --fd {fd}", **variables) as ask:
        answers = ask.at_once("/transcribe", [as_file(sound)] * 3)
        assert set(answers) == {(200, answers[0][1])}
        heard = json.loads(answers[0][1])["text"]
        assert ask("/transcribe", b"no sound")[0] == 400
        status, body = ask("/transcribe", as_file(sound, 1000))
        assert (status, json.loads(body)["reason"]) == (413, "too_large")
        assert ask("/transcribe", as_file(sound)) == answers[0]

    program = "import sys, wave, speech_service as s; print(s.text_of(wave.open(sys.argv[1])))"
    (tmp_path / "talk.wav").write_bytes(as_file(sound))
    variables |= {"MEMPLAN_ENABLED": "0", "PYTHONPATH": f"{EXAMPLES}:{os.environ['PYTHONPATH']}"}
    plain = run(sys.executable, "-c", program, tmp_path / "talk.wav", **variables)
    assert len(heard.split()) >= 4 and plain.stdout == heard + "\n"


def test_the_batch_job_finishes_with_a_batch_size_that_does_not_fit(tmp_path):
    expected = []
    for name in "china", "flower":
        image = Image.fromarray(load_sample_image(name + ".jpg"))
        for number in range(24):
            image.save(tmp_path / f"{name}{number:02}.jpg")
            expected.append(f"{name}{number:02}.jpg")
    command = (sys.executable, EXAMPLES / "batch_job.py", tmp_path, "--batch-size", 48)
    result = run(*command, MEMPLAN_CONTAINER_MEMORY="1100M")
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["file"] for row in rows] == expected
    assert len({row["label"] for row in rows[:24]}) == len({row["label"] for row in rows[24:]}) == 1
    assert rows[0]["label"] != rows[-1]["label"]
    assert "Requests lack memory" in result.stderr, result.stderr


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels).logits


def test_a_pretrained_torchscript_model_is_traced_planned_embedded_and_served_from_cpp(tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    photo = torch.tensor(load_sample_image("flower.jpg")[::3, ::3]).permute(2, 0, 1)[None] / 255
    inputs = (photo.contiguous(),)
    torch.save(inputs, tmp_path / "inputs.pt")
    with torch.no_grad():
        trace(Logits(model).eval(), inputs).save(tmp_path / "model.pt")
    sample = ("--inputs", tmp_path / "inputs.pt")
    cli("trace", tmp_path / "model.pt", *sample, "-o", tmp_path / "trace.json")
    cli("plan", tmp_path / "trace.json", "-o", tmp_path / "plans.json")
    cli("verify", tmp_path / "plans.json")
    cli("embed", tmp_path / "model.pt", *sample, "-o", tmp_path / "embedded.pt")
    requests = (tmp_path / "inputs.pt", 20)
    plain = run(BIN / "unaware", tmp_path / "model.pt", *requests)
    embedded = cli("exec", "--", BIN / "unaware_linked", tmp_path / "embedded.pt", *requests)
    assert embedded.stdout == plain.stdout != ""
    assert re.search(r"20 runs, 20 replayed, (9[5-9]|100)", embedded.stderr), embedded.stderr

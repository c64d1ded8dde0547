"""Runs the code blocks of the README and the manual as they are written.

Those that build memplan again take many minutes. They run only under scripts/check_packages, which
names a fresh clone in MANUAL_CLONE.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from support import BIN, ROOT, cli, run
from torch.utils.cpp_extension import include_paths, library_paths

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    (page.name, *block)
    for page in PAGES
    for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
]
BUILDS = ("scripts/", "cmake ", "pip ")

# What the manual takes the reader to have.
PYTHON_SETTING = """
import memplan, torch
from torch import nn
torch.set_grad_enabled(False)
class Model(nn.Sequential):
    def encode(self, batch):
        return self[0](batch)
model = Model(nn.Conv2d(3, 8, 3), nn.ReLU())
batch = torch.ones(1, 3, 32, 32)
inputs = (batch,)
memory = memplan.ModelMemory()
"""
# A block may await, or start a thread, and may name the parts of the reader's own handler.
PYTHON_RUNNER = """
import ast, asyncio, os, sys, threading
threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os._exit(1))
width, height, upload, texts, prompt, streamer = 32, 32, b"", ["a text"], batch, None
decode, postprocess, encode = lambda upload: batch, torch.relu, len
Model.generate = lambda self, prompt, streamer: self(prompt)
if awaiting := eval(compile(sys.argv[1], "block", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
    asyncio.run(awaiting)
"""
CPP_SETTING = """
memplan::Offsets my_offsets(std::span<const memplan::Buffer> buffers) {
  return memplan::plan_buffers(buffers, {.strategy = "naive"}).offsets;
}
torch::jit::Module module = torch::jit::load("model.pt");
std::vector<c10::IValue> inputs = {at::ones({1, 3, 32, 32})};
c10::IValue output;
std::vector<memplan::Buffer> buffers = {{.lower = 0, .upper = 1, .size = 64}};
"""
# A comparison takes minutes to settle. This ends it early, and lets any requirement be missed.
SHIM = """#!/bin/bash
[[ $1 == compare ]] || exec "{command}" "$@"
short=(--rounds 2 --round-seconds 0 --idle-seconds 0 --warm-up 4)
"{command}" compare "${{short[@]}}" "${{@:2}}" || (($? == 4))
"""


def blocks_in(language, builds=False):
    return [
        pytest.param(text, id=page)
        for page, kind, text in BLOCKS
        if kind == language and text.startswith(BUILDS) == builds
    ]


@pytest.fixture
def clone(monkeypatch):
    if "MANUAL_CLONE" not in os.environ:
        pytest.skip("scripts/check_packages manual runs it")
    monkeypatch.chdir(os.environ["MANUAL_CLONE"])
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("LIBTORCH", torch.utils.cmake_prefix_path)
    monkeypatch.setenv("PREFIX", os.path.abspath("../installed"))
    monkeypatch.setenv("PIP_PREFIX", os.path.abspath("../pip_prefix"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # To pip, 0 means that there is none.


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "memplan").write_text(SHIM.format(command=BIN / "memplan"))
    (tmp_path / "memplan").chmod(0o755)
    # A convolution would take long over the manual's large images.
    layers = torch.nn.Sequential(torch.nn.Upsample(scale_factor=2.0), torch.nn.ReLU())
    torch.jit.script(layers.eval()).save("model.pt")
    shutil.copy(ROOT / "tests/fixtures/trace_v1.json", "trace.json")
    (tmp_path / "buffers.csv").write_text("id,lower,upper,size\na,0,2,10\nb,1,3,5\n")
    (tmp_path / "serve.py").write_text(PYTHON_SETTING + "print(model(batch).sum())")
    (tmp_path / "models.py").write_text(PYTHON_SETTING + "make_model = lambda: model")
    Image.new("RGB", (48, 32)).save("photo.png")
    (tmp_path / "requests").mkdir()
    torch.save({"input": torch.ones(1, 3, 32, 32)}, "requests/first.pt")


def test_every_block_is_of_a_kind_that_is_run_or_is_plain_text():
    assert {kind for _, kind, _ in BLOCKS} == {
        "python",
        "sh",
        "cpp",
        "cmake",
        "json",
        "csv",
        "text",
        "dockerfile",  # The manual says that it was not run.
    }


@pytest.mark.parametrize("text", blocks_in("python"))
def test_python(readers_folder, text):
    program = PYTHON_SETTING + PYTHON_RUNNER
    run(sys.executable, "-c", program, text, PROMETHEUS_MULTIPROC_DIR=os.getcwd())


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


@pytest.mark.parametrize("text", blocks_in("sh"))
def test_commands(readers_folder, text):
    run("bash", "-ec", text)


@pytest.mark.parametrize("text", blocks_in("sh", builds=True))
def test_building_commands(clone, text):
    subprocess.run(["bash", "-ec", text], check=True)


@pytest.mark.parametrize("text", blocks_in("cmake"))
def test_building_a_project_that_gets_memplan(clone, tmp_path, text):
    """It only configures. The other routes of scripts/check_packages also compile and serve."""
    (tmp_path / "memplan").symlink_to(os.getcwd())
    (tmp_path / "main.cpp").touch()
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(service C CXX)\n{text}"
        "add_executable(service main.cpp)\n"
        "target_link_libraries(service PRIVATE memplan::memplan)\n"
    )
    places = (f"-DMEMPLAN_URL={os.getcwd()}", f"-Dmemplan_ROOT={os.environ['PREFIX']}")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *places)


@pytest.mark.parametrize(("kind", "text"), [b[1:] for b in BLOCKS if b[1] in ("json", "csv")])
def test_files(tmp_path, kind, text):
    (tmp_path / f"file.{kind}").write_text(text)
    cli("plan", tmp_path / f"file.{kind}", "-o", tmp_path / "plan.json")


def test_cpp(readers_folder, tmp_path):
    snippets = [text for _, kind, text in BLOCKS if kind == "cpp"]
    includes = {line for text in snippets for line in text.splitlines() if line.startswith("#")}
    includes |= {"#include <torch/csrc/jit/serialization/import.h>", "#include <iostream>"}
    bodies = "".join("{\n" + re.sub(r"^#.*", "", text, flags=re.M) + "}\n" for text in snippets)
    source = "\n".join([*sorted(includes), CPP_SETTING, "int main() {", bodies, "}"])
    (tmp_path / "manual.cpp").write_text(source)
    headers = [*include_paths(), *ROOT.glob("*/include")]
    folders = [f"{sys.prefix}/lib", *library_paths(), *BIN.parent.glob("lib*")]
    flags = [f"-I{path}" for path in headers] + [f"-L{path}" for path in folders]
    flags += [f"-Wl,-rpath,{path}" for path in folders]
    libraries = ("memplan_torch_ops", "memplan_allocator", "memplan_planner", "torch_cpu", "c10")
    compiler = os.environ.get("CXX", "c++")
    run(compiler, "-std=c++20", "manual.cpp", *flags, *(f"-l{name}" for name in libraries))
    run("./a.out")

"""How memplan is configured and linked, as on other machines. None of it is compiled again."""

import json
import os
import re
import sys
import venv
from importlib import metadata
from pathlib import Path

import torch
from support import BIN, ROOT, cli, run


def test_a_cuda_build_needs_no_toolkit_and_its_abi_reaches_every_file(tmp_path):
    stand_in = tmp_path / "torch"
    config = stand_in / "share/cmake/Torch"
    config.mkdir(parents=True)
    (config / "TorchConfig.cmake").write_text(
        'message(FATAL_ERROR "Your installed Caffe2 version uses CUDA")\n'
        'set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=0")\n'
    )
    (config / "TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "2.5.1")')
    (stand_in / "include/torch/csrc/api/include").mkdir(parents=True)
    (stand_in / "lib").mkdir()
    for name in ("c10", "torch_cpu", "torch_cuda", "torch_python"):
        (stand_in / f"lib/lib{name}.so").symlink_to(Path(torch.__file__).parent / "lib/libc10.so")
    settings = {
        "Torch_DIR": config,
        "MEMPLAN_GPU_COMPILER": "OFF",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-GNinja", *flags)
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    targets = {re.findall(r"(\w+)\.dir/", one["command"])[0] for one in commands}
    assert {"memplan_planner", "memplan_layer_pool", "memplan_cli", "memplan_worker"} < targets
    assert "memplan_native" in targets
    assert [one["file"] for one in commands if "_USE_CXX11_ABI=0" not in one["command"]] == []
    assert "torch_cuda" not in (tmp_path / "build/build.ninja").read_text()
    assert list(tmp_path.glob("build/_deps/*")) == []  # The installed libraries were found.


LIBRARIES = ("SPDLOG", "JSON", "CLI11", "BOOST", "PYBIND11")


def test_each_library_can_come_from_a_fetched_release(tmp_path):
    copies = [f"-DFETCHCONTENT_SOURCE_DIR_MEMPLAN_{name}={tmp_path / name}" for name in LIBRARIES]
    not_installed = [f"-DMEMPLAN_{name}_INCLUDE_DIR=OFF" for name in ("BOOST", "PYBIND11")]
    not_installed += [
        f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("spdlog", "nlohmann_json", "CLI11")
    ]
    for name in LIBRARIES:
        (tmp_path / name / "include").mkdir(parents=True)
    copies.append(f"-DTorch_ROOT={torch.utils.cmake_prefix_path}")
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-GNinja", *copies, *not_installed)
    rules = (tmp_path / "build/build.ninja").read_text()
    assert [name for name in LIBRARIES if f"-isystem {tmp_path / name}" not in rules] == []


# As an installer does, it calls the build in an environment that has no torch.
INSTALLER = """
import subprocess, sys
hook = "import installed_torch as t, os; d = t.Dependencies(); d.build_state('wheel'); "
hook += "print(*d.dynamic_metadata({}, {})['dependencies'], os.environ['Torch_DIR'])"
sys.exit(subprocess.run([sys.argv[1], "-B", "-c", hook], cwd=sys.argv[2]).returncode)
"""


def test_an_isolated_build_finds_the_installers_torch_and_pins_it(tmp_path):
    venv.create(tmp_path / "build")
    isolated = tmp_path / "build/bin/python"
    pin, _, folder = run(sys.executable, "-c", INSTALLER, isolated, ROOT / "cmake").stdout.split()
    assert pin == "torch==" + metadata.version("torch").partition("+")[0]
    assert Path(folder, "TorchConfig.cmake").exists()
    without = run(isolated, "-c", INSTALLER, isolated, ROOT / "cmake", status=1).stderr
    assert "Install torch first" in without


def test_the_preloaded_library_needs_no_cpp_runtime():
    (library,) = BIN.parent.glob("lib*/libmemplan_preload.so")
    assert "libstdc++" not in run("ldd", library).stdout


def test_a_library_that_the_worker_loads_finds_libtorch_as_the_worker_does(model, tmp_path):
    (tmp_path / "empty.c").touch()
    linking = (f"-L{Path(torch.__file__).parent}/lib", "-Wl,--no-as-needed", "-lshm")
    run(
        os.environ.get("CC", "cc"),
        "-shared",
        tmp_path / "empty.c",
        *linking,
        "-o",
        tmp_path / "a.so",
    )
    request = ("--inputs", model.with_name("inputs.pt"), "-o", tmp_path / "trace.json")
    cli("trace", model, "--library", tmp_path / "a.so", *request)

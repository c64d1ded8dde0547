"""Configures the build as it would be on other machines. Nothing is compiled."""

import json
import re
from pathlib import Path

import torch
from support import ROOT, run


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
    for name in ("c10", "torch_cpu", "torch_cuda"):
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
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-GNinja", *copies, *not_installed)
    rules = (tmp_path / "build/build.ninja").read_text()
    assert [name for name in LIBRARIES if f"-isystem {tmp_path / name}" not in rules] == []

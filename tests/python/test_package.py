import copy
import json
import shlex
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import memplan
import pytest
import torch
import torchvision
from support import ROOT, identical, planned_since, run


def warm_up(model, *inputs):
    for _ in range(4):
        model(*inputs)
        memplan.memory_of(model).wait_for_plans()
    return memplan.memory_of(model).stats()


def test_an_eager_torchvision_model_from_several_threads():
    plain = torchvision.models.resnet18().eval()
    image = torch.randn(1, 3, 64, 64)
    model = memplan.enable(copy.deepcopy(plain))
    before = warm_up(model, image)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(torch.no_grad()(model), [image] * 12))
    assert all(identical(output, plain(image)) for output in outputs)
    assert planned_since(before, memplan.memory_of(model)) >= 0.95


def test_plans_are_saved_and_loaded(model, tmp_path):
    module, image = torch.jit.load(model), torch.randn(2, 3, 32, 32)
    enabled = memplan.enable(torch.jit.load(model))
    warm_up(enabled, image)
    memplan.memory_of(enabled).save(tmp_path / "plans.json")
    memory = memplan.ModelMemory(pool_budget=1 << 30, idle_seconds=1)
    assert memory.load(tmp_path / "plans.json") == (1, [])
    with memory.run(image):
        module(image)
    assert memory.stats().runs_replayed == 1
    with pytest.raises(RuntimeError, match="cannot read"):
        memory.load(tmp_path / "missing.json")


def test_any_inputs_are_accepted_and_a_failed_run_is_not_planned():
    memory = memplan.ModelMemory()
    tensor = torch.ones(3)
    inputs = ([tensor, None], {"a": tensor}, [], {}, object(), 1 << 80, [tensor.to_sparse()])
    for _ in range(6):
        with pytest.raises(ZeroDivisionError), memory.run(*inputs, mask=[1.5, 2]):
            (tensor + 1).sum().item() / 0
    memory.wait_for_plans()
    assert (memory.stats().runs, memory.stats().plans) == (6, 0)


@pytest.mark.parametrize("options", [{"strategy": "best"}, {"max_plans": "eight"}, {"colour": 1}])
def test_a_bad_option_is_named(options):
    with pytest.raises(RuntimeError, match=next(iter(options))):
        memplan.ModelMemory(**options)


def test_counts_take_units_and_the_manual_lists_every_option_and_statistic():
    memplan.ModelMemory(pool_budget="512M", huge_pages=False)
    manual = (ROOT / "docs/options.md").read_text()
    names = [*memplan.Options.__annotations__, *memplan.Stats.__annotations__]
    assert "huge_pages" in names
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_damaged_embedded_plan_gives_a_warning_and_right_results(model, tmp_path, capfd):
    module, image = torch.jit.load(model), torch.randn(2, 3, 32, 32)
    memplan.embed(module, [image]).save(tmp_path / "good.pt")
    with (
        zipfile.ZipFile(tmp_path / "good.pt") as good,
        zipfile.ZipFile(tmp_path / "damaged.pt", "w") as damaged,
    ):
        for name in good.namelist():
            damaged.writestr(name, good.read(name).replace(b'"offsets"', b'"offzets"'))
    loaded = torch.jit.load(tmp_path / "damaged.pt")
    assert "embedded plan is damaged" in capfd.readouterr().err
    assert identical(loaded(image), module(image))
    assert memplan.embedded_memory(module) is None


@pytest.mark.parametrize(
    ("origin", "last_word"),
    [
        ({"url": "file:///my clone", "dir_info": {}}, "file:///my clone"),
        (
            {"url": "ssh://host/r", "vcs_info": {"vcs": "git", "commit_id": "1"}},
            "git+ssh://host/r@1",
        ),
        ({"url": "file:///a.whl", "archive_info": {}}, "torch==" + torch.__version__.split("+")[0]),
    ],
)
def test_another_torch_version_is_an_error_with_a_whole_command(tmp_path, origin, last_word):
    (tmp_path / "memplan-0.dist-info").mkdir()
    (tmp_path / "memplan-0.dist-info/direct_url.json").write_text(json.dumps(origin))
    program = "import sys, torch; sys.path[:0] = sys.argv[1:]; torch.__version__ = '1.2.3'"
    program += "; import memplan"
    error = run(sys.executable, "-c", program, tmp_path, status=1).stderr.splitlines()[-1]
    assert "but torch 1.2.3 is installed" in error
    command = shlex.split(error.rpartition("with: ")[2])
    assert (command[:4], command[-1]) == ([sys.executable, "-m", "pip", "install"], last_word)


def test_the_package_is_also_the_command():
    assert memplan.__version__ in run(sys.executable, "-m", "memplan", "--version").stdout
    run(sys.executable, "-m", "memplan", "exec", "--", "sh", "-c", "kill -PIPE $$", status=-13)

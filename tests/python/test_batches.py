"""split_batches, largest, and what a refusal says about the batch."""

import copy
import dataclasses
import json
import pickle
import sys
from collections import UserDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
import torch
from support import QUICK, Convnet, cli, compare, identical, tensors_of
from test_limit import program
from torch import nn

PART = 256 << 10  # A row of ROWS takes 16 kB in each tensor.
ROWS = torch.randn(37, 64, 64, generator=torch.Generator().manual_seed(0))


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.batches = function, []

    def forward(self, *inputs, **named):
        self.batches.append(len(tensors_of([*inputs[:1], *named.values()][0])[0]))
        return self.function(*inputs, **named)


def split(model, size=PART):
    model = model if isinstance(model, nn.Module) else Applies(model)
    return memplan.enable(model.eval(), split_batches=size, log_level="off")


def runs_of(model):
    return memplan.memory_of(model).stats().runs


def why_not_split(model):
    findings = memplan.memory_of(model).explain().findings
    return "".join(finding.cause for finding in findings if finding.kind == "not_split")


def assert_close(joined, whole):
    assert type(joined) is type(whole)
    for one, other in zip(tensors_of(joined), tensors_of(whole), strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=1e-5 * float(other.abs().max()))


def test_a_large_call_is_split_and_a_small_one_is_not():
    model = split(lambda x: (x.tanh() + 1).sum(2), "300K")
    assert torch.equal(model(ROWS[:5]), model.function(ROWS[:5]))
    assert runs_of(model) == 1
    model(ROWS)
    model.batches.clear()
    assert torch.equal(model(ROWS), model.function(ROWS))
    assert model.batches == [2, 8, 8, 8, 8, 5]  # The audit, and nothing is measured again.


def test_parts_do_not_follow_the_traffic():
    torch.manual_seed(0)
    cold, images = split(Convnet(), "600K"), torch.randn(21, 3, 32, 32)
    warm = copy.deepcopy(cold)
    with ThreadPoolExecutor(3) as clients:
        list(clients.map(torch.no_grad()(warm), [images[:rows] for rows in range(1, 22)]))
    memplan.memory_of(warm).wait_for_plans()
    before = runs_of(warm)
    assert torch.equal(warm(images), cold(images))
    assert runs_of(warm) - before == runs_of(cold) > 1
    restored = pickle.loads(pickle.dumps(cold))
    assert torch.equal(restored(images), cold(images))


def test_parts_grow_past_what_a_run_holds_whatever_its_rows():
    model = split(lambda x: (torch.zeros(170 << 8), x * 2)[1][:, 0].clone())
    model(ROWS)
    assert model.batches[-10:] == [4] * 9 + [1]


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    values: torch.Tensor
    label: str


Pair = namedtuple("Pair", "first second")


def test_containers_are_split_and_joined():
    def function(x, sample, *, extra, shared, lengths, array):
        y = x.tanh() * shared + sample.values + extra["mask"]
        sums = y.sum((1, 2)) + torch.tensor(lengths) + torch.from_numpy(array)
        return {"pair": Pair(y, y), "sample": Sample(sums, sample.label), "maps": [y + 1] * 4}, None

    named = {
        "extra": UserDict(mask=ROWS > 0),
        "shared": torch.arange(64.0),
        "lengths": [1] * 30 + list(range(7)),
        "array": np.arange(37, dtype=np.float32),
    }
    model = split(function, "400K")
    joined, nothing = model(ROWS, Sample(ROWS + 1, "text"), **named)
    whole, _ = function(ROWS, Sample(ROWS + 1, "text"), **named)
    assert runs_of(model) > 2, why_not_split(model)
    assert nothing is None
    assert joined["pair"].first is joined["pair"].second
    assert joined["sample"].label == "text"
    assert_close(joined["sample"].values, whole["sample"].values)
    assert_close((joined["pair"], joined["maps"]), (whole["pair"], whole["maps"]))


def test_a_hugging_face_encoder_with_a_mask():
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=256,
    )  # fmt: skip
    plain = transformers.BertModel(config).eval()
    inputs = {
        "input_ids": torch.randint(99, (19, 24)),
        "attention_mask": torch.arange(24) < torch.randint(1, 25, (19, 1)),
        "output_hidden_states": True,
    }
    model = split(copy.deepcopy(plain))
    for _ in range(2):
        before = runs_of(model)
        assert_close(model(**inputs), plain(**inputs))
        assert runs_of(model) > before + 1, why_not_split(model)


def detect(images):
    return [{"boxes": image.tanh()[image > 2], "count": (image > 2).sum()} for image in images]


def test_a_list_of_images():
    images = [torch.randn(3, 60 + index % 3, 64) for index in range(21)]
    model = split(lambda images: detect([image * 2 for image in images]))
    assert identical(model(images), model.function(images))
    assert runs_of(model) > 2, why_not_split(model)


def test_a_model_that_pads_its_images_is_split_only_while_they_are_of_one_size():
    def function(images):
        padded = nn.utils.rnn.pad_sequence([image.T for image in images], batch_first=True)
        return padded.mean((1, 2))

    model, images = split(function), [torch.rand(4, 1000) for _ in range(40)]
    model(images)
    assert runs_of(model) > 2
    assert why_not_split(model) == ""
    images[29] = torch.rand(4, 1100)
    assert torch.equal(model(images), function(images))
    assert "other rows" in why_not_split(model)


def sequence_first(layer):
    torch.manual_seed(0)
    return layer().eval()


UNSPLITTABLE = {
    "centred": (lambda x: x - x.mean(0), "other rows"),
    "normalised": (nn.BatchNorm1d(64, track_running_stats=False), "other rows"),
    "attending": (
        lambda x: ((x + 1).flatten(1) @ x.flatten(1).T / 4096).softmax(1) @ x[:, 0],
        "other",
    ),
    "similarities": (lambda x: (x + 1).flatten(1) @ x.flatten(1).T, "other rows"),
    "mean": (lambda x: (x + 1).mean(), "first dimension"),
    "number": (lambda x: (x + 1, float(x.sum())), "other rows"),
    "transposed": (lambda x: (x + 1).transpose(0, 1), "first dimension"),
    "recurrent": (sequence_first(lambda: nn.LSTM(64, 64)), "other rows"),
    "encoder": (sequence_first(lambda: nn.TransformerEncoderLayer(64, 2, 64)), "other rows"),
    "positions": (lambda x: x + torch.arange(len(x))[:, None, None], "other rows"),
    "fixed batch": (lambda x: (x + 1).view(37, 4096), "raises RuntimeError"),
    "in place": (lambda x: x.add_(1) * 2, "changes its inputs"),
    "object": (lambda x: (x + 1, range(3)), "is a range"),
}


@pytest.mark.parametrize("name", UNSPLITTABLE)
def test_what_parts_would_change_runs_whole(name):
    function, reason = UNSPLITTABLE[name]
    model = split(copy.deepcopy(function))
    model(torch.ones_like(ROWS))  # Equal rows prove nothing.
    for rows in (ROWS, torch.cat([torch.ones(36, 64, 64), ROWS[:1]])):
        result, expected = model(rows.clone()), function(rows.clone())
        assert str(result) == str(expected)
    assert reason in why_not_split(model)


def test_a_packed_lstm_whose_lengths_are_sorted():
    lstm = sequence_first(lambda: nn.LSTM(64, 64, batch_first=True))

    def function(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True)[0].mean(1)

    lengths = torch.tensor([64] * 20 + [9] * 17)
    assert torch.equal(split(function)(ROWS, lengths), function(ROWS, lengths))


def test_a_model_that_trims_to_its_longest_mask_is_audited_on_each_call():
    def function(x, mask):
        return x[:, : int(mask.sum(1).max())].tanh().mean(1)

    model, mask = split(function), torch.ones(37, 64, dtype=torch.long)
    assert_close(model(ROWS, mask), function(ROWS, mask))
    assert runs_of(model) > 2
    mask[16:24, 20:] = 0
    assert torch.equal(model(ROWS, mask), function(ROWS, mask))


def test_a_large_value_excuses_no_other():
    def function(x):
        y = x.tanh().sum(1)
        y = y - y.mean(0)
        y[:, 0] = -1e9
        return y

    assert torch.equal(split(function)(ROWS), function(ROWS))


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantised_model_runs_whole():
    layer = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(64, 64)))
    model = split(lambda x: layer(x).argmax(2))
    assert torch.equal(model(ROWS), model.function(ROWS))
    assert "quantises dynamically" in why_not_split(model)


@pytest.mark.parametrize("has_its_own", [False, True])
@pytest.mark.parametrize("rows", [3, 37])
def test_a_random_model_finds_its_generator_as_plain_would(rows, has_its_own):
    generator = torch.Generator() if has_its_own else torch.default_generator
    given = generator if has_its_own else None
    model = split(lambda x: x + torch.rand(x.shape, generator=given))
    results = []
    for call in model, model.function:
        generator.manual_seed(1)
        results.append((call(ROWS[:rows]), generator.get_state()))
    assert identical(*results)


def test_an_input_that_is_not_split_is_not_copied():
    index, seen = torch.randn(8192, 64), set()
    model = split(lambda x, index: (seen.add(index.data_ptr()), x.tanh() @ index[:64])[1])
    model(ROWS, index)
    assert seen == {index.data_ptr()}
    assert runs_of(model) > 2


@pytest.mark.parametrize("as_lists", [False, True])
def test_the_one_long_row_is_the_one_measured(as_lists):
    def function(tokens):
        seen.append(len(tokens))
        longest = max(map(len, tokens)) if as_lists else int(tokens.count_nonzero(1).max())
        return torch.zeros(len(tokens), longest, longest)[:, 0, 0].clone()

    seen, model = [], split(nn.Identity())
    model.forward = function
    for length in 8, 128:  # A row of 128 takes a quarter of a part.
        tokens = [[7] * (length if row == 23 else 8) for row in range(37)]
        padded = [torch.tensor(row) for row in tokens]
        model(tokens if as_lists else nn.utils.rnn.pad_sequence(padded, batch_first=True))
    assert seen[-3:] == [2, 2, 1]


def test_the_one_row_that_differs_is_found():
    model, rows = split(lambda x: x - x.mean(0)), torch.ones_like(ROWS)
    rows[23] = 5
    assert torch.equal(model(rows), model.function(rows))


def test_a_later_part_that_does_not_match_the_rest():
    model = split(lambda x: (x + 1)[:, : 2 if x.max() > 50 else 1])
    rows = ROWS.clone()
    rows[-1] = 99
    assert torch.equal(model(rows), model.function(rows))
    assert "other rows" in why_not_split(model)


def test_gradients_training_hooks_and_objects_keep_a_call_whole():
    model = split(nn.Sequential(Applies(lambda x, cache=None: x + 1)))
    with torch.enable_grad():
        model(ROWS)
    assert "gradients are on" in why_not_split(model)
    model[0].train()
    model(ROWS)
    assert "training mode" in why_not_split(model)
    with model.eval()[0].register_forward_hook(lambda *_: None):
        model(ROWS)
    assert "hook" in why_not_split(model)
    assert model[0].batches == [37] * 3
    cached = split(lambda x, cache: x + 1)
    cached(ROWS, cache=object())
    assert "input['cache'] is a object" in why_not_split(cached)
    assert cached.batches == [37]


def test_a_bad_input_raises_its_own_error_and_changes_nothing():
    model = split(nn.Embedding(9, 4096))
    with pytest.raises(IndexError):
        model(torch.full((40,), 9))
    before = runs_of(model)
    model(torch.arange(40) % 9)
    assert runs_of(model) > before + 1
    assert why_not_split(model) == ""


def test_scripted_and_compiled_models():
    plain, images = Convnet().eval(), torch.randn(21, 3, 32, 32)
    graphs = []
    scripted, eager = split(torch.jit.script(plain)), split(copy.deepcopy(plain))
    compiled = torch.compile(eager, backend=lambda graph, _: graphs.append(graph) or graph)
    for model in (scripted, compiled):
        assert_close(model(images), plain(images))
        assert runs_of(model) > 2
    assert graphs
    assert all("conv" in graph.code for graph in graphs)


@pytest.mark.parametrize("value", [0, "half", "50%", True])
def test_a_bad_setting(value):
    with pytest.raises(RuntimeError, match="split_batches"):
        split(nn.ReLU(), value)


def test_largest_within_some_bytes():
    model = memplan.enable(Applies(lambda x: (x + 1).tanh().sum()))
    memory = memplan.memory_of(model)

    def square(side):
        return torch.empty(side, side, device="meta")

    assert memory.largest(square, at_most=9999, bytes=1 << 24) is None
    for side in (40, 24, 56, 72, 33):
        model(torch.ones(side, side))
    memory.wait_for_plans()
    side = memory.largest(square, at_most=10**30, bytes=1 << 24)
    assert memory.predict(square(side)) <= 1 << 24 < memory.predict(square(side + 1))
    assert memory.largest(lambda n: {"x": square(n)}, at_most=100, bytes=1 << 24) == 100
    assert memory.largest(lambda n: (square(n),), at_most=100, bytes=1) is None
    with pytest.raises(RuntimeError, match="no memory_limit"):
        memory.largest(square, at_most=100)
    with pytest.raises(ValueError, match="at_most"):
        memory.largest(square, at_most=0, bytes=1)


def test_under_a_limit():
    program("""
        import re
        torch.set_grad_enabled(False)
        class Rows(torch.nn.Module):
            def forward(self, x):
                return (x[:, :, None] * x[:, None]).relu().sum(2)

        # A row needs 2 MiB, so the first request needs ten times the limit.
        model = memplan.enable(Rows().eval(), memory_limit=limit, split_batches="auto")
        batch = torch.rand(5 * limit >> 20, 512)
        output = model(batch)
        assert status("VmHWM") - status("RssFile") <= limit
        assert torch.equal(output[-3:], Rows()(batch[-3:]))

        # The output takes most of the room, so a second copy of it would be refused.
        class Wide(torch.nn.Module):
            def forward(self, x):
                return x[:, None].expand(-1, 1 << 18) + 1
        wide = memplan.enable(Wide().eval(), split_batches="8M")
        assert wide(torch.arange(120.0))[:, -1].tolist() == list(range(1, 121))
        assert memplan.memory_of(wide).stats().runs > 8

        memory = memplan.memory_of(memplan.enable(model, memory_limit=limit))
        for rows in (2, 3, 4, 5, 6):
            model(batch[:rows])
        memory.wait_for_plans()
        fit = int(re.search(r"A batch of (\\d+) would fit", refusal(model, batch))[1])
        (finding,) = (one for one in memory.explain().findings if one.kind == "split_batches")
        assert finding.options == {"split_batches": "auto"}
        model(batch[:fit])
        largest = memory.largest(lambda n: torch.empty(n, 512, device="meta"), at_most=4096)
        model(batch[:largest])
        assert largest > 50
        refusal(model, batch[: int(1.2 * largest)])
    """)


def test_under_exec():
    text = """
import torch
torch.set_grad_enabled(False)
class Rows(torch.nn.Module):
    def forward(self, x):
        seen.append(len(x))
        return x.tanh().sum(1)
class Centred(torch.nn.Module):
    def forward(self, x):
        return x - x.mean(0)
seen, x = [], torch.randn(37, 4096)
assert torch.equal(Rows().eval()(x), x.tanh().sum(1))
assert torch.equal(Centred().eval()(x), x - x.mean(0))
print(max(seen))
"""
    result = cli("exec", "--split-batches", "160K", "--", sys.executable, "-c", text)
    assert result.stdout == "8\n"
    assert "was not split, because the output depends on the other rows" in result.stderr


class Drifts(nn.Module):
    """Batches of over eight rows shift its result, as another kernel's rounding would."""

    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def forward(self, x):
        return x.tanh() * 2 + (self.shift if x.size(0) > 8 else 0.0)


def drifting():
    return Drifts(2e-6)


def saved_drifting(folder, shift):
    torch.jit.script(Drifts(shift)).save(folder / "model.pt")
    return folder / "model.pt"


@pytest.mark.parametrize("shift", ["eager", 2e-6, 0.5])
def test_compare_gives_the_largest_difference(tmp_path, shift):
    model = f"{__file__}:drifting" if shift == "eager" else saved_drifting(tmp_path, shift)
    arguments = (model, "--input", "64,4096", "--split-batches", "300K", "--round-seconds", 0)
    method = ("--rounds", 2, "--warm-up", 2, *QUICK[4:])
    arms, _ = compare(tmp_path, *arguments, *method, status=1 if shift == 0.5 else 0)
    difference = arms["memplan"]["largest_difference"]
    assert difference == pytest.approx(0.2 if shift == 0.5 else 1e-6, rel=0.2)
    assert arms["memplan"]["outputs"] == (
        "different" if shift == 0.5 else f"within {difference:.1e}"
    )


@pytest.mark.parametrize("rows", ["256", "1..256"])
def test_size_counts_one_part_and_the_joined_outputs(tmp_path, rows):
    options = ("--memory", "4G", "--threads", 1, "--split-batches", "300K", "--json")
    result = cli("size", saved_drifting(tmp_path, 0.0), "--input", f"{rows},4096", *options)
    inputs_and_outputs = 2 * 256 * 4096 * 4
    assert 0 < json.loads(result.stdout)["requests"][-1]["bytes"] - inputs_and_outputs < 400 << 10

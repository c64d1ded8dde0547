import json
from dataclasses import dataclass

import memplan
import pytest
import torch
import transformers
from support import ROOT, cli, planned_since

SMALL = [(2, 9), (3, 40), (2, 23), (4, 11), (2, 64), (3, 17), (4, 31), (2, 50), (3, 8), (4, 57)]


@dataclass
class Batch:
    name: str
    values: torch.Tensor


def attention(x):
    return ((x @ x.mT) * 0.1).softmax(-1) @ x


def attention_peak(batch, length):
    """Two score matrices at once."""
    return 2 * 4 * batch * length * length


def serve(memory, model, *inputs, **named):
    with memory.run(*inputs, **named):
        output = model(*inputs, **named)
    memory.wait_for_plans()
    return output


def meta(*dims):
    return torch.empty(dims, device="meta")


def test_attention_is_predicted_far_beyond_what_was_served(tmp_path):
    memory = memplan.ModelMemory()
    assert memory.predict(meta(2, 9, 8)) is None
    for dims in SMALL:
        serve(memory, attention, torch.randn(*dims, 8))
    for dims in (2, 3000), (656, 32), (64, 100_000):
        assert 1 <= memory.predict(meta(*dims, 8)) / attention_peak(*dims) <= 1.15
    assert memory.predict(meta(2, 9, 16)) is None
    assert memory.predict(meta(2, 9, 8).double()) is None
    assert "4,57,8" in [plan.inputs for plan in memory.plans()]
    memory.save(tmp_path / "plans.json")
    loaded = memplan.ModelMemory()
    loaded.load(tmp_path / "plans.json")
    assert loaded.predict(meta(5, 500, 8)) == memory.predict(meta(5, 500, 8))


def test_a_wide_batch_after_a_long_request_leases_near_its_need():
    memory = memplan.ModelMemory()
    for _ in range(3):
        serve(memory, attention, torch.randn(2, 3000, 8))
    before = memory.stats().pool_used_bytes
    with memory.run(meta(656, 32, 8)):
        assert memory.stats().pool_used_bytes - before <= 2 * attention_peak(656, 32)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: Batch("a", x), lambda batch: batch.values),
        (lambda x: {"ids": [x], "flag": None}, lambda batch: batch["ids"][0]),
    ],
)
def test_tensors_are_found_inside_keyword_arguments(pack, unpack):
    def model(batch):
        return (unpack(batch) * 2 + 1).sum()

    memory = memplan.ModelMemory()
    for turn in range(3):
        before = memory.stats()
        for size in 1000, 4000, 16000, 64000, 256000:
            serve(memory, model, batch=pack(torch.ones(size + turn)))
    assert planned_since(before, memory) == 1
    assert memory.stats().bound_bytes >= 2 * 4 * 256000
    assert 1 <= memory.predict(batch=pack(meta(10**7))) / (2 * 4 * 10**7) <= 1.15


def test_each_decoding_step_is_planned_from_its_cache():
    config = transformers.LlamaConfig(
        vocab_size=100, hidden_size=32, intermediate_size=64, num_hidden_layers=2,
        num_attention_heads=2,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config).eval()
    token = torch.ones(1, 1, dtype=torch.long)
    cache, plain = (model(token.expand(1, 4)).past_key_values for _ in range(2))
    memory = memplan.ModelMemory()
    for step in range(60):
        if step == 20:
            before = memory.stats()
        logits = serve(memory, model, token, past_key_values=cache).logits
        assert torch.equal(logits, model(token, past_key_values=plain).logits)
    assert planned_since(before, memory) >= 0.99
    assert memory.stats().runs_traced == before.runs_traced


def test_the_embedded_fixture_of_version_2_predicts_and_replays():
    model = torch.jit.load(ROOT / "tests/fixtures/embedded_v2.pt")
    memory = memplan.embedded_memory(model)
    assert 1 <= memory.predict(meta(3, 900, 8)) / attention_peak(3, 900) <= 1.15
    before, x = memory.stats(), torch.randn(5, 200, 8)
    assert torch.equal(model(x), attention(x))
    assert planned_since(before, memory) == 1


def size(model, spec, memory, *more, **options):
    return cli("size", model, "--input", spec, "--memory", memory, "--threads", 1, *more, **options)


def test_size_answers_for_requests_that_it_could_not_run(model):
    result = size(model, "1,3,8..26000,8..26000", "1.5G", "--json")
    answer = json.loads(result.stdout)
    assert "learning sizes" in result.stderr
    parts = ("library_bytes", "weight_bytes", "kernel_cache_bytes")
    assert answer["process_bytes"] == sum(answer[part] for part in parts)
    smallest, *_, largest = answer["requests"]
    assert largest["inputs"] == "1,3,26000,26000"
    assert 2 <= largest["bytes"] / (16 * 4 * 26000**2) <= 5  # In copies of the stem's output.
    assert smallest["at_once"] > largest["at_once"] == 0
    assert 0.99 < answer["largest_that_fits"]["peak_rss_bytes"] / (1.5 * 2**30) <= 1


def test_size_takes_one_shape_or_saved_requests(model, tmp_path):
    assert "No request fits" in size(model, "2,3,32,32", "1M").stdout
    saved = ("--inputs", model.parent / "inputs.pt")
    result = cli("size", model, *saved, "--memory", "4G", "--json", tmp_path / "size.json")
    assert "The largest input that fits is 2,3,32,32" in result.stdout
    assert json.loads((tmp_path / "size.json").read_text())["format"] == "memplan-size"


@pytest.mark.parametrize(
    ("spec", "memory", "cause"),
    [
        ("1,3,8..64,8", "lots", "--memory is 'lots'"),
        ("1,4,8..64,8", "1G", "the model failed on the inputs"),
    ],
)
def test_size_names_the_cause_of_bad_input(model, spec, memory, cause):
    assert cause in size(model, spec, memory, status=1).stderr

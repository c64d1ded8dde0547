"""Text generation, planned step by step. The weights are random, so nothing is downloaded."""

import memplan
import torch
import transformers

config = transformers.LlamaConfig(
    vocab_size=1000,
    hidden_size=64,
    intermediate_size=192,
    num_hidden_layers=2,
    num_attention_heads=4,
)
model = transformers.LlamaForCausalLM(config).eval()
prompt = torch.randint(1000, (1, 12))
expected = model.generate(prompt, min_new_tokens=80, max_new_tokens=80)

memory = memplan.memory_of(memplan.enable(model))
assert memory is not None
tokens = model.generate(prompt, min_new_tokens=80, max_new_tokens=80)
print("identical:", torch.equal(tokens, expected))
print(f"{memory.stats().runs} steps, {memory.stats().recent_planned_share:.0%} planned lately")
print(memory.explain())

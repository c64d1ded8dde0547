"""Each loads a model and its input, and gives the work that is too large.

The segmenter, the enlarger and the 3-d network have seeded weights. The others are pretrained,
but for the graph's layers and the checkpoint.
"""

import random
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.pretrained.inputs import SAMPLE_RATE, passage, photo, speech

Work = Callable[[], Any]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _twelve_megapixels() -> torch.Tensor:
    return torch.from_numpy(np.array(photo(random.Random(0), 4000, 3000))).permute(2, 0, 1)[None]


def segmenter() -> Work:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    model, image = lraspp_mobilenet_v3_large(weights_backbone=None).eval(), _twelve_megapixels()
    return lambda: model(image / 255)["out"].argmax(1).byte()


def super_resolution() -> Work:
    """ESPCN, which enlarges the luminance to twice the size."""
    model = nn.Sequential(
        nn.Conv2d(1, 64, 5, padding=2), nn.ReLU(True), nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(True), nn.Conv2d(32, 4, 3, padding=1), nn.PixelShuffle(2),
    ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # fmt: skip
    image = _twelve_megapixels()[:, 1:2].clone()
    return lambda: model(image / 255)


def hour_of_audio() -> Work:
    """The spectrogram of the whole recording, and the encoder on its first half minute."""
    import transformers

    name = "openai/whisper-tiny"
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    encoder = transformers.AutoModel.from_pretrained(name).encoder
    spoken = speech(passage(random.Random(0), 40)).astype(np.float32)

    def work() -> Any:
        sound = np.resize(spoken, 3600 * SAMPLE_RATE)
        whole = {"truncation": False, "padding": "longest", "return_tensors": "pt"}
        features = extractor(sound, sampling_rate=SAMPLE_RATE, **whole).input_features
        return encoder(features[..., :3000]).last_hidden_state + features.sum()

    return work


def long_text() -> Work:
    """Attention over 3,584 tokens, for which the encoder's 512 positions repeat."""
    import transformers

    model = transformers.AutoModel.from_pretrained(ENCODER, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    tokens = tokenizer(passage(random.Random(0), 3584), return_tensors="pt").input_ids[:, :3584]
    places = {"position_ids": torch.arange(3584)[None] % 512, "token_type_ids": tokens * 0}
    return lambda: model(tokens, **places).last_hidden_state


def similarities() -> Work:
    embeddings = nn.functional.normalize(torch.randn(12_000, 384))
    return lambda: (embeddings @ embeddings.T).softmax(1).amax(1)


def graph() -> Work:
    layers = [nn.Linear(128, 128) for _ in range(2)]
    nodes, (sources, targets) = torch.randn(50_000, 128), torch.randint(50_000, (2, 1_200_000))

    def work() -> Any:
        state = nodes
        for layer in layers:
            state = torch.zeros_like(state).index_add_(0, targets, layer(state[sources]).relu_())
        return state

    return work


def numpy_after_a_scan() -> Work:
    model = nn.Sequential(nn.Conv3d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 8, 3, padding=1))
    scan = torch.randn(1, 1, 80, 80, 80)

    def work() -> Any:
        scores = model(scan)[0].numpy().repeat(4, 1).repeat(4, 2).repeat(4, 3)
        return torch.from_numpy(scores.max(0) > scores.mean(0))

    return work


def checkpoint() -> Work:
    file = tempfile.TemporaryFile(dir="/var/tmp")  # noqa: SIM115 (the work reads it)
    weight = torch.randn(4096, 4096).div(64)
    torch.save({"first": weight}, file)

    def work() -> Any:
        weights = []
        for _ in range(18):
            file.seek(0)
            weights.append(torch.load(file)["first"])
        rows = torch.ones(64, 4096)
        for each in weights:
            rows = (rows @ each).tanh()
        return rows

    return work


JOBS: dict[str, Callable[[], Work]] = {
    job.__name__: job
    for job in (
        *(segmenter, super_resolution, hour_of_audio, long_text),
        *(similarities, graph, numpy_after_a_scan, checkpoint),
    )
}

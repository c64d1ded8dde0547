"""Input that needs no data set: the manual's text, scikit-learn's photos, and eSpeak's voice."""

import io
import random
import re
import subprocess
import wave
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SAMPLE_RATE = 16_000


@cache
def _words() -> list[str]:
    manual = Path(__file__).resolve().parents[3] / "docs"
    text = "".join(page.read_text() for page in sorted(manual.glob("*.md")))
    return re.findall(r"[A-Za-z']+[.,]?", re.sub(r"^\|.*|`+[^`]*`+", "", text, flags=re.M))


def passage(draw: random.Random, words: int) -> str:
    start = draw.randrange(len(_words()) - words)
    return " ".join(_words()[start : start + words])


def photo(draw: random.Random, width: int, height: int) -> Image.Image:
    from sklearn.datasets import load_sample_images

    return Image.fromarray(draw.choice(load_sample_images().images)).resize((width, height))


def speech(text: str) -> Any:
    """Its samples, as floats."""
    from scipy.signal import resample_poly

    spoken = subprocess.run(["espeak-ng", "--stdout"], input=text.encode(), capture_output=True)
    with wave.open(io.BytesIO(spoken.stdout)) as recording:
        samples = np.frombuffer(recording.readframes(recording.getnframes()), np.int16)
        return resample_poly(samples / np.float32(1 << 15), SAMPLE_RATE, recording.getframerate())

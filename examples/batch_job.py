"""Classifies a folder of images, and prints a line of JSON for each: python batch_job.py FOLDER

The limit covers this process and the DataLoader's workers together. A batch that does not fit is
served in halves, so a batch size that is too large does not end the job.
"""

import argparse
import json
import sys
from pathlib import Path

import memplan
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Images(Dataset[tuple[str, torch.Tensor]]):
    def __init__(self, folder: Path, model_name: str) -> None:
        suffixes = (".jpeg", ".jpg", ".png")
        self.paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
        self.prepare = transformers.AutoImageProcessor.from_pretrained(model_name)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[str, torch.Tensor]:
        with Image.open(self.paths[index]) as image:
            pixels = self.prepare(image.convert("RGB"), return_tensors="pt").pixel_values
        return self.paths[index].name, pixels[0]


@torch.inference_mode()
def classify(model: torch.nn.Module, batch: torch.Tensor) -> list[int]:
    try:
        labels: list[int] = model(batch).logits.argmax(1).tolist()
        return labels
    except memplan.MemoryLimitError as error:
        if error.reason != "too_large" or len(batch) == 1:
            raise
    # This is outside the handler, since the error's traceback holds the failed call's tensors.
    return [label for half in batch.chunk(2) for label in classify(model, half)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="microsoft/resnet-50", help="a name, or a folder")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    model = transformers.AutoModelForImageClassification.from_pretrained(arguments.model)
    memory = memplan.memory_of(memplan.enable(model, memory_limit="80%"))
    assert memory is not None

    images = Images(arguments.folder, arguments.model)
    for names, batch in DataLoader(images, arguments.batch_size, num_workers=arguments.workers):
        for name, label in zip(names, classify(model, batch), strict=True):
            print(json.dumps({"file": name, "label": model.config.id2label[label]}))
    print(memory.explain(), file=sys.stderr)


if __name__ == "__main__":
    main()

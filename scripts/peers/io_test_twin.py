"""io-test's twin: PyTorch's DataLoader, with torchvision's decoder and transforms."""

import io
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import marks
import numpy as np
import profiling
import timing
import torch
from harness import Run, RunError
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torch_device import open_device, synchronize
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

# Pixels, the bytes read (0 if no image could be had), and the bad files passed over, one on each line.
Example = tuple[Tensor, int, str]


class Images(Dataset[Example]):
    """Stays on uint8 tensors up to the normalisation, which is faster than the usual Pillow transforms."""

    def __init__(self, run: Run) -> None:
        self.files: list[Path] = [run.export / name for name in run.details["files"]]
        # The binary holds generated files in memory too.
        self.held = [file.read_bytes() for file in self.files] if run.settings["data"] is None else None
        self.skip_bad: bool = run.settings["skip_bad"]
        preprocessing = run.details["preprocessing"]
        self.side: int = preprocessing["size"]
        self.crop = v2.RandomResizedCrop(self.side)
        # Repeated along a row, since broadcasting over three channels at a time is slow.
        mean, deviation = (torch.tensor(preprocessing[key]).repeat(self.side) for key in ("mean", "deviation"))
        self.scale, self.shift = 1 / (255 * deviation), -mean / deviation

    def read(self, index: int) -> bytearray:
        return bytearray(self.held[index] if self.held else self.files[index].read_bytes())

    def decode(self, content: bytearray) -> Tensor:
        try:
            image: Tensor = decode_image(torch.frombuffer(content, dtype=torch.uint8), ImageReadMode.RGB)
            if image.dtype == torch.uint8 and image.dim() == 3:
                return image
        except RuntimeError:
            pass
        # Pillow knows more formats, and has the last word on a bad file.
        image = functional.pil_to_tensor(Image.open(io.BytesIO(content)).convert("RGB"))
        return image

    def transform(self, image: Tensor, crop: list[int], flipped: bool) -> Tensor:
        left, top, width, height = crop
        image = functional.resized_crop(image, top, left, height, width, [self.side] * 2, antialias=True)
        image = functional.horizontal_flip(image) if flipped else image
        rows = image.permute(1, 2, 0).reshape(self.side, -1).float()
        return torch.addcmul(self.shift, rows, self.scale, out=rows).view(self.side, self.side, 3)

    def __getitem__(self, index: int) -> Example:
        bad: list[str] = []
        size = 0
        for offset in range(len(self.files) if self.skip_bad else 1):
            example = (index + offset) % len(self.files)
            try:
                content = self.read(example)
                size += len(content)
                image = self.decode(content)
            except (OSError, ValueError, Image.DecompressionBombError):
                bad.append(self.files[example].name + f" (image {example})")
                continue
            top, left, height, width = self.crop.get_params(image, self.crop.scale, self.crop.ratio)
            flipped = torch.rand(1).item() < 0.5
            return self.transform(image, [left, top, width, height], flipped), size, "\n".join(bad)
        return torch.zeros(self.side, self.side, 3), 0, "\n".join(bad)


def endless_order(count: int) -> Iterator[int]:
    """One shuffled epoch after another, so that the workers never stop between them."""
    return itertools.chain.from_iterable(torch.randperm(count).tolist() for _ in itertools.count())


def io_test(run: Run) -> None:
    device = open_device(run)
    run.note_libraries("torchvision", "pillow")
    images, batch_size = Images(run), run.settings["batch_size"]
    loader = DataLoader(
        images,
        batch_size=batch_size,
        sampler=endless_order(len(images.files)),
        num_workers=run.settings["workers"],
        pin_memory=device.type == "cuda",
    )
    batches: Iterator[Any] = iter(loader)
    file_bytes: dict[int, int] = {}
    bad: set[str] = set()

    def launch(step: int) -> Tensor:
        pixels, sizes, passed_over = next(batches)
        bad.update(name for names in passed_over for name in names.splitlines())
        if not sizes.all():
            raise RunError("input", f"cannot decode {min(bad)}; remove it, or export with --skip-bad")
        file_bytes[step] = int(sizes.sum())
        with marks.operator("upload"):
            uploaded: Tensor = pixels.to(device, non_blocking=True)
        marks.end_phase("upload")
        return uploaded

    def work(step: int) -> timing.Work:
        return timing.Work(batch_size, counts={"bytes": file_bytes.get(step, 0)})

    timing.measure(run, "load", "images", work, launch, lambda: synchronize(device))
    # Dropping the iterator stops its workers.
    batches = iter(())
    run.record["data"]["skipped"] = len(bad)

    def restarted() -> timing.Steps:
        nonlocal batches
        batches = iter(loader)
        return timing.Steps(launch, lambda: synchronize(device))

    profiling.afterwards(run, restarted)

    def error_in_levels() -> float:
        expected, errors = run.arrays("expected"), []
        for crop in run.details["crops"]:
            pixels = images.transform(images.decode(images.read(crop["index"])), crop["crop"], crop["flipped"])
            difference = pixels.to(device).cpu().numpy() - expected[str(crop["index"])]
            errors.append(np.abs(difference / images.scale[:3].numpy()).max())
        return float(np.max(errors)) if errors else math.inf

    run.check("given crops, against an f64 transform", error_in_levels, run.details["tolerance_levels"])


if __name__ == "__main__":
    harness.main(io_test)

"""Probabilities or features for a folder, as a plain Pillow and torchvision loop in fp32. Prints its images a second.

Arguments: WEIGHTS ARCHITECTURE FOLDER center|whole BATCH_SIZE
"""

import sys
import time
from pathlib import Path

import safetensors.torch
import torch
import torchvision
from PIL import Image
from torchvision import transforms


def rate(weights: str, architecture: str, folder: str, crop: str, batch_size: int) -> float:
    model = torchvision.models.get_model(architecture, num_classes=2).eval()
    model.load_state_dict(safetensors.torch.load_file(weights))
    cut = [transforms.Resize(256), transforms.CenterCrop(224)] if crop == "center" else [transforms.Resize((224, 224))]
    prepare = transforms.Compose(
        [*cut, transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    files, start = sorted(Path(folder).iterdir()), time.perf_counter()
    with torch.inference_mode():
        for first in range(0, len(files), batch_size):
            model(
                torch.stack([prepare(Image.open(file).convert("RGB")) for file in files[first : first + batch_size]])
            ).softmax(1)
    return len(files) / (time.perf_counter() - start)


if __name__ == "__main__":
    print(rate(*sys.argv[1:5], int(sys.argv[5])))

"""Train the network in digits.onnx, and save 100 images that it was not trained on.

Usage: train_digits.py OUT_DIR    (needs torch, onnx and scikit-learn)
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 297


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Digits(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 16)
        self.residual = block(16, 16)
        self.deep = block(16, 32)
        self.head = nn.Linear(32 * 2 * 2, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.stem(images)
        x = nn.functional.max_pool2d(x + self.residual(x), 2)
        return self.head(nn.functional.avg_pool2d(self.deep(x), 2).flatten(1))


def main(out: Path) -> None:
    torch.manual_seed(0)
    data = load_digits()
    images = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(data.target)
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(20):
        for batch in torch.randperm(len(images) - HELD_OUT).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    model.eval()
    right = (model(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]).sum()
    print(f"{right} of {HELD_OUT} held-out digits are right")
    torch.onnx.export(
        model,
        (images[:1],),
        str(out / "digits.onnx"),
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(out / "digits_inputs.npz", images=images[-100:].numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

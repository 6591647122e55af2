"""Teach a pretrained ResNet-18 to read digits: `python examples/fine_tune.py [--eager]`.

It needs PyTorch, timm and scikit-learn, and downloads timm/resnet18.a1_in1k (47 MB, Apache-2.0, by
Ross Wightman) from huggingface.co. The digits, by E. Alpaydin and C. Kaynak, are in scikit-learn.
"""

import time
from typing import Annotated, Any

import timm
import torch
import typer
from sklearn.datasets import load_digits
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset, random_split

SIZE, BATCH, HELD_OUT = 64, 32, 512


def digits() -> Any:
    """For training and for testing."""
    data = load_digits()
    small = torch.tensor(data.images, dtype=torch.float32)[:, None] / 8 - 1
    images = functional.interpolate(small, SIZE, mode="bilinear").expand(-1, 3, -1, -1)
    whole = TensorDataset(images, torch.tensor(data.target))
    return random_split(whole, [len(whole) - HELD_OUT, HELD_OUT])


def accuracy(model: Any, data: Any) -> float:
    model.eval()
    with torch.no_grad():
        right = [model(x).argmax(1) == labels for x, labels in DataLoader(data, BATCH)]
    return float(torch.cat(right).float().mean())


def main(
    eager: Annotated[bool, typer.Option(help="Leave it to PyTorch, for comparison.")] = False,
    epochs: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    torch.manual_seed(0)
    training, testing = digits()
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    if not eager:
        model = torch.compile(model, backend="vkconv")  # All else is plain PyTorch.

    order = torch.Generator().manual_seed(0)
    batches = DataLoader(training, BATCH, shuffle=True, drop_last=True, generator=order)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(batches))
    for epoch in range(1, epochs + 1):
        start = time.perf_counter()
        model.train()
        for x, labels in batches:
            optimizer.zero_grad()
            functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            schedule.step()
        share = accuracy(model, testing)
        print(f"Epoch {epoch} took {time.perf_counter() - start:.0f} s. Accuracy: {share:.1%}")


if __name__ == "__main__":
    typer.run(main)

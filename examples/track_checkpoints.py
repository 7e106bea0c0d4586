"""Make a run out of checkpoints that are already on disk."""

import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits
from torch import nn

import marginscope as ms

pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
train, test = (x[:1300], y[:1300]), (x[1300:], y[1300:])


def build_model():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def track_checkpoints(files):
    """`files` maps epochs to state dicts on disk."""
    model = build_model()
    # This model's own weights are not where the training began. Without epoch 0, say so with None.
    init = load_file(files[0]) if 0 in files else None
    with ms.track(model, train=train, test=test, name="saved checkpoints", init=init) as run:
        for epoch in sorted(files):
            model.load_state_dict(load_file(files[epoch]))
            print(f"epoch {epoch}: test error {run.snapshot(epoch).test_error:.1%}")


def train_and_save(folder):
    """Stands for a training that you ran earlier."""
    torch.manual_seed(0)
    model, files = build_model(), {}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    for epoch in range(101):
        if epoch in (0, 10, 100):
            files[epoch] = folder / f"epoch-{epoch}.safetensors"
            save_file(model.state_dict(), files[epoch])
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(train[0]), train[1]).backward()
        optimizer.step()
    return files


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        track_checkpoints(train_and_save(Path(folder)))

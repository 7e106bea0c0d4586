"""Track a plain PyTorch loop. Start `marginscope serve` first, or send the run later: `marginscope sync`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import marginscope as ms

config = {"seed": 0, "lr": 0.1, "width": 64, "epochs": 10}
torch.manual_seed(config["seed"])

pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
loader = DataLoader(TensorDataset(x[:1300], y[:1300]), batch_size=32, shuffle=True)
test = (x[1300:], y[1300:])

model = nn.Sequential(nn.Linear(64, config["width"]), nn.ReLU(), nn.Linear(config["width"], 10))
optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"], momentum=0.9)

with ms.track(
    model, train=loader, test=test, name="plain loop", config=config, epochs=config["epochs"]
) as run:
    run.snapshot(0)
    for epoch in range(1, config["epochs"] + 1):
        for inputs, targets in loader:
            loss = nn.functional.cross_entropy(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        report = run.snapshot(epoch, last_batch_loss=loss)
        print(f"epoch {epoch}: test error {report.test_error:.1%}")

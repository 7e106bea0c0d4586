"""A tracker's input margins reach the server as they were measured."""

import torch
from torch import nn

import marginscope as ms


def test_undefined_ones_travel_too(server):
    model, data = nn.Sequential(nn.ReLU(), nn.Linear(1, 2)), (torch.tensor([[1.0], [-1], [2]]), [0, 1, 1])
    with ms.track(model, data, measures=["input_margin"], url=server.url) as run:
        report = run.snapshot(1)
    server.wait(run.id)
    assert report.input_margins().mask.tolist() == [False, True, False]
    assert ms.Report.from_dict(server.get(f"/runs/{run.id}/report")) == report

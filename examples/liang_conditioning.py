"""Adam against K-FAC on an ill-conditioned problem, after Fig. 7 of Liang et al. 2019.

A linear layer learns to read the slope changes of a piecewise-linear curve from its values. The exact answer
is a second difference, but neighbouring values are so alike that gradients hardly point to it. The figure
shows new curves, rebuilt from the slope changes that each optimizer's layer reads.
"""

import argparse
from functools import partial
from pathlib import Path

import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor, nn

from marginscope.specs import AdamSpec, KfacSpec
from marginscope_worker.training.optimizers import Adam, NaturalGradient

BATCH, PIECES, SHOWN = 100, 3, 3
ADAM_RATES = (1e-4, 1e-3, 1e-2, 1e-1)  # Adam gets the best of these
KFAC = KfacSpec(learning_rate=0.05, damping=1e-10, kl_clip=1, inverse_interval=20)
STYLES = {"Adam": {"color": "#1f5fbf", "dash": "dash"}, "K-FAC": {"color": "#d62728"}}


def curve_of(slope_changes: Tensor) -> Tensor:
    return slope_changes.cumsum(1).cumsum(1)


def draw_slope_changes(count: int, points: int, generator: torch.Generator) -> Tensor:
    places = torch.randint(points, (count, PIECES), generator=generator)
    changes = 2 * torch.rand(count, PIECES, generator=generator, dtype=torch.float64) - 1
    return changes.new_zeros(count, points).scatter_add_(1, places, changes)


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square().sum(1).mean() / 2


def sample_gaussian_gradient(prediction: Tensor, generator: torch.Generator) -> Tensor:
    """Under squared error, the model's own targets are its predictions plus unit noise."""
    return torch.empty_like(prediction).normal_(generator=generator)


def fit(spec: AdamSpec | KfacSpec, points: int, steps: int) -> nn.Module:
    model = nn.Linear(points, points, bias=False, dtype=torch.float64)
    nn.init.zeros_(model.weight)
    if isinstance(spec, KfacSpec):
        step = NaturalGradient(model, squared_error, spec, sample_gaussian_gradient).step
    else:
        step = Adam(model, squared_error, spec).step
    batches, sampler = torch.Generator().manual_seed(0), torch.Generator().manual_seed(1)
    for index in range(steps):
        target = draw_slope_changes(BATCH, points, batches)
        step(curve_of(target), target, spec.learning_rate * (1 - index / steps), index, sampler)
    return model.requires_grad_(False)


def compare(points: int, steps: int) -> tuple[go.Figure, dict[str, float]]:
    """The figure, and each optimizer's squared error on new curves."""
    target = draw_slope_changes(1000, points, torch.Generator().manual_seed(2))
    error = partial(squared_error, target=target)
    adams = [fit(AdamSpec(learning_rate=rate), points, steps)(curve_of(target)) for rate in ADAM_RATES]
    read = {
        "Adam": min(adams, key=lambda found: float(error(found))),
        "K-FAC": fit(KFAC, points, steps)(curve_of(target)),
    }
    errors = {name: float(error(found)) for name, found in read.items()}

    figure = make_subplots(rows=2, cols=SHOWN, shared_xaxes=True, vertical_spacing=0.06)
    lines = [("True", target, {"color": "#c4c4c4", "width": 7})]
    lines += [(f"{name}: squared error {errors[name]:.1e}", read[name], STYLES[name]) for name in read]
    for name, changes, style in lines:
        for row, values in enumerate((curve_of(changes), changes), start=1):
            for column in range(1, SHOWN + 1):
                trace = go.Scatter(y=values[column - 1].tolist(), name=name, legendgroup=name, line=style)
                figure.add_trace(trace.update(mode="lines", showlegend=row == column == 1), row, column)
    figure.update_yaxes(title="Curve", row=1, col=1).update_yaxes(title="Slope change", row=2, col=1)
    title = f"Slope changes of piecewise-linear curves, learnt in {steps:,} steps"
    figure.update_layout(title=title, template="simple_white", height=620, legend={"orientation": "h"})
    return figure, errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=100, help="values of each curve")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--output", type=Path, default=Path("conditioning.html"))
    arguments = parser.parse_args()
    figure, errors = compare(arguments.points, arguments.steps)
    figure.write_html(arguments.output)
    print(*(f"{name}: squared error {error:.2e}" for name, error in errors.items()), sep="\n")
    print(f"Wrote {arguments.output}")

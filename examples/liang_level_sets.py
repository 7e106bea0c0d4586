"""Level sets of the Fisher-Rao and path-2 norms of a tiny network, after Fig. 6 of Liang et al. 2019.

The network is f(x) = v·relu(w₁x₁ + w₂x₂), a binary classifier on correlated Gaussian inputs. The path norm
sees the weights alone. The Fisher-Rao norm follows the inputs. Neither changes when layers trade scale.
"""

import argparse
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import nn

import marginscope as ms

NORMS = {"fisher_rao": ("Fisher-Rao", "solid"), "path_norm_2": ("Path-2", "dot")}
# Each panel: its title, its axes, and the weights (w₁, w₂, v) at a point.
PANELS = [
    ("Within a layer (v = 1)", "w₁", "w₂", lambda a, b: (a, b, 1.0)),
    ("Across layers (w₂ = 0)", "w₁", "v", lambda a, b: (a, 0.0, b)),
]


def inputs(n: int = 512) -> torch.Tensor:
    noise = torch.randn(n, 2, generator=torch.Generator().manual_seed(0))
    return noise @ torch.tensor([[1.0, 0.7], [0.0, 0.5]])


def norms_at(w1: float, w2: float, v: float, x: torch.Tensor) -> list[float | None]:
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.ReLU(), nn.Linear(1, 1, bias=False))
    model.load_state_dict({"0.weight": torch.tensor([[w1, w2]]), "2.weight": torch.tensor([[v]])})
    report = ms.measure(model, train=(x, (x[:, 0] > 0).long()), measures=list(NORMS))
    return [report[name].value for name in NORMS]


def draw(points: int) -> go.Figure:
    x, axis = inputs(), np.linspace(-1.2, 1.2, points).tolist()
    figure = make_subplots(cols=2, subplot_titles=[panel[0] for panel in PANELS])
    for column, (_, across, up, weights) in enumerate(PANELS, start=1):
        values = np.array([[norms_at(*weights(a, b), x) for a in axis] for b in axis], dtype=float)
        for index, (label, dash) in enumerate(NORMS.values()):
            contour = go.Contour(
                x=axis,
                y=axis,
                z=values[..., index].tolist(),
                name=label,
                showlegend=column == 1,
                legendgroup=label,
                showscale=column == 1 and index == 0,
                colorscale="Viridis",
                colorbar={"title": "Norm"},
                contours={"coloring": "lines", "start": 0.1, "end": 0.9, "size": 0.1},
                line={"dash": dash, "width": 2},
            )
            figure.add_trace(contour, row=1, col=column)
        figure.update_xaxes(title=across, row=1, col=column)
        figure.update_yaxes(title=up, row=1, col=column)
    legend = {"orientation": "h", "y": -0.18}
    title = "Level sets of two norms of f(x) = v·relu(w₁x₁ + w₂x₂)"
    return figure.update_layout(title=title, template="simple_white", width=1050, height=580, legend=legend)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=41, help="grid points along each axis")
    parser.add_argument("--output", type=Path, default=Path("level_sets.html"))
    arguments = parser.parse_args()
    draw(arguments.points).write_html(arguments.output)
    print(f"Wrote {arguments.output}")

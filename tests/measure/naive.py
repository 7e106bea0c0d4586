"""Every chain measure from dense float64 matrices, with nothing of the product's.

It takes an nn.Sequential of torch's modules and `Residual`s, and finds each matrix by feeding a module
the unit vectors.
"""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import nn

from tests.measure.models import Residual

LINEAR = (nn.Linear, nn.Conv1d, nn.Conv2d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
AVERAGE_POOLS = (nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d)
MAX_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d)
SLOPES = {nn.ReLU: 1, nn.Tanh: 1, nn.GELU: 1.1290, nn.SiLU: 1.0999}


@dataclass
class DenseLayer:
    matrix: np.ndarray
    bias: np.ndarray
    reference: np.ndarray
    rho: float = 1.0
    pools: list = field(default_factory=list)


@torch.no_grad()
def probe(module, shape):
    """The matrix and offset of a module, and its output's shape."""
    size = int(np.prod(shape))
    zero = module(torch.zeros(1, *shape, dtype=torch.float64))
    columns = module(torch.eye(size, dtype=torch.float64).reshape(size, *shape)) - zero
    return columns.flatten(1).T.numpy(), zero.flatten().numpy(), zero.shape[1:]


def dense_layers(modules, shape):
    """The first item stands for the input, and holds the fixed maps before the first layer."""
    layers, can_fold = [DenseLayer(None, None, None)], False
    for module in modules:
        matrix, offset, out_shape = probe(module, shape)
        last = layers[-1]
        if isinstance(module, BATCH_NORMS) and can_fold:
            last.matrix, last.bias = matrix @ last.matrix, matrix @ last.bias + offset
        elif isinstance(module, LINEAR + BATCH_NORMS):
            layers.append(DenseLayer(matrix, offset, np.zeros_like(matrix)))
        elif isinstance(module, Residual):
            layers += residual_layers(module, shape)
        elif isinstance(module, AVERAGE_POOLS):
            last.rho *= np.linalg.norm(matrix, 2)
            last.pools.append(matrix)
        elif isinstance(module, MAX_POOLS):
            last.rho *= np.sqrt(matrix.sum(0).max())
            last.pools.append(matrix)
        elif isinstance(module, nn.LeakyReLU):
            last.rho *= max(1, abs(module.negative_slope))
        elif not isinstance(module, nn.Flatten | nn.Dropout):
            last.rho *= SLOPES[type(module)]
        can_fold = isinstance(module, LINEAR + BATCH_NORMS) or (can_fold and isinstance(module, nn.Dropout))
        shape = out_shape
    return layers


def residual_layers(block, shape):
    first, *others = dense_layers(block.branch, shape)[1:]
    skip, skip_bias, _ = probe(block.shortcut, shape)
    skip_reference = np.zeros_like(skip) if len(block.shortcut) else skip
    if not others:
        return [DenseLayer(skip + first.matrix, skip_bias + first.bias, skip_reference)]
    eye, zero = np.eye(len(skip)), np.zeros(len(skip))
    stacked = np.vstack([skip, first.matrix]), np.r_[skip_bias, first.bias]
    layers = [DenseLayer(*stacked, np.vstack([skip_reference, first.reference]), max(1, first.rho))]
    for middle in others[:-1]:
        diagonal = block_diag(eye, middle.matrix), np.r_[zero, middle.bias]
        layers.append(DenseLayer(*diagonal, block_diag(eye, middle.reference), max(1, middle.rho)))
    last = others[-1]
    return [*layers, DenseLayer(np.hstack([eye, last.matrix]), last.bias, np.hstack([eye, last.reference]))]


def homogeneous(matrix, bias, is_last):
    top = np.c_[matrix, bias]
    return top if is_last else np.vstack([top, np.r_[np.zeros(matrix.shape[1]), 1]])


def path_norm(start, layers, q):
    sums = np.ones(start.pools[0].shape[1] if start.pools else layers[0].matrix.shape[1])
    for layer in [start, *layers]:
        if layer is not start:
            sums = np.abs(layer.matrix) ** q @ sums + np.abs(layer.bias) ** q
        for pool in layer.pools:
            sums = pool**q @ sums
    return sums.sum() ** (1 / q)


def chain_measures(model, init, x):
    """The measures, the values of each layer, and the width."""
    model, init = (copy.deepcopy(m).double().eval() for m in (model, init))
    (start, *layers), (_, *initial) = dense_layers(model, x.shape[1:]), dense_layers(init, x.shape[1:])
    biased = any(isinstance(m, BATCH_NORMS) or getattr(m, "bias", None) is not None for m in model.modules())
    depth = len(layers)

    def lifted(pairs):
        return [homogeneous(a, b, i == depth - 1) if biased else a for i, (a, b) in enumerate(pairs)]

    matrices = lifted((layer.matrix, layer.bias) for layer in layers)
    references = lifted((layer.reference, 0 * layer.bias) for layer in layers)
    learned = [a - m for a, m in zip(matrices, references, strict=True)]
    moved = [a - m for a, m in zip(matrices, lifted((i.matrix, i.bias) for i in initial), strict=True)]
    rhos = [max(1, layer.rho) if biased and layer is not layers[-1] else layer.rho for layer in layers]
    rho = np.prod(rhos) * (max(1, start.rho) if biased else start.rho)
    s = np.array([np.linalg.norm(a, 2) for a in matrices])
    linear = [np.linalg.norm(layer.matrix, 2) for layer in layers]
    b, b_init = ([np.linalg.norm(a, axis=1).sum() for a in group] for group in (learned, moved))
    frobenius = np.array([np.linalg.norm(a) for a in learned])
    others = np.array([np.prod(np.delete(s, i)) for i in range(depth)])
    width = max(max(a.shape) for a in matrices)

    def complexity(norms):
        return rho * ((np.array(norms) * others) ** (2 / 3)).sum() ** 1.5

    measures = {
        "data_norm": np.sqrt(float(x.double().square().sum()) + biased * len(x)),
        "lipschitz": start.rho * np.prod([layer.rho for layer in layers]) * np.prod(linear),
        "spectral_complexity": complexity(b),
        "spectral_complexity_init": complexity(b_init),
        "spectral_complexity_l1": complexity([np.abs(a).sum() for a in learned]),
        "spectral_complexity_l2": complexity(frobenius),
        "spectral_complexity_pac_bayes": rho * depth * np.sqrt(width * ((frobenius * others) ** 2).sum()),
        "frobenius_product": rho * np.prod([np.linalg.norm(a) for a in matrices]),
        "path_norm_1": path_norm(start, layers, 1),
        "path_norm_2": path_norm(start, layers, 2),
    }
    names = ("spectral_norm", "spectral_norm_affine", "norm_2_1", "norm_2_1_init", "rho", "rho_affine")
    columns = zip(linear, s, b, b_init, [layer.rho for layer in layers], rhos, strict=True)
    return measures, [dict(zip(names, values, strict=True)) for values in columns], width


def fisher_rao(model, x, labels):
    """Both norms from their definition, with a gradient for each example and class."""
    model = copy.deepcopy(model).double().eval().requires_grad_()
    parameters, total, empirical = list(model.parameters()), 0.0, 0.0
    for example, label in zip(x, labels, strict=True):
        logits = model(example[None].double() if example.is_floating_point() else example[None]).flatten()
        log_p = (torch.cat([0 * logits, logits]) if len(logits) == 1 else logits).log_softmax(0)
        for k in range(len(log_p)):
            gradients = torch.autograd.grad(log_p[k], parameters, retain_graph=True, materialize_grads=True)
            square = sum((g * p).sum() for g, p in zip(gradients, parameters, strict=True)).item() ** 2
            total += log_p[k].exp().item() * square
            empirical += square * (k == int(label))
    return {"fisher_rao": (total / len(x)) ** 0.5, "fisher_rao_empirical": (empirical / len(x)) ** 0.5}

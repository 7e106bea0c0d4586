"""Each shortcut that measuring takes for speed or memory gives what the plain way gives."""

import copy
import tracemalloc
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.utils.data import DataLoader, default_collate

import marginscope as ms
from marginscope.measuring.preparing import prepared
from marginscope.network import known_norms, spectral_norm
from marginscope.network.along_weights import AlongWeights
from marginscope.network.chain import Block, ChainLayer
from marginscope.network.lanczos import RISK, largest_eigenvalue
from marginscope.network.operators import Convolution, TransposedConvolution
from marginscope.network.patch_products import on_patches
from tests.measure.models import Custom, Residual, examples, log10s, mlp, trained_batch_norms

CPU = torch.device("cpu")


def channels_last(vector, shape):
    return vector.view(shape[0], -1).T.reshape(1, -1)


@pytest.mark.parametrize(
    ("kind", "sides", "taps", "stride", "dilation", "padding"),
    [
        ("Winograd", (16, 16), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))),
        ("Winograd", (15, 18), (3, 3), (1, 1), (1, 1), ((0, 0), (3, 1))),
        ("Winograd", (15, 17), (3, 3), (1, 1), (1, 1), ((1, -1), (0, -2))),
        ("Winograd", (15, 16), (5, 5), (1, 1), (1, 1), ((2, 2), (1, 0))),
        ("Winograd", (7, 7), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))),
        ("Winograd", (9, 14), (3, 3), (1, 1), (1, 1), ((0, 1), (2, -1))),
        ("Unfolded", (8, 8), (5, 5), (1, 1), (1, 1), ((2, 2), (2, 2))),
        ("Unfolded", (16, 16), (3, 3), (1, 1), (2, 2), ((2, 2), (2, 2))),
        ("Unfolded", (9, 8), (3, 2), (2, 3), (1, 2), ((1, 2), (0, -1))),
        ("Unfolded", (1, 1), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))),
        ("Unfolded", (6, 6), (1, 1), (2, 2), (1, 1), ((0, 0), (0, 0))),
        ("Unfolded", (20,), (4,), (2,), (1,), ((2, 1),)),
        ("Unfolded", (3, 4, 5), (2, 3, 2), (1, 1, 2), (1, 1, 1), ((1, 0), (1, 1), (0, 0))),
    ],
)
def test_products_on_patches_are_the_convolution_and_its_adjoint(
    kind, sides, taps, stride, dilation, padding
):
    axes = zip(sides, taps, stride, dilation, padding, strict=True)
    out_sides = [(n + sum(pads) - (k - 1) * d - 1) // s + 1 for n, k, s, d, pads in axes]
    conv = Convolution(torch.randn(5, 16, *taps), (16, *sides), (5, *out_sides), stride, padding, dilation, 1)
    fast = on_patches(conv)
    assert kind in type(fast).__name__
    x, y = torch.randn(1, conv.inputs), torch.randn(1, conv.outputs)
    for found, expected in [
        (fast.apply(channels_last(x, conv.in_shape)), channels_last(conv.apply(x), conv.out_shape)),
        (fast.adjoint(channels_last(y, conv.out_shape)), channels_last(conv.adjoint(y), conv.in_shape)),
    ]:
        assert found.shape == expected.shape
        assert (found - expected).norm() < 2e-6 * expected.norm()


def conv(inputs, outputs, kernel=3, stride=1):
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.BatchNorm2d(outputs)]


def test_layers_on_patches_keep_their_norms_with_biases_shortcuts_and_reshapes(monkeypatch):
    shifted = Custom(lambda self, x: x + self.shift, shift=nn.Parameter(0.1 * torch.randn(16, 12, 12)))
    regrouped = Custom(lambda self, x: x.reshape(-1, 64, 3, 3))
    back = Custom(lambda self, x: x.reshape(-1, 16, 6, 6))
    model = nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1),
        shifted,
        Residual([*conv(16, 16), nn.ReLU(), *conv(16, 16)]),
        Residual([*conv(16, 16, stride=2), nn.ReLU(), *conv(16, 16)], conv(16, 16, 1, stride=2)),
        Residual([regrouped, *conv(64, 64), nn.ReLU(), back, *conv(16, 16)], conv(16, 16)),
        nn.Flatten(),
        nn.Linear(16 * 36, 3),
    )
    for module in trained_batch_norms(model).modules():
        if isinstance(module, nn.BatchNorm2d):
            # A large bias would be nearly all of the affine norm, wherever its entries went.
            module.bias.data *= 0.05
            module.running_mean *= 0.05

    def norms():
        known_norms.forget()
        layers = ms.measure(model, examples(16, 12, 12, count=3), measures=[]).layers
        return [value for layer in layers for value in (layer.spectral_norm, layer.spectral_norm_affine)]

    fast = norms()
    monkeypatch.setattr(spectral_norm, "on_patches", lambda _: None)
    assert len(fast) == 16
    assert fast == pytest.approx(norms(), rel=1e-5)


@pytest.mark.parametrize(
    ("product", "norm", "shape"),
    [
        (nn.Linear, nn.BatchNorm1d, (3,)),
        (partial(nn.Conv1d, kernel_size=1), nn.BatchNorm1d, (3, 3)),
        (partial(nn.Conv2d, kernel_size=3, padding=1), nn.BatchNorm2d, (3, 3, 3)),
        (partial(nn.Conv3d, kernel_size=1, bias=False), nn.BatchNorm3d, (3, 3, 3, 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_derivative_along_the_weights_is_that_of_plain_forward_mode(product, norm, shape):
    """In a report, finite differences would quietly stand in for a wrong one."""
    layers = [norm(3), product(3, 3), norm(3, eps=0.3), nn.ReLU(), product(3, 3), norm(3)]
    model, x = trained_batch_norms(nn.Sequential(*layers)).eval(), torch.randn(3, *shape)
    with torch.no_grad(), forward_ad.dual_level():
        duals = {name: forward_ad.make_dual(one.data, one.clone()) for name, one in model.named_parameters()}
        expected = forward_ad.unpack_dual(functional_call(model, duals, x))
        with AlongWeights(duals.values()):
            found = forward_ad.unpack_dual(functional_call(model, duals, x))
    torch.testing.assert_close(tuple(found), tuple(expected))


def test_a_batch_grows_with_the_weights_that_it_must_repay():
    def sizes(hidden):
        layers = [nn.Conv2d(1, 16, 1), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(1024, hidden)]
        with prepared(nn.Sequential(*layers), {"train": examples(1, 32, 32)}) as (context, _):
            return context.classifier.batch_size, context.classifier.backward_batch_size

    assert [sizes(hidden) for hidden in (3, 2048, 8192)] == [(64, 64), (128, 64), (256, 64)]


@pytest.fixture
def iterations(monkeypatch):
    sizes = []

    def counted(multiply, size, *others):
        sizes.append(size)
        return largest_eigenvalue(multiply, size, *others)

    monkeypatch.setattr(spectral_norm, "largest_eigenvalue", counted)
    return sizes


def test_only_a_layer_that_has_changed_is_iterated_again(iterations):
    layers = [*conv(2, 3), nn.ReLU(), *conv(3, 4), nn.Flatten(), nn.Linear(4 * 25, 3)]
    model, data = trained_batch_norms(nn.Sequential(*layers)), examples(2, 5, 5)
    ms.measure(model, data)
    # The linear, the affine and the module's own norm of each convolution.
    assert sorted(iterations) == [50, 50, 51, 75, 75, 76]
    for tensor, again in [
        (model[-1].weight, []),
        (model[0].weight, [50, 50, 51]),
        (model[1].bias, [51]),
        (model[4].running_var, [75, 76]),
    ]:
        iterations.clear()
        tensor.data.view(-1)[-1] += 0.5  # which no version counter sees
        report = ms.measure(model, data)
        assert sorted(iterations) == again
        known_norms.forget()
        assert report.to_dict() == ms.measure(model, data).to_dict()


def test_equal_weights_in_another_setting_do_not_share_a_norm(iterations):
    padded = Convolution(
        torch.randn(2, 2, 3, 3).double(), (2, 4, 6), (2, 4, 6), (1, 1), ((1, 1),) * 2, (1, 1), 1
    )
    others = [
        replace(padded, mode="circular"),
        replace(padded, padding=((2, 0), (1, 1))),
        replace(padded, in_shape=(2, 6, 4), out_shape=(2, 6, 4)),
        padded.with_weight(padded.weight.mT),
        TransposedConvolution.of(padded),
        TransposedConvolution.of(replace(padded, padding=((2, 0), (1, 1)))),
    ]
    layers = [ChainLayer.of(one) for one in (padded, *others)]
    for row, column in [(0, 1), (1, 0)]:
        blocks = (Block(0, 0, padded, padded), Block(row, column, others[0], others[0]))
        layers.append(ChainLayer("", blocks, (None,) * (row + 1)))
    for layer in layers:
        matrix = layer.multiply(torch.eye(sum(layer.in_sizes)).double())
        expected = float(torch.linalg.matrix_norm(matrix, 2))
        assert spectral_norm.linear_norm(layer).value == pytest.approx(expected, rel=1e-5)
    assert len(iterations) == len(layers)


def test_a_norm_found_at_a_higher_risk_does_not_serve_a_bound(iterations):
    layer = ChainLayer.of(Convolution(torch.randn(2, 2, 3), (2, 9), (2, 7), (1,), ((0, 0),), (1,), 1))
    for risk in (1e-3, RISK, RISK):
        spectral_norm.linear_norm(layer, risk)
    assert len(iterations) == 2


def test_a_norm_has_the_same_bits_whatever_was_measured_before(iterations):
    """Sums depend on the thread count, which a worker sets for each run, and on the weights' layout."""
    plain = Convolution(torch.randn(8, 8, 3, 3), (8, 9, 9), (8, 7, 7), (1, 1), ((0, 0),) * 2, (1, 1), 1)
    other = plain.with_weight(plain.weight.contiguous(memory_format=torch.channels_last))
    settings, own = [(plain, 1), (plain, 2), (other, 1)], torch.get_num_threads()

    def norm(operator, threads, alone=False):
        if alone:
            known_norms.forget()
        torch.set_num_threads(threads)
        return spectral_norm.linear_norm(ChainLayer.of(operator)).value

    try:
        assert [norm(*one) for one in settings] == [norm(*one, alone=True) for one in settings]
    finally:
        torch.set_num_threads(own)
    assert len(iterations) == 2 * len(settings)


def test_one_value_above_many_equal_ones_is_not_missed():
    """The start holds so little of it that the residual falls below 1e-5 on the equal ones."""
    size = 200_000
    values = torch.ones(size, dtype=torch.float64)
    values[: size // 2] = torch.linspace(0, 0.9, size // 2)
    values[-1] = 1 + 4e-4
    assert largest_eigenvalue(values.mul, size, CPU) == pytest.approx(1 + 4e-4, rel=1e-6)


def test_a_value_far_above_the_rest_takes_few_steps():
    values, products = torch.linspace(0, 0.01, 5000, dtype=torch.float64), []
    values[7] = 1

    def multiply(vector):
        products.append(vector)
        return values * vector

    assert largest_eigenvalue(multiply, 5000, CPU) == pytest.approx(1, rel=1e-12)
    assert len(products) < 15


def test_a_convolution_that_keeps_all_lengths():
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.Flatten(), nn.Linear(16 * 144, 3))
    model[0].weight.data.zero_()[:, :, 1, 1] = torch.linalg.qr(torch.randn(16, 16)).Q
    report = ms.measure(model, examples(16, 12, 12, count=3), measures=[])
    assert report.layers[0].spectral_norm == pytest.approx(1, rel=5e-6)


def test_a_model_that_refuses_channels_last_is_measured_like_one_that_takes_it():
    parts = {"conv": nn.Conv2d(2, 4, 3), "last": nn.Linear(36, 3)}
    takes = Custom(lambda self, x: self.last(self.conv(x).relu().flatten(1)), **parts)
    refuses = Custom(lambda self, x: self.last(self.conv(x).relu().view(len(x), -1)), **parts)

    @ms.register_measure
    def first_input(context):
        x, _ = next(context.batches())
        return x.view(-1)[0].abs()

    data = examples(2, 5, 5)
    one, other = (ms.measure(model, data, init=copy.deepcopy(model)) for model in (takes, refuses))
    assert {"lipschitz", "fisher_rao", "first_input"} <= set(log10s(one))
    assert log10s(one) == pytest.approx(log10s(other), abs=1e-5)
    assert one.margins() == pytest.approx(other.margins(), abs=1e-5)


def test_a_model_that_computes_something_else_with_channels_last_keeps_its_layout():
    def forward(self, x):
        y = self.conv(x)
        # A copy with the channels first, and a view of y with the channels last.
        rectified = y.permute(0, 2, 3, 1).reshape(len(x), -1).relu_()
        return self.one(rectified) + self.other(y.flatten(1))

    model = Custom(forward, conv=nn.Conv2d(2, 4, 3), one=nn.Linear(36, 2), other=nn.Linear(36, 2))
    x, labels = examples(2, 5, 5, classes=1)
    report = ms.measure(model, (x, labels))
    assert report["lipschitz"].available
    assert report.margins() == pytest.approx(-model(x).detach().diff().numpy()[:, 0], abs=1e-5)


def test_a_measure_that_overwrites_its_margins_does_not_change_the_reports():
    model, data = mlp(4, 5, 3), examples(4)
    expected = ms.measure(model, data).margins()
    ms.register_measure("overwrites")(lambda context: context.margins().fill(7) or 1)
    assert ms.measure(model, data).margins().tolist() == expected.tolist()


@pytest.mark.parametrize("change", [lambda items: items[1:], lambda items: items * 2])
def test_a_loader_that_drops_or_adds_examples_is_refused(change):
    pairs = list(zip(*examples(4), strict=True))
    loader = DataLoader(pairs, 6, collate_fn=lambda items: default_collate(change(items)))
    with pytest.raises(ms.InputError, match=r"from 6 examples.*list\(loader\)"):
        ms.measure(mlp(4, 5, 3), loader)
    assert len(ms.measure(mlp(4, 5, 3), list(loader)).margins()) == sum(len(x) for x, _ in loader)


def test_no_per_example_array_is_held_twice():
    model, data = mlp(2, 3), examples(2, count=100_000)
    ms.measure(model, examples(2))
    tracemalloc.start()
    try:
        report = ms.measure(model, data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * sum(array.nbytes for array in report.examples["train"].columns.values())

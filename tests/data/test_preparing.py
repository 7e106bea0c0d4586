import subprocess
import sys

import numpy as np
import pytest

from marginscope.data import Dataset, LabelledInputs, column_names, prepare, unscaled_inputs
from marginscope.data.splitting import stratified_split
from marginscope.errors import InputError
from marginscope.specs import DataSpec

INPUTS = ["original", "gaussian", "permuted", "shuffled"]
random = np.random.RandomState(0)


def dataset_of(x, classes=4, **fields):
    y = np.arange(len(x)) % classes
    cut = len(x) * 3 // 4
    names = tuple(map(str, range(classes)))
    return Dataset(LabelledInputs(x[:cut], y[:cut]), LabelledInputs(x[cut:], y[cut:]), names, **fields)


IMAGES = dataset_of((random.randint(80, size=(400, 3, 4, 5)) * [[[1]], [[2]], [[3]]]).astype(np.uint8))
TABLE = dataset_of(
    random.randn(8000, 3) @ [[1, 2, 0], [0, 1, 0], [0, -3, 5]] + [10, -5, 0], feature_names=("a", "b", "c")
)


def spec(**fields):
    return DataSpec(dataset="mine", **fields)


@pytest.mark.parametrize("inputs", INPUTS)
def test_an_example_is_the_same_in_every_subset(inputs):
    small, large = (
        prepare(IMAGES, spec(train_size=n, test_size=n // 4, label_noise=0.5, inputs=inputs, scaling="unit"))
        for n in (40, 200)
    )
    for few, many in ((small.train, large.train), (small.test, large.test)):
        shared = np.isin(many.source_index, few.source_index)
        assert shared.sum() == len(few.y)
        assert np.array_equal(many.y[shared], few.y)
        np.testing.assert_allclose(many.x[shared], few.x, atol=1e-7)


def test_the_seed_chooses_the_subset_and_its_draws_never_change():
    data = prepare(IMAGES, spec(train_size=5, label_noise=1.0))
    assert data.train.source_index.tolist() == [106, 114, 130, 148, 204]
    assert data.train.y.tolist() == [2, 2, 1, 3, 2]
    other = prepare(IMAGES, spec(train_size=5, seed=1))
    assert other.train.source_index.tolist() != data.train.source_index.tolist()


def test_the_noisy_set_grows_with_alpha_and_leaves_the_inputs_alone():
    runs = {alpha: prepare(TABLE, spec(label_noise=alpha)) for alpha in (0.0, 0.2, 0.6, 1.0)}
    for alpha, data in runs.items():
        for split in (data.train, data.test):
            assert (split.y != split.original_y).mean() == pytest.approx(alpha * (1 - 1 / 4), abs=0.03)
        assert np.array_equal(data.train.original_y, TABLE.train.y)
        assert np.array_equal(data.train.x, runs[0.0].train.x)
    changed = runs[0.2].train.y != TABLE.train.y
    assert np.array_equal(runs[0.6].train.y[changed], runs[0.2].train.y[changed])
    assert (runs[0.0].train.y == TABLE.train.y).all()


def test_test_labels_can_stay_clean():
    clean, noisy = (prepare(TABLE, spec(label_noise=1.0, noisy_test=flag)) for flag in (False, True))
    assert np.array_equal(clean.test.y, TABLE.test.y)
    assert np.array_equal(clean.train.y, noisy.train.y)


def test_images_are_standardized_per_channel_with_the_training_subset():
    data = prepare(IMAGES, spec(train_size=50))
    pixels = IMAGES.train.x[data.train.source_index] / 255
    mean, deviation = pixels.mean((0, 2, 3))[:, None, None], pixels.std((0, 2, 3))[:, None, None]
    assert data.train.x.dtype == np.float32
    np.testing.assert_allclose(data.train.x, (pixels - mean) / deviation, atol=1e-6)
    np.testing.assert_allclose(data.test.x, (IMAGES.test.x / 255 - mean) / deviation, atol=1e-6)


@pytest.mark.parametrize("scaling", ["standardize", "unit"])
def test_a_constant_column_becomes_zero_and_a_timestamp_keeps_its_digits(scaling):
    x = np.column_stack([np.full(40, 0.1), 1.7e9 + np.arange(40)])
    data = prepare(dataset_of(x), spec(scaling=scaling))
    steps = np.arange(30)
    expected = (steps - steps.mean()) / steps.std() if scaling == "standardize" else steps / 29
    assert not data.train.x[:, 0].any()
    np.testing.assert_allclose(data.train.x[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize("dataset", [IMAGES, TABLE], ids=["images", "table"])
@pytest.mark.parametrize("inputs", INPUTS)
def test_examples_for_display_are_what_the_model_saw(dataset, inputs):
    chosen = spec(train_size=60, test_size=20, inputs=inputs, seed=3)
    data = prepare(dataset, chosen)
    shown = unscaled_inputs(dataset, chosen, "test", data.test.source_index[[7, 2]])
    np.testing.assert_allclose((shown - data.offset) / data.scale, data.test.x[[7, 2]], atol=1e-5)
    assert unscaled_inputs(dataset, chosen, "test", []).shape == (0, *data.input_shape)


@pytest.mark.parametrize(("inputs", "orders"), [("permuted", 1), ("shuffled", 8)])
def test_pixels_move_with_all_their_channels(inputs, orders):
    numbered = np.arange(60, dtype=np.uint8).reshape(1, 3, 4, 5).repeat(8, axis=0)
    data = prepare(dataset_of(numbered), spec(inputs=inputs, scaling="unit"))
    moved = np.rint(np.concatenate([data.train.x, data.test.x]) * 255).reshape(8, 3, 20)
    assert (moved[:, 2] == moved[:, 0] + 40).all()
    assert (np.sort(moved[:, 0]) == np.arange(20)).all()
    assert (moved[0, 0] != np.arange(20)).any()
    assert len(np.unique(moved, axis=0)) == orders


def test_column_names_follow_their_columns():
    permuted = spec(inputs="permuted", seed=1)
    row = dict(
        zip(column_names(TABLE, permuted), unscaled_inputs(TABLE, permuted, "train", [0])[0], strict=True)
    )
    assert list(row) != ["a", "b", "c"]
    assert row == dict(zip("abc", TABLE.train.x[0], strict=True))


@pytest.mark.parametrize("rows", [8000, 4], ids=["more rows than columns", "fewer"])
def test_gaussian_inputs_have_the_training_mean_and_covariance(rows):
    x = TABLE.train.x[:rows]
    dataset = dataset_of(np.column_stack([x, x[:, 0] + x[:, 1], np.full(len(x), 0.1)]))
    drawn = unscaled_inputs(dataset, spec(inputs="gaussian"), "train", np.arange(6000))
    deviation = dataset.train.x[:, :4].std(axis=0)
    found, expected = (x[:, :4] / deviation for x in (drawn, dataset.train.x))
    np.testing.assert_allclose(found.mean(axis=0), expected.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(np.cov(found.T, ddof=0), np.cov(expected.T, ddof=0), atol=0.06)
    assert (drawn[:, 4] == 0.1).all()


def test_a_subset_above_the_size_is_refused():
    with pytest.raises(InputError, match="train_size is 301, but mine has 300") as raised:
        prepare(IMAGES, spec(train_size=301))
    assert raised.value.field == ("data", "train_size")


def test_a_split_is_stratified_and_leaves_every_class_a_training_example():
    y = np.repeat([0, 1, 2, 3], [60, 30, 9, 1])
    train, test = stratified_split(LabelledInputs(np.arange(100), y), 20, seed=0)
    assert np.bincount(test.y, minlength=4).tolist() == [12, 6, 2, 0]
    assert sorted([*train.x, *test.x]) == list(range(100))
    assert np.array_equal(y[test.x], test.y)


def test_the_stored_form_keeps_everything_and_the_hash_follows_the_values():
    again = Dataset.from_bytes(TABLE.to_bytes())
    assert (again.info, again.content_hash) == (TABLE.info, TABLE.content_hash)
    again.test.y[0] += 1
    assert Dataset.from_bytes(again.to_bytes()).content_hash != TABLE.content_hash


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"torch", "pandas", "sklearn", "PIL"}
    code = f"import sys, marginscope.data.builtin; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

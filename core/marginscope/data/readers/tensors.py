"""Inputs and labels that arrive as arrays, in whatever layout and type their framework likes."""

import numpy as np

from marginscope.data.dataset import Dataset, LabelledInputs
from marginscope.data.readers.reading import LARGEST_INPUT, Reading, Role, assemble, choose_splits
from marginscope.errors import InputError

Placed = tuple[str, np.ndarray]  # an array, and where it lies, for messages

_UNLIKE_PEAKS = 50


def dataset_from_arrays(
    found: dict[Role | None, tuple[Placed, Placed]], reading: Reading, names_by_number: tuple[str, ...] = ()
) -> Dataset:
    chosen = [pair for pair in choose_splits(found, reading) if pair is not None]
    inputs = [_inputs(*x, reading) for x, _ in chosen]
    labels = [_labels(*y, reading) for _, y in chosen]
    for ((x_place, _), (y_place, _)), x, y in zip(chosen, inputs, labels, strict=True):
        if len(x) != len(y):
            raise InputError(f"{x_place} holds {len(x):,} examples, but {y_place} {len(y):,} labels.")
    pixel_range = (0.0, 255.0)
    if inputs[0].ndim == 4:
        _refuse_unlike_ranges([place for (place, _), _ in chosen], inputs)
        inputs, pixel_range = _pixels(inputs, reading)
    else:
        inputs = [x.astype(np.float64) for x in inputs]
    train, *test = map(LabelledInputs, inputs, labels)
    return assemble(train, test[0] if test else None, reading, names_by_number, pixel_range)


def _inputs(place: str, x: np.ndarray, reading: Reading) -> np.ndarray:
    if x.dtype.kind not in "buif":
        raise InputError(f"{place} holds values of type {x.dtype}, but inputs must be real numbers.")
    if x.size == 0 or not 1 <= x.ndim <= 4:
        raise InputError(f"{place} has the shape {x.shape}. Inputs are N×d, N×H×W, N×H×W×C or N×C×H×W.")
    if x.dtype.kind == "f" and not max(-float(x.min()), float(x.max())) <= LARGEST_INPUT:
        index = np.unravel_index(np.argmax(np.abs(x)), x.shape)
        raise InputError(
            f"{place} holds {x[index]} at index {[int(at) for at in index]}. Inputs must be finite floats."
        )
    if x.ndim <= 2:
        reading.limits.check("max_dataset_bytes", x.size * 8, f"{place}, as a table of 8-byte numbers,")
        return x.reshape(len(x), -1)
    if x.ndim == 3:
        return x[:, None]
    channels_last = x.shape[3] < x.shape[1]
    reading.note(f"Took the images' axes as {'N×H×W×C' if channels_last else 'N×C×H×W'}.")
    return x.transpose(0, 3, 1, 2) if channels_last else x


def _refuse_unlike_ranges(places: list[str], parts: list[np.ndarray]) -> None:
    """Scripts often divide only one split by 255. Both share one white, so that split would be black."""
    peaks = [max(-float(x.min()), float(x.max())) for x in parts]
    if min(peaks) > 0 and max(peaks) > _UNLIKE_PEAKS * min(peaks):
        raise InputError(
            f"The pixels of {places[0]} reach {peaks[0]:g}, but those of {places[1]} reach {peaks[1]:g}. "
            "Scale both alike."
        )


def _pixels(parts: list[np.ndarray], reading: Reading) -> tuple[list[np.ndarray], tuple[float, float]]:
    """Store whole values as bytes, and find the values of black and white."""
    low, high = min(float(x.min()) for x in parts), max(float(x.max()) for x in parts)
    black, white = (0.0, 1.0) if low >= 0 and high <= 1 else (0.0, 255.0)
    if low < 0 or high > 255:
        black, white = low, high if high > low else low + 1
    elif all(x.dtype.kind != "f" or np.array_equal(x, x.astype(np.uint8)) for x in parts):
        parts = [x.astype(np.uint8, copy=False) for x in parts]
    if any(x.dtype != np.uint8 for x in parts):
        parts = [x.astype(np.float32, copy=False) for x in parts]
    if (black, white) != (0, 255):
        reading.note(f"Took {black:g} as black and {white:g} as white.")
    elif high < white / 2:
        reading.note(f"Took 255 as white, though no pixel is above {high:g}. That matters for scaling: unit.")
    return parts, (black, white)


def _labels(place: str, y: np.ndarray, reading: Reading) -> np.ndarray:
    if y.ndim == 2 and 1 in y.shape:
        y = y.reshape(-1)
    elif y.ndim == 2 and y.dtype.kind in "buif":
        one_hot = ((y == 1).sum(axis=1) == 1) & ((y == 0).sum(axis=1) == y.shape[1] - 1)
        if not one_hot.all():
            raise InputError(f"{place} has the shape {y.shape}, but row {np.argmin(one_hot)} is not one-hot.")
        reading.note("Read the labels as one-hot rows.")
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "buifSU":
        raise InputError(f"{place} holds {y.dtype} in the shape {y.shape}, not one label for each example.")
    if y.dtype.kind in "SU":
        return as_text(y)
    whole = (y == np.rint(y)) & (np.abs(y.astype(np.float64)) < 2**53)
    if not whole.all():
        index = int(np.argmin(whole))
        raise InputError(f"{place} holds {y[index]} at index {index}. Labels are whole numbers or text.")
    return y.astype(np.int64)


def as_text(array: np.ndarray) -> np.ndarray:
    texts = (item if isinstance(item, bytes) else str(item).encode(errors="replace") for item in array.flat)
    return np.array([text.decode(errors="backslashreplace").replace("\0", "").strip() for text in texts], str)

"""Read inputs and labels, in the forms that people keep them, as tensors."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marginscope.errors import InputError

_INPUT_KEYS = ("x", "input", "inputs", "image", "images", "img", "pixel_values", "features")
_LABEL_KEYS = ("y", "label", "labels", "target", "targets")


def as_tensor(values: Any, what: str, split: str) -> Tensor:
    """Shares memory with `values` where it can."""
    if isinstance(values, Tensor):
        return values.detach().to_dense().as_subclass(Tensor)
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise InputError(f"Some {split} {what} are masked. Remove or fill in those values.", (split,))
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return torch.stack(list(values)).detach()
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        # torch takes neither reversed nor big-endian arrays, and can do little with wide unsigned types.
        dtype = np.dtype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array.dtype
        dtype = np.dtype(np.float64) if dtype.kind == "O" else dtype.newbyteorder("=")
        array = array.astype(dtype, copy=any(stride < 0 for stride in array.strides))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="The given NumPy array is not writable")
            return torch.from_numpy(array)
    except (TypeError, ValueError, RuntimeError) as error:
        advice = "Use class numbers from 0." if what == "labels" else "Give every example the same shape."
        raise InputError(
            f"The {split} {what} are not an array of numbers ({error}). {advice}", (split,)
        ) from error


def inputs_and_labels(batch: Any, split: str) -> tuple[Any, Any]:
    """Anything after the first two items, such as an index, is ignored."""
    if isinstance(batch, Mapping):
        keys = [next((key for key in names if key in batch), None) for names in (_INPUT_KEYS, _LABEL_KEYS)]
        if None not in keys:
            return batch[keys[0]], batch[keys[1]]
    elif isinstance(batch, list | tuple) and len(batch) >= 2:
        return batch[0], batch[1]
    found = f"the keys {list(batch)}" if isinstance(batch, Mapping) else f"a lone {type(batch).__name__}"
    raise InputError(f"The {split} data must give (inputs, labels) pairs, and gives {found}.", (split,))


def check_lengths(x: Any, labels: Any, split: str) -> None:
    sizes = [values.shape[0] if getattr(values, "shape", ()) else None for values in (x, labels)]
    if sizes[0] is None or sizes[0] != sizes[1]:
        raise InputError(
            f"The {split} inputs have shape {tuple(x.shape)} and the labels {tuple(labels.shape)}. "
            "Both need one example along the first axis.",
            (split,),
        )


def class_numbers(labels: Tensor, outputs: int, split: str) -> Tensor:
    """int64 on the CPU, from class numbers of any type, a column of them, or one-hot rows."""
    classes = max(outputs, 2)
    labels = labels.cpu()
    if labels.ndim > 1 and labels[0].numel() == 1:
        labels = labels.flatten()
    if labels.ndim > 1:
        if labels.shape[1:] != (classes,):
            raise InputError(
                f"Each {split} label has shape {tuple(labels.shape[1:])}, but the model has {classes} "
                f"classes. Give class numbers, or one-hot rows of length {classes}.",
                (split,),
            )
        if not ((labels == 1).sum(1).eq(1) & (labels == 0).sum(1).eq(classes - 1)).all():
            raise InputError(
                f"The {split} labels are rows, but not one-hot. A margin needs one class for each example: "
                "for soft labels, pass labels.argmax(1).",
                (split,),
            )
        return (labels == 1).byte().argmax(1)
    numbers = labels.long()
    wrong = (numbers != labels) | (numbers < 0) | (numbers >= classes)
    if wrong.any():
        label: Any = labels[wrong][0].item()
        hint = {classes: " Do yours start at 1?", -1: " Map −1 to 0, or leave out unlabelled examples."}.get(
            label, ""
        )
        raise InputError(
            f"The {split} label {label} is out of range: the model has {classes} classes, "
            f"so labels must be whole numbers from 0 to {classes - 1}.{hint}",
            (split,),
        )
    return numbers

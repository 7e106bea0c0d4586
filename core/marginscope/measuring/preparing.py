"""From a user's arguments to the context that measures read: the model, its data, its labels and `init=`."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marginscope.errors import InputError
from marginscope.measures import Context
from marginscope.measures.evaluation import Batch
from marginscope.measuring.overlapping import common_precision, keys_of_inputs
from marginscope.measuring.recognizing_data import source_of
from marginscope.measuring.sources import Source
from marginscope.measuring.unpacking import OtherItems, Unpacker, check_class_names
from marginscope.network.classifier import Classifier, unwrap
from marginscope.network.inputs import shapes_of, tensors_in
from marginscope.network.isolation import isolated, merges_weights
from marginscope.network.padding import Padding
from marginscope.network.precision import before_cast
from marginscope.network.taps import named_taps
from marginscope.network.torch_internals import COMPILED_PREFIX
from marginscope.results import Split
from marginscope.results.reasons import Reason
from marginscope.system.memory import BatchLimit, reuse_freed_memory

_SAME_MODEL = "It must be the state of the same model before training."
_NOT_A_COPY = (
    "`init` shares its memory with the model, so it holds the trained weights. "
    "Take copy.deepcopy(model) before training: a state_dict() alone is not a copy."
)


def check_options(max_examples: Any, batch_size: Any = None, logits: Any = None, unpack: Any = None) -> None:
    for name, value in {"max_examples": max_examples, "batch_size": batch_size}.items():
        if value is not None and (not isinstance(value, Integral) or isinstance(value, bool) or value < 1):
            raise InputError(f"`{name}` must be a whole number of at least 1, not {value!r}.", (name,))
    for name, function in {"logits": logits, "unpack": unpack}.items():
        if function is not None and not callable(function):
            raise InputError(f"`{name}` must be a function, not {function!r:.60}.", (name,))


@contextmanager
def prepared(
    model: Any,
    data: dict[Split, Any],
    *,
    init: Any = None,
    max_examples: int | None = None,
    batch_size: int | None = None,
    progress: Callable[[], None] | None = None,
    logits: Callable[[Any], Any] | None = None,
    unpack: Callable[[Any], Any] | None = None,
    measures: Collection[str] = (),
    taps: Iterable[str] | None = None,
) -> Iterator[tuple[Context, dict[Split, Source]]]:
    check_options(max_examples, batch_size, logits, unpack)
    module = unwrap(model)
    check_class_names(data, None if unpack else module)
    init = _state_of(init, module)
    with isolated(module):
        sources = {
            s: source_of(given, max_examples, Unpacker(s, module, unpack)) for s, given in data.items()
        }
        samples = [source.sample()[0] for source in sources.values()]
        classifier = Classifier(module, samples[0], logits)
        padding = Padding(classifier)
        precision = common_precision([classifier.dtype, *(one.dtype for one in tensors_in(samples))])
        sizes = {split: len(source.positions) for split, source in sources.items()}
        wanted = {
            split: batch_size or min(classifier.batch_size, source.own_batch_size or classifier.batch_size)
            for split, source in sources.items()
        }
        readers, limit = {}, BatchLimit(max(min(wanted[split], sizes[split]) for split in sources))
        reuse_freed_memory(int(limit.size) * classifier.largest_entries * classifier.dtype.itemsize)
        for split, source in sources.items():
            source.precision = precision
            readers[split] = partial(
                _checked_batches, source, wanted[split], limit, classifier, padding, shapes_of(samples[0])
            )
        initial = _read_init(init, classifier)
        named = None if taps is None else named_taps(classifier, taps)
        yield Context(classifier, padding, readers, limit, sizes, initial, progress, measures, named), sources
        classifier.check_unmoved()


def _checked_batches(
    source: Source,
    size: int,
    limit: BatchLimit,
    classifier: Classifier,
    padding: Padding,
    shapes: tuple[torch.Size, ...],
) -> Iterator[Batch]:
    """The first whole pass leaves the inputs' keys behind."""
    split, done = source.split, 0
    keys = np.empty(len(source.positions), np.int64) if source.keys is None else None
    others = OtherItems(split, max(classifier.outputs, 2))
    for x, labels in source.batches(min(size, limit.size)):
        if shapes_of(x) != shapes:
            # A model without a chain may take sequences of any length. A chain holds for one shape.
            if classifier.chain_reason is None:
                raise InputError(
                    f"Some {split} inputs have shape {tuple(shapes_of(x)[0])}, but the first training input "
                    f"has shape {tuple(shapes[0])}. Norms hold for one shape: give all examples the same.",
                    (split,),
                )
            classifier.check_takes(x)
            shapes = shapes_of(x)
        if isinstance(x, Tensor) and x.dtype == torch.uint8 and classifier.dtype.is_floating_point:
            message = f"The {split} inputs are of type uint8. Convert and scale them as in training."
            raise InputError(message, (split,))
        if keys is not None:
            keys[done : done + len(x)] = keys_of_inputs(x, source, padding, classifier)
        done += len(x)
        yield x, _class_numbers(others.labels_of(labels), classifier.outputs, split)
    others.check()
    source.keys = source.keys if keys is None else keys


def _class_numbers(labels: Tensor, outputs: int, split: str) -> Tensor:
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


def _state_of(init: Any, module: nn.Module) -> Mapping[str, Any] | Reason:
    """`init=` as a state dict, or why there is none."""
    if init is None:
        return Reason("It needs the initial weights: pass init= a copy made before training.", "no_init")
    if isinstance(init, nn.Module):
        init = unwrap(init, "init")
        if not merges_weights(init) or init is module:
            return init.state_dict()
        with isolated(init):
            return copy.deepcopy(init.state_dict())
    if not isinstance(init, Mapping | Reason):
        raise InputError(f"`init` must be a module or a state dict, not {type(init).__name__}.", ("init",))
    if not getattr(module, "training", True) and merges_weights(module):
        reason = "The model merges adapters in eval mode, and a state dict does not show whether it had them "
        return Reason(f"{reason}merged. Pass init= as a module, or the model in training mode.", "no_init")
    return init


def _read_init(init: Mapping[str, Any] | Reason, classifier: Classifier) -> dict[str, Tensor] | str:
    """The initial parameters and saved buffers, typed and placed as the model's, or why there are none."""
    if isinstance(init, Reason) or classifier.hidden_weights:
        return init.text if isinstance(init, Reason) else {}
    module, parameters = classifier.module, classifier.parameters
    saved = module.state_dict()
    buffers = {name: b for name, b in module.named_buffers() if name in saved and b.is_floating_point()}
    given = _pruned_as(saved, _with_names_of(saved, init))
    if extra := [name for name in given if name not in saved]:
        raise InputError(f"`init` has {extra[0]!r}, and the model has not. {_SAME_MODEL}", ("init",))
    tensors = {}
    for name, current in {**parameters, **buffers}.items():
        if name not in given:
            raise InputError(f"`init` has no {name!r}. {_SAME_MODEL}", ("init",))
        value = torch.as_tensor(given[name]).detach()
        if value.shape != current.shape:
            raise InputError(
                f"In `init`, {name!r} has shape {tuple(value.shape)}, not {tuple(current.shape)}. "
                f"{_SAME_MODEL}",
                ("init",),
            )
        tensors[name] = before_cast(value, current.device).to(current.device, classifier.type_of(name))
    if _follows_the_model(given, module):
        classifier.notes.append(_NOT_A_COPY)
        return _NOT_A_COPY
    return tensors


def _follows_the_model(given: Mapping[str, Any], module: nn.Module) -> bool:
    """Whether training has changed `init` along with the model. A frozen part may well be shared."""
    own = [(name, tensor) for name, tensor in module.named_parameters() if tensor.numel()]
    trained = [(name, tensor) for name, tensor in own if tensor.requires_grad]
    shared = [torch.as_tensor(given[name]).data_ptr() == tensor.data_ptr() for name, tensor in trained or own]
    return any(shared) if trained else bool(shared) and all(shared)


def _pruned_as(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Pruning turns `weight` into `weight_orig` and `weight_mask`, and `prune.remove` turns them back."""
    given = dict(given)
    for name in [name.removesuffix("_orig") for name in [*saved, *given] if str(name).endswith("_orig")]:
        orig, mask = f"{name}_orig", f"{name}_mask"
        if mask in saved and name in given:
            given[orig] = given.pop(name)
            given[mask] = torch.ones_like(torch.as_tensor(given[orig]))
        elif name in saved and mask in given:
            given[name] = given.pop(orig) * given.pop(mask)
    return given


def _with_names_of(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state dict saved through DataParallel or torch.compile has their prefixes."""
    while given and not set(saved) & set(given):
        prefix = next(
            (p for p in ("module.", COMPILED_PREFIX) if all(str(n).startswith(p) for n in given)), None
        )
        if prefix is None:
            break
        given = {name.removeprefix(prefix): value for name, value in given.items()}
    return given

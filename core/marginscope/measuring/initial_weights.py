"""Read `init=`: the same model before training, as a module or a state dict."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from marginscope.errors import InputError
from marginscope.network.classifier import Classifier, unwrap

_SAME_MODEL = "It must be the state of the same model before training."
_NOT_A_COPY = (
    "`init` shares its memory with the model, so it holds the trained weights. "
    "Take copy.deepcopy(model) before training: a state_dict() alone is not a copy."
)


def read_init(init: Any, classifier: Classifier) -> dict[str, Tensor] | str:
    """The initial parameters and saved buffers, typed and placed as the model's, or why there are none."""
    if init is None:
        return "It needs the initial weights: pass init= a copy made before training."
    if isinstance(init, nn.Module):
        init = unwrap(init, "init").state_dict()
    elif not isinstance(init, Mapping):
        raise InputError(f"`init` must be a module or a state dict, not {type(init).__name__}.", ("init",))
    module, parameters = classifier.module, classifier.parameters
    saved = module.state_dict()
    buffers = {name: b for name, b in module.named_buffers() if name in saved and b.is_floating_point()}
    given = _with_names_of(saved, init)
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
        tensors[name] = value.to(current.device, classifier.type_of(name))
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


def _with_names_of(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state dict saved through DataParallel or torch.compile has their prefixes."""
    while given and not set(saved) & set(given):
        prefix = next(
            (p for p in ("module.", "_orig_mod.") if all(str(n).startswith(p) for n in given)), None
        )
        if prefix is None:
            break
        given = {name.removeprefix(prefix): value for name, value in given.items()}
    return given

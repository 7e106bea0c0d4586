"""A user's model as a function from a batch of inputs to rows of logits."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress
from math import ceil, prod
from typing import Any

import torch
from torch import Tensor, nn

from marginscope.errors import InputError
from marginscope.network.chain import Chain
from marginscope.network.heads import HeadInput, as_rows, ends_in_a_layer, find_head
from marginscope.network.inputs import Inputs, Several, joined, shapes_of, tensors_in
from marginscope.network.inspecting import Signature, packed_part, scripted_part
from marginscope.network.isolation import kept_random_state, suits_channels_last
from marginscope.network.operators import Convolution
from marginscope.network.precision import float64_device
from marginscope.network.probing import ROUNDING, UNFIT, are_probabilities, check_same, dependence_of, differ
from marginscope.network.rewrite import check_chain, rewrite
from marginscope.network.runner import Runner, Tensors, cannot_take
from marginscope.network.torch_internals import inside_compiled
from marginscope.network.trace import Node, Trace
from marginscope.results.reasons import UnavailableError, first_line
from marginscope.system.memory import raise_if_out_of_memory

# The trace and its check run at different batch sizes, so a map that depends on the size fails the check.
_TRACED_EXAMPLES = 3
_CHECKED_EXAMPLES = 2
# The numbers in the largest tensor of a default batch. On a CPU it should stay near the cache, unless the
# weights, which every batch reads, are larger.
_FEWEST_CPU_ENTRIES, _MOST_CPU_ENTRIES = 2**20, 2**22
_ACCELERATOR_ENTRIES = 2**26
_LARGEST_BATCH = 1024


def unwrap(model: Any, role: str = "model") -> nn.Module:
    """The module inside DataParallel, DistributedDataParallel and torch.compile."""
    if not isinstance(model, nn.Module):
        raise InputError(f"`{role}` must be a torch.nn.Module, not {type(model).__name__}.", (role,))
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if (inner := inside_compiled(model)) is not None:
        return unwrap(inner)
    if any(
        nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in [*model.parameters(), *model.buffers()]
    ):
        raise InputError(f"`{role}` has no weights yet. Load them, or run its lazy modules once.", (role,))
    return model


class Classifier(Runner):
    """Use it inside `isolated`. It learns the model's type, outputs and structure from a few inputs."""

    def __init__(self, module: nn.Module, sample: Inputs, logits: Callable[[Any], Any] | None = None) -> None:
        super().__init__(module, sample[torch.arange(_TRACED_EXAMPLES) % len(sample)], logits)
        self._head = find_head(self.trace.output)
        self.logits_node = self._logits_node(self.trace)
        self._to_logits: Callable[[Tensor], Tensor] = lambda output: output
        self.outputs = as_rows(self.trace.result, _TRACED_EXAMPLES).shape[1]
        if self._head is not None:
            self.notes.append(f"The final {self._head.operation} was set aside: margins are on the logits.")
        self._layout = torch.preserve_format
        self._chain: Chain | None = None
        self.chain_reason: str | None = None
        # Why an example's output is no function of that example alone.
        self.dependence: str | None = None
        self._is_random = False
        try:
            self._chain = self._checked_chain()
        except UnavailableError as refusal:
            self.chain_reason = scripted_part(module) or str(refusal)
            self._inspect_outputs()
        else:
            self._choose_layout()
        self._first_logits = self.logits(self.sample)

    @property
    def chain(self) -> Chain:
        if self._chain is None:
            raise UnavailableError(self.chain_reason, "no_chain")
        return self._chain

    @cached_property
    def signature(self) -> Signature:
        return Signature.of(self.module)

    @cached_property
    def hidden_weights(self) -> str | None:
        """Why `parameters` do not explain the outputs."""
        cause = packed_part(self.module) or self.trace.hidden_weight
        if cause is None and not any(
            one.is_floating_point() or one.is_complex() for one in self._own.values()
        ):
            cause = "The model has no floating-point parameters"
        return cause and (
            f"{cause}, so parameters() does not show its weights. Measure the model before it is quantized "
            "or frozen, and register each weight as a parameter, or as a buffer if it is fixed."
        )

    @cached_property
    def unused_parameters(self) -> list[str]:
        """Those that the traced pass did not read, as of an auxiliary head or a merged adapter."""
        return self.trace.unused_parameters if self._is_all_seen else []

    @cached_property
    def _is_all_seen(self) -> bool:
        return self.trace.output is not None and not scripted_part(self.module)

    def read_tensors(self, x: Inputs) -> list[Tensor]:
        """The inputs that the model reads. An index that it is only given makes no example a new one."""
        is_read = self.trace.is_read if self._is_all_seen else ()
        return list(compress(tensors_in(x), is_read)) or list(tensors_in(x))

    def check_unmoved(self) -> None:
        """Refuse a model that has learnt from, or remembers, the examples that it was measured on."""
        if not self._is_random:
            check_same(self._first_logits, self.logits(self.sample))

    @cached_property
    def batch_size(self) -> int:
        weights = sum(tensor.numel() for tensor in self._own.values())
        return self._examples_in(min(max(weights, _FEWEST_CPU_ENTRIES), _MOST_CPU_ENTRIES))

    @cached_property
    def backward_batch_size(self) -> int:
        """Smaller, as a backward pass keeps every layer's values."""
        return max(self._examples_in(_MOST_CPU_ENTRIES) // 4, 2)

    @cached_property
    def largest_entries(self) -> int:
        """Those of one example, in the largest tensor of a pass."""
        return ceil(max(prod(node.shape) for node in self.trace.nodes) / _TRACED_EXAMPLES)

    def _examples_in(self, cpu_entries: int) -> int:
        entries = cpu_entries if self.device.type == "cpu" else _ACCELERATOR_ENTRIES
        return int(min(max(entries / self.largest_entries, 2), _LARGEST_BATCH))

    def check_takes(self, x: Inputs) -> None:
        try:
            self.logits(x[:_CHECKED_EXAMPLES])
        except UNFIT as error:
            raise_if_out_of_memory(error)
            raise cannot_take(x, error) from error

    def logits(self, x: Inputs, tensors: Tensors | None = None) -> Tensor:
        """`tensors` stand in for the parameters and buffers of their names."""
        if len(x) == 1:
            # Many models cannot take a lone example: squeeze() would remove its batch axis.
            return self.logits(joined([x, x]), tensors)[:1]
        x = self.prepare(x, self._layout)
        if self._head is None:
            return as_rows(self._to_logits(self._forward(tensors or {}, x)), len(x))
        with HeadInput(self._head.operation) as head:
            output = self._forward(tensors or {}, x)
        return as_rows(head.logits_behind.get(output, output), len(x))

    def chain_with(self, tensors: Tensors) -> Chain:
        """The chain of the same model with other weights."""
        trace = self._record(self.sample, tensors)
        return rewrite(trace, self._logits_node(trace), self.chain.layers[0].device)

    def _logits_node(self, trace: Trace) -> Node | None:
        head = find_head(trace.output)
        return trace.output if head is None else head.logits

    def _checked_chain(self) -> Chain:
        if isinstance(self.sample, Several):
            raise UnavailableError("The model takes several inputs, and the theorem covers one vector.")
        logits = self.logits_node
        chain = rewrite(self.trace, logits, float64_device(self.device))
        assert logits is not None
        try:
            check_chain(chain, self.trace, logits, partial(self._record, self.sample[:_CHECKED_EXAMPLES], {}))
        except (RuntimeError, TypeError) as error:
            raise_if_out_of_memory(error)
            raise UnavailableError(f"The chain could not be checked ({first_line(error)}).") from error
        return chain

    def _choose_layout(self) -> None:
        """On a CPU, convolutions and pooling are faster with the channels last.

        A `view` may refuse that layout, and a `reshape` that copied may share its memory in it.
        """
        has_convolution = any(isinstance(kernel, Convolution) for kernel in self.chain.kernels)
        gains = has_convolution and suits_channels_last(self.module)
        if not gains or len(shapes_of(self.sample)[0]) != 3:
            return
        usual = self.logits(self.sample)
        self._layout = torch.channels_last
        with suppress(Exception):
            if (self.logits(self.sample) - usual).abs().max() < ROUNDING * usual.abs().max():
                return
        self._layout = torch.preserve_format

    def _inspect_outputs(self) -> None:
        """Without a chain, only the outputs can show what the model is."""
        with kept_random_state(self.device):
            first = self.logits(self.sample)
        check_same(first, self.logits(self.sample))
        second = self.logits(self.sample)
        self.check_takes(self.sample)
        self._is_random = differ(first, second)
        self.dependence = dependence_of(self.logits, self.sample, first, second)
        may_be_squashed = self._head is None and (self.outputs > 1 or not ends_in_a_layer(self.trace.output))
        if may_be_squashed and are_probabilities(self.logits, self.prepare(self.sample), first):
            self._to_logits = torch.log if self.outputs > 1 else torch.logit
            taken = "logarithms" if self.outputs > 1 else "log-odds"
            self.notes.append(f"The model returns probabilities, so their {taken} served as logits.")
        if self.dependence:
            self.notes.append(self.dependence)

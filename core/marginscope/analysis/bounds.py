"""Bounds on the test error, in logarithms. Symbols are those of Bartlett, Foster and Telgarsky 2017.

Each bound is one function here, under the name of its entry in the catalogue.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from marginscope.analysis import certificate as pac_bayes
from marginscope.analysis.held_out import held_out_bound, unless_refuted
from marginscope.analysis.layers import log10_complexity, log10_lipschitz, log10_product, log10_sum, norm_risk
from marginscope.analysis.normalizers import NO_TRAINING_SET, look_up
from marginscope.analysis.summary import NO_POSITIVE_MARGIN, Ramp
from marginscope.catalog import BOUNDS
from marginscope.errors import InputError
from marginscope.results import Basis, Bound, Facts, Layer, Measure, log10_of, power_of_ten
from marginscope.results.overlap import Overlap
from marginscope.results.reasons import Code, Reason, UnavailableError

DEFAULT_DELTA = 0.01
NO_TEST_SET = Reason("There is no test set.", "no_data")
# The measures that some bound says it reads. All else comes from layers and facts.
MEASURES_BEHIND_BOUNDS: set[str] = set()

_OF_THE_MEAN = "It is for the network at the posterior's mean, and not for the randomized classifier."
_NOT_COMPARED = (
    "Version 0.1.0 did not check that the training examples are distinct. Measure the model again."
)
_LN_10 = math.log(10)


class _Norms(NamedTuple):
    """The logarithms of ρ·∏s_i and of R, and what the norms cost in the union bound."""

    product: float
    complexity: float
    price: float = 0.0


@dataclass(frozen=True)
class BoundInputs:
    """What bounds need of one snapshot. Work that does not depend on γ or δ is done once."""

    measures: Mapping[str, Measure]
    layers: Sequence[Layer]
    facts: Facts
    test_error: float | None
    # Why there are no margins, if there are none.
    margin_reason: str | None = None
    margin_code: Code | None = None
    # Without it, a margin bound is its total alone, which is all that a line needs.
    itemized: bool = True

    def bound(self, name: str, ramp: Ramp | None, delta: float = DEFAULT_DELTA) -> Bound:
        """`ramp` is None where γ(q) does not exist."""
        check_bound(name, delta)
        try:
            bound = _FUNCTIONS[name](self, ramp, delta)
        except UnavailableError as refusal:
            return Bound.unavailable(*refusal.reason)
        overlap = self.facts.overlap or Overlap()
        # Copies would make a chance excess look certain, and examples that were trained on hide a real one.
        n, unseen = self.facts.n_test - overlap.test_repeats, self.facts.n_test - overlap.test_seen
        if posterior := bound.posterior:
            bound = unless_refuted(bound, "test", posterior.test_error, n)
            return unless_refuted(bound, "held-out", posterior.held_out_error, posterior.n_held_out)
        bound = unless_refuted(bound, "test", self.test_error, n)
        if unseen > 0:
            bound = unless_refuted(bound, "held-out", overlap.unseen_errors / unseen, n - overlap.test_seen)
        return bound.with_remark(_OF_THE_MEAN) if self.facts.posterior and bound.basis == "theorem" else bound

    def needing(self, ramp: Ramp | None) -> Ramp:
        if not self.facts.n_train:
            raise UnavailableError(*NO_TRAINING_SET)
        if ramp is None and self.margin_reason:
            raise UnavailableError(self.margin_reason, self.margin_code)
        if ramp is None:
            raise UnavailableError(*NO_POSITIVE_MARGIN)
        return ramp

    def log10(self, name: str) -> float:
        measure = look_up(self.measures, name)
        if not measure.available:
            raise UnavailableError(*measure.why)
        return -math.inf if measure.log10 is None else measure.log10

    @cached_property
    def chain(self) -> Sequence[Layer]:
        if not self.layers:
            raise UnavailableError(*self.facts.why_no_chain)
        return self.layers

    @cached_property
    def ln_2w(self) -> float:
        if self.facts.width is None:
            raise UnavailableError(*self.facts.why_no_chain)
        return math.log(2 * self.facts.width)

    @cached_property
    def raised_data_norms(self) -> tuple[float, float]:
        """The logarithms of 1 + ‖X‖₂ and of 2 + ‖X‖₂."""
        data_norm = self.log10("data_norm")
        return log10_sum([0, data_norm]), log10_sum([math.log10(2), data_norm])

    @cached_property
    def norm_risk(self) -> float:
        return norm_risk(self.chain, self.facts)

    @cached_property
    def measured(self) -> _Norms:
        return self._norms([x.norm_2_1 for x in self.chain], [x.spectral_norm_affine for x in self.chain])

    @cached_property
    def union(self) -> _Norms:
        return self._union([layer.norm_2_1 for layer in self.chain])

    @cached_property
    def union_init(self) -> _Norms:
        b = [layer.norm_2_1_init for layer in self.chain if layer.norm_2_1_init is not None]
        if len(b) == len(self.chain):
            return self._union(b)
        if (init := self.measures.get("spectral_complexity_init")) and not init.available:
            raise UnavailableError(*init.why)
        raise UnavailableError("It needs the model at initialization (init=).", "no_init")

    def _union(self, b: list[float]) -> _Norms:
        """With Lemma A.9's 1/D added to each norm."""
        depth = len(b)
        s = [layer.spectral_norm_affine * (1 + layer.tolerance) for layer in self.chain]
        price = 2 * sum(math.log(depth) + math.log(2 / depth + norm) for norm in b + s)
        return self._norms([1 / depth + norm for norm in b], [1 / depth + norm for norm in s], price)

    def _norms(self, b: list[float], s: list[float], price: float = 0.0) -> _Norms:
        rho = log10_product([self.facts.input_rho_affine, *(layer.rho_affine for layer in self.chain)])
        return _Norms(rho + log10_product(s), rho + log10_complexity(b, s), price)


_Function = Callable[[BoundInputs, Ramp | None, float], Bound]
_FUNCTIONS: dict[str, _Function] = {}


def _built_in(*measures: str) -> Callable[[_Function], _Function]:
    """Make the function compute the catalogue's bound of the same name. It may read these measures."""

    def register(function: _Function) -> _Function:
        MEASURES_BEHIND_BOUNDS.update(measures)
        return _FUNCTIONS.setdefault(BOUNDS[function.__name__].name, function)

    return register


def check_bound(name: str, delta: float) -> None:
    if name not in BOUNDS:
        raise InputError(f"There is no bound {name!r}. Choose from: {', '.join(BOUNDS)}.", ("name",))
    if not 0 < delta < 1:
        raise InputError(f"delta must be above 0 and below 1, not {delta}.", ("delta",))


@_built_in("data_norm")
def bartlett(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    return _lemma_a9(at, at.needing(ramp), delta, at.union)


@_built_in("data_norm", "spectral_complexity_init")
def bartlett_init(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    """From a reference that fits the data already, it can fall below 1 for a network that only memorizes."""
    bound = _lemma_a9(at, at.needing(ramp), delta, at.union_init)
    doubt = "It needs initial weights that were chosen without the data, and nothing shows that."
    return bound if bound.vacuous or bound.basis != "theorem" else bound.as_heuristic(doubt)


@_built_in("data_norm")
def bartlett_fixed(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    ramp, n = at.needing(ramp), at.facts.n_train
    factors, ratio = _factors(at.measured, at.log10("data_norm"), n, ramp)
    terms = {"ramp_risk": ramp.risk, "confidence": 3 * math.sqrt(-math.log(delta) / (2 * n))}
    complexity = log10_sum([math.log10(8 / n), log10_of(72 * math.log(n) * at.ln_2w) + ratio])
    reason = "The lemma fixes γ and the norms before the data is seen, and these were measured after."
    return _assemble(at, terms, complexity, factors, ramp, reason, delta)


@_built_in("data_norm")
def bartlett_leading(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    return _leading(at, at.needing(ramp), at.measured)


@_built_in("data_norm", "spectral_complexity_pac_bayes")
def neyshabur_leading(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    ramp = at.needing(ramp)
    return _leading(at, ramp, _Norms(at.measured.product, at.log10("spectral_complexity_pac_bayes")))


@_built_in("data_norm")
def lipschitz_floor(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    ramp, lipschitz = at.needing(ramp), log10_lipschitz(at.chain, at.facts)
    factors, ratio = _factors(_Norms(lipschitz, lipschitz), at.log10("data_norm"), at.facts.n_train, ramp)
    reason = "The order of a lower bound on the Rademacher complexity: a yardstick, not an error bound."
    return _assemble(at, {}, ratio, factors, ramp, reason)


@_built_in()
def fisher_rao_linear(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    ramp, facts = at.needing(ramp), at.facts
    if not facts.linear_without_bias or facts.logit_rms is None or facts.input_dimension is None:
        raise UnavailableError("It holds only for linear networks without biases.")
    size = log10_of(facts.logit_rms * math.sqrt(facts.input_dimension / facts.n_train))
    reason = "Constants and the confidence term are dropped, and the norm was measured after training."
    return _assemble(at, {"ramp_risk": ramp.risk}, size - math.log10(ramp.gamma), {}, ramp, reason)


@_built_in()
def test_set(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    if at.test_error is not None:
        return held_out_bound(at.facts, at.test_error, delta)
    if at.facts.n_test and at.margin_reason:
        raise UnavailableError(at.margin_reason, at.margin_code)
    raise UnavailableError(*NO_TEST_SET)


@_built_in()
def certificate(at: BoundInputs, ramp: Ramp | None, delta: float) -> Bound:
    return pac_bayes.certificate(at.facts.posterior, delta)


def _lemma_a9(at: BoundInputs, ramp: Ramp, delta: float, norms: _Norms) -> Bound:
    """n counts distinct inputs. Their ramp losses and their ‖X‖₂ are at most those of all examples, so the
    bound holds whether repeats are copies or chance.
    """
    repeats = at.facts.overlap.train_repeats if at.facts.overlap else 0
    n = max(1, at.facts.n_train - repeats)
    if ramp.gamma > n:
        raise UnavailableError(f"The lemma covers γ up to n = {n}, and γ is {ramp.gamma:.4g}.")
    (one_more, two_more), risk = at.raised_data_norms, at.norm_risk
    factors, ratio = _factors(norms, one_more, n, ramp)
    complexity = log10_sum([math.log10(8 / n), log10_of(144 * math.log(n) * at.ln_2w) + ratio])
    logarithms = (
        -math.log(delta - risk if risk < delta else delta)
        + (math.log(2 * n) + factors["margin"] * _LN_10)
        + 2 * two_more * _LN_10
        + norms.price
    )
    terms = {
        "ramp_risk": min(1.0, ramp.risk * (at.facts.n_train / n)),
        "confidence": math.sqrt(9 / (2 * n) * logarithms),
    }
    remark = f"Repeated training inputs ({repeats:,}) do not count as draws." if repeats else None
    bound = _assemble(at, terms, complexity, factors, ramp, remark, delta, "theorem")
    # No error is above 1, whatever was left unchecked.
    if bound.vacuous:
        return bound
    if at.facts.overlap is None:
        return bound.as_heuristic(_NOT_COMPARED)
    if risk >= delta:
        return bound.as_heuristic(f"δ must be above {risk:.2g}, the chance that an iterated norm is too low.")
    return bound


def _leading(at: BoundInputs, ramp: Ramp, norms: _Norms) -> Bound:
    factors, ratio = _factors(norms, at.log10("data_norm"), at.facts.n_train, ramp)
    return _assemble(
        at, {"ramp_risk": ramp.risk}, ratio, factors, ramp, "Constants and logarithms are dropped."
    )


def _factors(norms: _Norms, data_norm: float, n: int, ramp: Ramp) -> tuple[dict[str, float], float]:
    """The logarithms of the factors of R·‖X‖₂/(γ·n), and of the whole."""
    data, margin = data_norm - math.log10(n), -math.log10(ramp.gamma)
    factors = {"spectral_product": norms.product, "norm_2_1": norms.complexity - norms.product}
    return factors | {"data": data, "margin": margin}, norms.complexity + data + margin


def _assemble(
    at: BoundInputs,
    small_terms: dict[str, float],
    log10_complexity: float,
    factors: dict[str, float],
    ramp: Ramp,
    reason: str | None,
    delta: float | None = None,
    basis: Basis = "heuristic",
) -> Bound:
    logs = {name: log10_of(term) for name, term in small_terms.items()} | {"complexity": log10_complexity}
    total = log10_sum(logs.values())
    if not at.itemized:
        return Bound.of_log10(total, basis, reason)
    order: list[str] = [name for name in ("ramp_risk", "complexity", "confidence") if name in logs]
    constants = round(log10_complexity - sum(factors.values()), 10) + 0.0
    return Bound(
        **vars(Measure.of_log10(total, basis, reason)),
        terms={name: small_terms.get(name, power_of_ten(log10_complexity)) for name in order},
        log10_terms={name: None if logs[name] == -math.inf else logs[name] for name in order},
        # A zero factor has no order of magnitude.
        log10_factors=factors | {"constants": constants} if factors and math.isfinite(constants) else {},
        gamma=ramp.gamma,
        delta=delta,
    )

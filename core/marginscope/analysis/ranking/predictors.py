"""What is scored: each measure plain and divided by the margin, and the baselines."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from marginscope.analysis.density import Floats
from marginscope.analysis.normalizers import divisor, is_spectral, look_up
from marginscope.analysis.ramp import NO_POSITIVE_MARGIN
from marginscope.analysis.ranking.pairs import Labels
from marginscope.analysis.ranking.records import Candidate
from marginscope.catalog import MEASURES
from marginscope.catalog.measures import LARGER_IS_SAFER
from marginscope.results import Measure, power_of_ten

# Squares of a norm or of an inverse length, which compare with the square of a margin.
_SQUARED = ("sharpness", "flatness_origin", "flatness_init")
# Logarithms closer than this, relative to their size, differ by rounding alone.
_ROUNDING = 1e-14
# How the names of rows over the margin end, by their divisor. Only the first is the Norms view's number.
SUFFIXES = {"γ": "/gamma", "γ²": "/gamma^2", "γ·n/‖X‖₂": "/scaled_gamma"}
# Standardized inputs all have one norm, but for their rounding to float32.
_TOLERANCES = {"data_norm": 1e-6}


@dataclass(frozen=True)
class Predictor:
    """One value for each run. Values within `tolerance` of each other, relatively, are tied."""

    name: str
    values: list[Measure]
    measure: str | None = None
    reciprocal: bool = False
    divided_by: str | None = None
    baseline: bool = False
    reads_test_labels: bool = False
    tolerance: float = 0.0


def predictors(runs: Sequence[Candidate], noise: Floats, marked: Collection[str]) -> Iterator[Predictor]:
    """`marked` names the users' own measures that read test labels."""
    held = {"parameter_count", *(name for run in runs for name in run.measures)}
    has_margins = any(run.gamma is not None for run in runs)
    scales_differ = _data_scales_differ(runs)
    for name in [*(name for name in MEASURES if name in held), *sorted(held - set(MEASURES))]:
        plain = Predictor(
            f"1/{name}" if name in LARGER_IS_SAFER else name,
            [_complexity(run, name) for run in runs],
            measure=name,
            reciprocal=name in LARGER_IS_SAFER,
            reads_test_labels=MEASURES[name].reads_test_labels if name in MEASURES else name in marked,
        )
        yield replace(plain, baseline=name == "parameter_count", tolerance=_TOLERANCES.get(name, 0.0))
        if has_margins and any(value.available for value in plain.values):
            by, power = ("γ²", 2) if name in _SQUARED else ("γ", 1)
            values = [_over(value, run.gamma, power) for value, run in zip(plain.values, runs, strict=True)]
            yield _divided(plain, by, values)
            if is_spectral(name) and scales_differ:
                yield _divided(plain, "γ·n/‖X‖₂", [_over(_scaled(run, name), run.gamma) for run in runs])
    if has_margins:
        yield Predictor("1/gamma", [_over(Measure.of(1), run.gamma) for run in runs], divided_by="γ")
    name = "random"
    while name in held:
        name += "_"
    yield Predictor(name, list(map(Measure.of, noise)), baseline=True)


def _complexity(run: Candidate, name: str) -> Measure:
    """The measure, turned so that more of it predicts more excess risk."""
    measure = look_up(run.measures, name)
    if name not in LARGER_IS_SAFER or not measure.available:
        return measure
    if measure.log10 is None:
        return Measure.unavailable(f"{name} is not positive, so its reciprocal is no complexity.")
    return Measure.of_log10(-measure.log10)


def _divided(plain: Predictor, by: str, values: list[Measure]) -> Predictor:
    return replace(plain, name=plain.name + SUFFIXES[by], values=values, divided_by=by)


def _data_scales_differ(runs: Sequence[Candidate]) -> bool:
    """Whether ‖X‖₂/n does. Otherwise it changes no order."""
    norms = ((look_up(run.measures, "data_norm").log10, run.n_train) for run in runs)
    scales = [Measure.of_log10(norm - math.log10(n)) for norm, n in norms if norm is not None and n]
    return bool(ranks_of(scales, _TOLERANCES["data_norm"]).any())


def _scaled(run: Candidate, name: str) -> Measure:
    """The divisor of the Margins view, so that over γ it is 1 over the normalized margin."""
    measure = look_up(run.measures, name)
    if measure.log10 is None:
        return measure
    if run.n_train is None:
        return Measure.unavailable("n_train was not given.")
    return divisor(name, run.measures, run.n_train)


def _over(measure: Measure, gamma: float | None, power: int = 1) -> Measure:
    if not measure.available:
        return measure
    if gamma is None:
        return Measure.unavailable(NO_POSITIVE_MARGIN)
    sign, log10 = _sign_and_size(measure)
    log10 -= power * math.log10(gamma)
    if sign > 0:
        return Measure.of_log10(log10)
    if sign == 0:
        return measure
    size = power_of_ten(log10)
    return Measure.unavailable("It is negative and beyond float64.") if size is None else Measure.of(-size)


def _sign_and_size(measure: Measure) -> tuple[int, float]:
    if measure.log10 is not None:
        return 1, measure.log10
    return (-1, math.log10(-measure.value)) if measure.value else (0, 0.0)


def ranks_of(measures: Sequence[Measure], tolerance: float = 0.0) -> Labels:
    """Dense ranks of available measures: through zero, and beyond float64."""
    sign, log10 = np.array([_sign_and_size(measure) for measure in measures]).reshape(-1, 2).T
    order = np.lexsort((sign * log10, sign))
    sign, log10 = sign[order], log10[order]
    slack = math.log10(1 + tolerance) + _ROUNDING * np.maximum(1, np.abs(log10[1:]))
    apart = (np.diff(sign) != 0) | (np.abs(np.diff(log10)) > slack)
    ranks = np.zeros(len(order), dtype=np.int64)
    ranks[order[1:]] = np.cumsum(apart)
    return ranks

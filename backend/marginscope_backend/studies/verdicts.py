"""Judges a study's claims on its stored runs. No verdict is kept: each is computed when it is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import Row

from marginscope_backend.api.schemas.studies import StudyCheck, StudyClaim, StudyValues
from marginscope_backend.store import Store
from marginscope_backend.store.history import LAST, load_histories
from marginscope_backend.store.run_filters import FITTED_TRAIN_ERROR
from marginscope_backend.studies.declaration import Claim
from marginscope_backend.studies.quantities import Trajectory, UnavailableError
from marginscope_backend.studies.rules import LEAST_SEEDS, Check, Range, Term, combine

# Each condition's runs, one for each seed. None stands for a run that does not exist.
Runs = Mapping[str, Sequence[Row[Any] | None]]

_TRAINED = ("finished", "diverged")


def judge_claims(store: Store, claims: Sequence[Claim], runs: Runs) -> list[StudyClaim]:
    trajectories = _load(store, [term for claim in claims for term in _terms(claim)], runs)
    return [_judge_claim(claim, runs, trajectories) for claim in claims]


def _terms(claim: Claim) -> list[Term]:
    return [term for check in claim.checks for term in check.terms]


def _conditions(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(term.condition for term in terms))


def _load(store: Store, terms: Sequence[Term], runs: Runs) -> dict[str, Trajectory]:
    finished = {
        run.id: run
        for condition in _conditions(terms)
        for run in runs[condition]
        if run is not None and run.status == "finished"
    }
    if not finished:
        return {}
    when: Literal["all"] | float = "all" if any(term.quantity.history for term in terms) else LAST
    measures = {name for term in terms for name in term.quantity.measures}
    histories = load_histories(store, finished, when, measures=measures, splits=["train"])
    return {
        run_id: Trajectory(history.snapshots, finished[run_id].first_zero_error_epoch)
        for run_id, history in histories.items()
        if history.snapshots
    }


def _judge_claim(claim: Claim, runs: Runs, trajectories: Mapping[str, Trajectory]) -> StudyClaim:
    described = {"name": claim.name, "statement": claim.statement}
    conditions = _conditions(_terms(claim))
    needed = [run for condition in conditions for run in runs[condition]]
    if waiting := sum(run is None or run.status not in _TRAINED for run in needed):
        checks = [StudyCheck(rule=check.rule) for check in claim.checks]
        reason = f"It waits for {waiting} of its {len(needed)} runs."
        return StudyClaim(**described, verdict=None, reason=reason, checks=checks)

    trained = {condition: [run for run in runs[condition] if run is not None] for condition in conditions}
    checks = [_judge_check(check, trained, trajectories) for check in claim.checks]
    if flaws := _flaws(conditions, trained):
        return StudyClaim(**described, verdict="inconclusive", reason=flaws, checks=checks)
    verdict = combine([check.verdict or "inconclusive" for check in checks])
    undecided = [check for check in checks if check.verdict == verdict == "inconclusive"]
    reasons = ("The seeds do not settle it." if check.evidence else check.finding for check in undecided)
    why = " ".join(dict.fromkeys(filter(None, reasons)))
    return StudyClaim(**described, verdict=verdict, reason=why or None, checks=checks)


def _flaws(conditions: Sequence[str], runs: Mapping[str, Sequence[Row[Any]]]) -> str:
    """What keeps these conditions' runs from deciding anything."""
    flaws = []
    for condition in conditions:
        count = len(runs[condition])
        unfitted = [run for run in runs[condition] if not run.fitted]
        if count < LEAST_SEEDS:
            flaws.append(f"“{condition}” has {count} of the {LEAST_SEEDS} seeds that a verdict needs.")
        elif diverged := sum(run.status == "diverged" for run in unfitted):
            flaws.append(f"{diverged} of {count} runs of “{condition}” diverged.")
        elif unfitted:
            flaws.append(
                f"{len(unfitted)} of {count} runs of “{condition}” did not fit their training set "
                f"(more than {FITTED_TRAIN_ERROR:.0%} training error)."
            )
    return " ".join(flaws)


def _judge_check(
    check: Check, runs: Mapping[str, Sequence[Row[Any]]], trajectories: Mapping[str, Trajectory]
) -> StudyCheck:
    try:
        values = {term: _values(term, runs[term.condition], trajectories) for term in check.terms}
    except UnavailableError as error:
        return StudyCheck(rule=check.rule, verdict="inconclusive", finding=str(error))
    outcome = check.judge({term: Range(min(found), max(found)) for term, found in values.items()})
    return StudyCheck(
        rule=check.rule,
        verdict="inconclusive" if _flaws(_conditions(check.terms), runs) else outcome.verdict,
        finding=outcome.finding,
        evidence=[
            StudyValues(quantity=term.quantity.label, condition=term.condition, values=found)
            for term, found in values.items()
        ],
    )


def _values(term: Term, runs: Sequence[Row[Any]], trajectories: Mapping[str, Trajectory]) -> list[float]:
    try:
        if any(run.id not in trajectories for run in runs):
            raise UnavailableError("It did not finish.")
        return [term.quantity.of(trajectories[run.id]) for run in runs]
    except UnavailableError as error:
        raise UnavailableError(f"A run of “{term.condition}” gives no number. {error}") from None

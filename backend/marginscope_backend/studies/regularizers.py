"""The open problem of Bartlett et al.: a regularizer that improves normalized margins."""

from collections.abc import Mapping

from marginscope_backend.studies.declaration import Claim, Design, Figure, Study, Table, at_each_scale
from marginscope_backend.studies.quantities import final, final_bound, measured, median_margin
from marginscope_backend.studies.rules import ALIKE, Exceeds, Term, Within
from marginscope_backend.studies.setups import Partial, RegularizerSetup, Scale

PLAIN = "No regularizer"

_MARGIN = final(median_margin("spectral_complexity", "median normalized margin"))
_TEST_ERROR = final(measured("test_error", "test error"))
_BARTLETT = final_bound("bartlett", "Bartlett bound")
_COLUMNS = [_MARGIN, _TEST_ERROR, final(measured("train_error", "training error")), _BARTLETT]


def _raises(condition: str, over: str = PLAIN) -> Exceeds:
    return Exceeds(Term(_MARGIN, condition), Term(_MARGIN, over), ALIKE)


def _design(setup: RegularizerSetup) -> Design:
    conditions: dict[str, Partial] = {PLAIN: {}}

    def condition(name: str, **training: float) -> str:
        conditions[name] = {"training": training}
        return name

    decays = [condition(f"Weight decay {one:g}", weight_decay=one) for one in setup.weight_decays]
    penalties = [condition(f"Penalty {one:g}", complexity_penalty=one) for one in setup.penalties]
    limits = [condition(f"Norm limit {one:g}", max_spectral_norm=one) for one in setup.norm_limits]
    strength, decay = setup.both
    both = condition(
        f"Penalty {strength:g} with weight decay {decay:g}", complexity_penalty=strength, weight_decay=decay
    )
    strong_decay, strong_penalty, strong_limit = decays[-2], penalties[-2], limits[-2]

    against = {
        "measures": "median_normalized_margin",
        "against": "test_error",
        "color": "changes",
        "label": "name",
    }
    figures = [
        Figure(
            "trade-off",
            "Normalized margin against test error",
            "norms",
            "final-values",
            against,
            [*conditions],
        ),
        Figure(
            "margins",
            "Normalized margins under strong regularizers",
            "margins",
            "margins",
            {"normalizer": "spectral_complexity", "label": "name"},
            [PLAIN, strong_decay, strong_penalty, strong_limit, both],
        ),
    ]
    claims = [
        Claim("weight-decay", "Weight decay raises normalized margins.", [_raises(strong_decay)]),
        Claim("penalty", "The penalty on ln R raises normalized margins.", [_raises(strong_penalty)]),
        Claim("limit", "The limit on spectral norms raises normalized margins.", [_raises(strong_limit)]),
        Claim(
            "penalty-beats-weight-decay",
            "The penalty raises them further than weight decay at any strength that fits.",
            [_raises(strong_penalty, over=one) for one in decays[:-1]],
        ),
        Claim(
            "lower-test-error",
            "The penalty’s larger margins come with a lower test error.",
            [Exceeds(Term(_TEST_ERROR, PLAIN), Term(_TEST_ERROR, strong_penalty))],
        ),
        Claim(
            "bound",
            "The penalty brings Bartlett’s bound below 1.",
            [Within(Term(_BARTLETT, strong_penalty), below=1)],
        ),
    ]
    tables = [Table("strengths", "Every strength", _COLUMNS)]
    return Design(setup.description, setup.base, conditions, figures, claims, tables=tables)


def declare(setups: Mapping[Scale, RegularizerSetup]) -> Study:
    return Study(
        "regularizers",
        "Training for margins",
        "An open problem of Bartlett et al. 2017",
        at_each_scale(_design, setups),
    )

"""What can be followed across epochs beside the measures."""

from functools import partial

from marginscope.catalog.entry import BARTLETT, CatalogEntry, by_name

_errors = partial(CatalogEntry, family="Errors and margins")

SERIES = by_name(
    _errors(
        "train_error",
        "Training error",
        r"\Pr_{\text{train}}[m \le 0]",
        description="The share of training examples whose margin is not positive.",
    ),
    _errors(
        "test_error",
        "Test error",
        r"\Pr_{\text{test}}[m \le 0]",
        reads_test_labels=True,
        description="The share of test examples whose margin is not positive.",
    ),
    _errors(
        "excess_risk",
        "Excess risk",
        r"\Pr_{\text{test}}[m \le 0] - \Pr_{\text{train}}[m \le 0]",
        f"{BARTLETT}, Fig. 1",
        reads_test_labels=True,
        description="The test error less the training error.",
    ),
    _errors(
        "gamma",
        "Margin γ",
        r"\gamma(q)",
        description="The q-quantile of the positive training margins.",
    ),
    _errors(
        "median_normalized_margin",
        "Median normalized margin",
        r"\frac{\mathrm{median}(m)}{R \lVert X \rVert_2 / n}",
        f"{BARTLETT}, §2",
        description="The median training margin, normalized by the spectral complexity.",
    ),
)

"""A ranking as a table, for terminals and notebooks."""

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from marginscope.analysis.ranking.records import Ranking, RankingRow, Score


def as_text(ranking: "Ranking") -> str:
    rows, notes = _contents(ranking)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if rows:
        rows.insert(1, ["-" * width for width in widths])
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n\n".join(filter(None, [ranking.summary, "\n".join(lines), "\n".join(notes)]))


def as_html(ranking: "Ranking") -> str:
    rows, notes = _contents(ranking)
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for index, row in enumerate(rows)
        for tag in ["td" if index else "th"]
    ]
    table = f"<table>{''.join(lines)}</table>" if lines else ""
    return f"<div><p>{escape(ranking.summary)}</p>{table}<p>{'<br>'.join(map(escape, notes))}</p></div>"


def _contents(ranking: "Ranking") -> tuple[list[list[str]], list[str]]:
    if ranking.reason:
        return [], [ranking.reason]
    footnotes: dict[str, int] = {}
    varied = [name for name in ranking.hyperparameters if any(name in row.cells for row in ranking.rows)]

    def cell(row: "RankingRow", score: "Score", value: float | None, form: str = ".2f") -> str:
        if value is not None:
            return format(value, form)
        return f"[{footnotes.setdefault(row.reasons[score], len(footnotes) + 1)}]"

    def cells(row: "RankingRow") -> list[str]:
        return [
            row.name + " *" * row.reads_test_labels + " (baseline)" * row.baseline,
            str(row.runs),
            cell(row, "tau", row.tau, "+.2f"),
            "" if row.tau is None else f"{row.tau_low:+.2f} to {row.tau_high:+.2f}",
            cell(row, "granulated_tau", row.granulated_tau, "+.2f"),
            *(f"{row.granulated_by[name]:+.2f}" if name in row.cells else "" for name in varied),
            cell(row, "mutual_information", row.mutual_information, ".3f"),
            cell(row, "sign_error", row.sign_error_mean),
            cell(row, "sign_error", row.sign_error_max),
        ]

    header = ["measure", "runs", "tau", "95% interval", "granulated", *varied, "CMI", "sign-error", "max"]
    rows = [header, *map(cells, ranking.rows)]
    notes = [f"[{number}] {reason}" for reason, number in footnotes.items()]
    if any(row.reads_test_labels for row in ranking.rows):
        notes.append("* Reads test labels, so it is no fair predictor of the test error.")
    ignored: dict[str, list[str]] = {}
    for name, why in ranking.ignored.items():
        ignored.setdefault(why, []).append(name)
    notes += [f"Note: {', '.join(names)}: {why}" for why, names in ignored.items()]
    return rows, notes + [f"Note: {note}" for note in ranking.notes]

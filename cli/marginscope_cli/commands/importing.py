"""`marginscope import`: logits from any framework, or an archive from another server."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from marginscope.errors import InputError
from marginscope_cli.connection import TokenOption, UrlOption, connect
from marginscope_cli.upload_display import plain, progress_bar, with_flags


def register(app: typer.Typer) -> None:
    app.command("import")(import_files)


def _option(help_text: str, *names: str, panel: str = "Logits") -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=panel)


def import_files(
    paths: Annotated[list[Path], typer.Argument(help="The files or the folder of one run, or archives.")],
    name: Annotated[str | None, _option("The run's name. By default, that of the file.")] = None,
    tag: Annotated[list[str] | None, _option("A tag for the run. Repeatable.")] = None,
    config: Annotated[str | None, _option("""The run's settings as JSON, such as '{"lr": 0.1}'.""")] = None,
    split: Annotated[str | None, _option("train or test, where the files have no column for it.")] = None,
    epoch: Annotated[float | None, _option("The epoch, where the files have no column for it.")] = None,
    values: Annotated[str | None, _option("What the numbers are: logits, probabilities or margins.")] = None,
    first_label: Annotated[int | None, _option("The label of the first class: 0 or 1.")] = None,
    classes: Annotated[str | None, _option("The labels in the order of the logits, as in cat,dog.")] = None,
    label_column: Annotated[
        str | None, _option("The labels' column, by name or number.", panel="Tables")
    ] = None,
    value_columns: Annotated[
        str | None, _option("The logits' columns in class order, as in a,b,c.", panel="Tables")
    ] = None,
    header: Annotated[bool | None, _option("Whether a row names the columns.", panel="Tables")] = None,
    decimal: Annotated[str | None, _option("The decimal mark: point or comma.", panel="Tables")] = None,
    encoding: Annotated[str | None, _option("The text encoding, such as shift-jis.", panel="Tables")] = None,
    sheet: Annotated[str | None, _option("The workbook's sheet.", panel="Tables")] = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Make a run of labels with logits or margins (CSV, TSV, xlsx, NPZ), or add the runs of an archive."""
    from marginscope.client import transfer

    options = {
        "name": name,
        "tag": tag,
        "config": _object(config),
        "split": split,
        "epoch": epoch,
        "values": values,
        "first_label": first_label,
        "classes": _listed(classes),
        "label_column": label_column,
        "value_columns": _listed(value_columns),
        "header": header,
        "decimal": decimal,
        "encoding": encoding,
        "sheet": sheet,
    }
    archives = [path for path in paths if transfer.is_archive(path.expanduser())]
    if archives and (len(archives) < len(paths) or any(value is not None for value in options.values())):
        raise InputError(
            f"{archives[0]} is an archive of whole runs. Import it without logits or their options."
        )
    with connect(url, token) as connection:
        for path in archives:
            with progress_bar() as progress:
                outcome = transfer.import_archive(connection, path, progress)
            already = (
                f" {_runs(outcome['skipped'])} already here stayed unchanged." if outcome["skipped"] else ""
            )
            _tell(f"Imported {_runs(outcome['imported'])} from {path}.{already}", outcome["notes"])
        if archives:
            return
        try:
            with progress_bar() as progress:
                outcome = transfer.import_logits(connection, paths, options, progress)
        except InputError as error:
            unprefixed = InputError(
                str(error).removeprefix(f"{''.join(map(str, error.field))}: "), error.field
            )
            raise InputError(
                with_flags(unprefixed if "et " in str(error) else error, list(options))
            ) from error
        run = outcome["run"]
        errors = (
            f"{part} error {run[f'{part}_error']:.2%}"
            for part in ("train", "test")
            if run[f"{part}_error"] is not None
        )
        _tell(f"Imported {run['name']} as run {run['id']}, with {' and '.join(errors)}.", outcome["notes"])
        shown = "test" if run["train_error"] is None else "train"
        typer.echo(f"{connection.url}/#/margins?runs={run['id']}&normalizer=none&split={shown}")


def _object(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InputError(f"""--config is JSON, such as '{{"lr": 0.1}}' ({error}).""") from None


def _listed(text: str | None) -> list[str] | None:
    """An item that holds a comma goes in quotation marks."""
    return None if text is None else next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))


def _runs(ids: list[str]) -> str:
    return "1 run" if len(ids) == 1 else f"{len(ids):,} runs"


def _tell(headline: str, notes: list[str]) -> None:
    typer.echo(plain(headline))
    for note in notes:
        typer.echo(f"  {plain(note)}")

"""A real MLflow server, from an environment of its own, that holds the values of a marginscope store."""

import os
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from benchmarks.timing import cache
from tests.support.needs import eventually
from tests.support.services import free_port

VERSION = "3.18.2"

# No telemetry, no model catalogue from the web, and no job runners that would compete for the cores.
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}

# Logging a million values through its API would take minutes, so they go straight into its tables.
_COPY = """
INSERT INTO main.runs (run_uuid, name, source_type, source_name, entry_point_name, user_id, status,
    start_time, end_time, source_version, lifecycle_stage, artifact_uri, experiment_id)
SELECT replace(id, '-', ''), name, 'UNKNOWN', '', '', '', 'FINISHED', number, number, '', 'active',
       'mlflow-artifacts:/0/' || replace(id, '-', '') || '/artifacts', 0 FROM ours.runs;
INSERT INTO main.tags (key, value, run_uuid) SELECT 'mlflow.runName', name, run_uuid FROM main.runs;
INSERT INTO main.params (key, value, run_uuid)
SELECT name, coalesce(text, number), replace(run_id, '-', '') FROM ours.run_fields
WHERE name NOT LIKE 'measures.%';
INSERT INTO main.metrics (key, value, timestamp, step, is_nan, run_uuid)
SELECT name, value, 1800000000000 + epoch, epoch, 0, replace(run_id, '-', '') FROM (
    SELECT run_id, epoch, name, value FROM ours.measures
    UNION ALL SELECT run_id, epoch, 'train_error', train_error FROM ours.snapshots
    UNION ALL SELECT run_id, epoch, 'test_error', test_error FROM ours.snapshots
) WHERE value IS NOT NULL;
INSERT INTO main.latest_metrics (key, value, timestamp, step, is_nan, run_uuid)
SELECT key, value, timestamp, max(step), 0, run_uuid FROM main.metrics GROUP BY run_uuid, key;
ANALYZE main;
"""


@contextmanager
def serving_values_of(home: Path) -> Iterator[httpx.Client]:
    """One worker process on SQLite, as marginscope's API is. Its database is kept in that home."""
    database = home / f"mlflow-{VERSION}.db"
    complete = database.with_suffix(".complete")
    if not complete.exists():
        database.unlink(missing_ok=True)
    with _running(database) as http:
        if not complete.exists():
            with closing(sqlite3.connect(database, timeout=60)) as connection:
                connection.execute("ATTACH ? AS ours", [str(home / "marginscope.db")])
                connection.executescript(f"PRAGMA cache_size = -500000; BEGIN; {_COPY} COMMIT;")
            complete.touch()
        yield http


@contextmanager
def _running(database: Path) -> Iterator[httpx.Client]:
    port, log = free_port(), database.with_suffix(".log")
    options = ["--backend-store-uri", f"sqlite:///{database}", "--host", "127.0.0.1", "--port", str(port)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    with log.open("w") as output:
        server = subprocess.Popen(
            [_python(), "-m", "mlflow", "server", *options, "--workers", "1"],
            cwd=database.parent,
            env=inherited | _QUIET,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    def answers() -> bool:
        assert server.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return http.get("/health").is_success
        return False

    try:
        eventually(answers, "MLflow to start", seconds=600)
        yield http
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _python() -> Path:
    folder = cache() / f"mlflow-{VERSION}"
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing MLflow into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = ["--python", python, "install", "--quiet", "--no-compile", f"mlflow=={VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        (folder / "installed").touch()
    return python

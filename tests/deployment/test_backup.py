"""The manual's backup and restore commands, with a local PostgreSQL and folders in place of containers."""

import os
import re
import subprocess
from pathlib import Path

from tests.conftest import open_store
from tests.support.services import Postgres
from tests.transfer.furnished import dump, furnish

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
IN_A_CONTAINER = re.compile(
    r"^docker compose (?:exec -T postgres|run --rm -T --no-deps api) (.+)$", re.MULTILINE
)


def test_a_restored_backup_holds_every_row_and_file(tmp_path, request):
    commands = IN_A_CONTAINER.findall(MANUAL.read_text(encoding="utf-8"))
    assert [command.split()[0] for command in commands] == ["pg_dump", "tar", "pg_restore", "tar"]
    request.addfinalizer((postgres := Postgres()).close)
    address = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port)}

    def run(home, *lines):
        script = " && ".join(lines).replace("/data", home)
        subprocess.run(script, shell=True, cwd=tmp_path, env=os.environ | address, check=True)

    run("", "createdb -U marginscope marginscope")
    original = open_store(tmp_path / "original", postgres.url("marginscope"))
    furnish(original)
    expected = dump(original)
    original.close()
    run("original", *commands[:2], "dropdb -U marginscope marginscope", "createdb -U marginscope marginscope")
    (tmp_path / "restored").mkdir()
    run("restored", *commands[2:])

    restored = open_store(tmp_path / "restored", postgres.url("marginscope"))
    request.addfinalizer(restored.close)
    assert dump(restored) == expected

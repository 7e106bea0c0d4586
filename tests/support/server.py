"""The real `marginscope` command as a process."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from tests.support.addresses import REFUSING
from tests.support.needs import eventually

COMMAND = [sys.executable, "-m", "marginscope_cli"]
ACTIVE = ("queued", "running")


def environment(extra=None):
    """None of the developer's own settings, and downloads that go to a closed loopback port."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MARGINSCOPE_")}
    # Several servers share the cores, where a worker's threads would spin waiting for each other.
    own = {"MARGINSCOPE_DATA_MIRROR": f"http://{REFUSING}", "MARGINSCOPE_CORES": "1"}
    return inherited | own | (extra or {})


def run_command(*args, env=None, **options):
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(
        command, env=environment(env), capture_output=True, text=True, check=False, **options
    )


class Launched:
    """A command that keeps running, in a process group of its own as in a terminal."""

    def __init__(self, *args, env=None, command=COMMAND, cwd=None):
        self._log = tempfile.NamedTemporaryFile(prefix="marginscope-", suffix=".log")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, *map(str, args)],
            cwd=cwd,
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for_output(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return eventually(found, lambda: f"{pattern!r} in:\n{self.output}")

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


class Server(Launched):
    def __init__(self, home, *args, **options):
        self.home = Path(home)
        defaults = ["--home", home, "--port", 0, "--workers", 1, "--no-browser"]
        super().__init__("serve", *defaults, *args, **options)
        link = self.wait_for_output(r"marginscope is at (http://[^/\s]+)(?:/\?token=(\S+))?\n")
        self.url, self.token = link.groups()
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", timeout=120, trust_env=False)

    def get(self, path, **params):
        response = self.http.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def submit(self, spec):
        response = self.http.post("/runs", json=spec)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def wait(self, run_id, until=lambda run: run["status"] not in ACTIVE):
        """The run, once it has ended or `until` holds."""

        def reached():
            run = self.get(f"/runs/{run_id}")
            return until(run) and run

        return eventually(reached, lambda: f"run {self.get(f'/runs/{run_id}')}\n{self.output}", seconds=400)

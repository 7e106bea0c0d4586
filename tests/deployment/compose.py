"""Reads the compose files as Compose does, and runs their services as local processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need
from tests.support.server import Launched, Server, environment
from tests.support.services import free_port

ROOT = Path(__file__).parents[2]


def services(*files):
    program = need(shutil.which("docker-compose"), "docker-compose (2 or newer) is not installed")
    options = [option for file in ("docker-compose.yml", *files) for option in ("--file", ROOT / file)]
    command = [program, *options, "--env-file", "/dev/null", "config", "--format", "json"]
    bare = {"PATH": environment()["PATH"]}
    return json.loads(subprocess.run(command, env=bare, check=True, stdout=subprocess.PIPE).stdout)[
        "services"
    ]


class LocalCompose:
    """Only addresses and folders change: service names become loopback ports, and each has its own home."""

    def __init__(self, folder, database_url, broker_url, extra):
        self._services, self._folder, self._extra = services(), folder, extra
        self._port = str(free_port())
        self._addresses = {
            "postgresql://marginscope:marginscope@postgres:5432/marginscope": database_url,
            "redis://redis:6379/0": broker_url,
            "0.0.0.0": "127.0.0.1",
            "8000": self._port,
        }
        self.started = []

    def api(self):
        _, _, *arguments = self._command("api")
        self.started.append(Server(self._folder / "api", *arguments, env=self._environment("api")))
        return self.started[-1]

    def worker(self, **settings):
        home = {"MARGINSCOPE_HOME": str(self._folder / f"worker-{len(self.started)}")}
        self.started.append(
            Launched(*self._command("worker")[1:], env=self._environment("worker") | home | settings)
        )
        return self.started[-1]

    def is_healthy(self, name):
        _, _, *arguments = self._services[name]["healthcheck"]["test"]
        command = [sys.executable, *(argument.replace("8000", self._port) for argument in arguments)]
        return (
            subprocess.run(command, env=environment(self._environment(name)), capture_output=True).returncode
            == 0
        )

    def _command(self, name):
        command = self._services[name]["command"]
        assert command[0] == "marginscope"
        return [self._addresses.get(word, word) for word in command]

    def _environment(self, name):
        variables = self._services[name]["environment"].items()
        return {key: self._addresses.get(value, value) for key, value in variables} | self._extra

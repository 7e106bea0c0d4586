"""The built wheel, installed outside the checkout with the dependencies of this environment."""

import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from check_install import ROOT, build_wheel
from tests.support.faults import small_spec
from tests.support.server import Server

SHIPPED = {
    "core/marginscope": "marginscope",
    "backend/marginscope_backend": "marginscope_backend",
    "worker/marginscope_worker": "marginscope_worker",
    "cli/marginscope_cli": "marginscope_cli",
    "frontend": "marginscope_backend/frontend",
}


def lend_dependencies(package, site_packages, extras=(), lent=None):
    """Links only what `package` declares, so that an import of anything else fails as it would for a user."""
    lent = set() if lent is None else lent
    for needed in map(Requirement, package.requires or ()):
        applies = not needed.marker or any(needed.marker.evaluate({"extra": name}) for name in ("", *extras))
        if not applies or (key := (needed.name, *needed.extras)) in lent:
            continue
        lent.add(key)
        found = distribution(needed.name)
        assert needed.specifier.contains(found.version, prereleases=True), (needed, found.version)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site_packages / top).exists():
                (site_packages / top).symlink_to(found.locate_file(top))
        lend_dependencies(found, site_packages, needed.extras, lent)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"), "--no-isolation")


@pytest.fixture
def installed(wheel, tmp_path):
    """The `marginscope` command of an environment that cannot see the checkout."""
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", "--no-compile", wheel], check=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (own,) = site_packages.glob("marginscope-*.dist-info")
    lend_dependencies(Distribution.at(own), site_packages)
    assert not any(str(ROOT / "core") in path.read_text() for path in site_packages.glob("*.pth"))
    return prefix / "bin" / "marginscope"


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    sources = {
        f"{target}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, target in SHIPPED.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and path.name != ".DS_Store"
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == sources
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_installed_wheel_finishes_a_run_and_draws_it(installed, tmp_path, chromium):
    server = Server(tmp_path / "home", command=[installed], cwd=tmp_path, env={"PYTHONPATH": ""})
    try:
        run = server.wait(server.submit(small_spec(epochs=2)))
        assert run["status"] == "finished", run["reason"]
        with chromium.new_context() as context:
            page = context.new_page()
            page.goto(server.url, timeout=120_000)
            page.locator("main .scatterlayer .trace").first.wait_for(state="attached", timeout=120_000)
    finally:
        server.stop()

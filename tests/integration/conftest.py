"""Tests against other people's programs. `make test-integration` installs those, and runs this folder."""

import os
import subprocess

import pytest

from integration.browser import browser, page  # noqa: F401 (fixtures)
from integration.consoles import office  # noqa: F401 (a fixture)
from real import ROOT

_PATIENCE = 300


class Toolchain:
    """Node 24, and the packages in this folder's package.json."""

    root = ROOT / ".node"
    modules = root / "node_modules"
    """To import these, copy a script to the fixture `node_dir`."""
    node = root / "runtime/node_modules/.bin/node"

    def env(self, **more):
        """An environment whose PATH starts with Node 24 and the packages' commands."""
        path = os.pathsep.join([str(self.node.parent), str(self.modules / ".bin"), os.environ["PATH"]])
        return os.environ | {"PATH": path} | {name: str(value) for name, value in more.items()}

    def run(self, *command, cwd=None, input="", **environment):
        """Run `node`, or a package's command, to its end."""
        return subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            input=input,
            env=self.env(**environment),
            capture_output=True,
            encoding="utf-8",
            timeout=_PATIENCE,
        )


@pytest.fixture(scope="session")
def toolchain():
    if not (Toolchain.root / "installed").exists():
        pytest.fail("the npm packages are not installed: run make test-integration", pytrace=False)
    return Toolchain()


@pytest.fixture
def node_dir(toolchain, tmp_path):
    """A scratch folder whose scripts can import the installed packages."""
    (tmp_path / "node_modules").symlink_to(toolchain.modules)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    return tmp_path

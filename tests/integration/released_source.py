"""The source of the release that the present code must work with, from this repository's history."""

import subprocess

from real import ROOT

COMMIT = "e820535ef2f5ffe74c6387c2e7f3bb1354df1698"


def extract(folder, *paths):
    """Write the released tree, or these parts of it, into `folder`."""
    archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(
            f"cannot read released commit {COMMIT[:7]}: {archive.stderr.decode().strip()}. "
            "These tests need a clone with its history; in a shallow one, run `git fetch --unshallow`"
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder

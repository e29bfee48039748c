"""A module's name is enough to find it."""

from collections import Counter

from real import ROOT

MODULES = [
    file.parent if file.stem == "__init__" else file.with_suffix("")
    for folder in ("protocol", "actors", "sim")
    for file in (ROOT / folder).glob("sharness*/**/*.py")
]


def test_no_two_modules_share_a_name():
    repeated = {name for name, count in Counter(module.name for module in MODULES).items() if count > 1}
    assert repeated == {"__main__", "institutions"}  # both of the latter are public

"""The rules of agreement and of turns, as transcripts. `transcript_drivers.py` has their commands."""

from pathlib import Path

import pytest

from transcript_drivers import AgreementDriver, TurnsDriver
from transcripts import check

FOLDER = Path(__file__).with_name("transcripts")
DRIVERS = {"agreement": AgreementDriver, "turns": TurnsDriver}


@pytest.mark.parametrize("name", sorted(str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/*.txt")))
def test_transcript(name, pytestconfig):
    path = FOLDER / name
    check(DRIVERS[path.parent.name](), path, rewrite=pytestconfig.getoption("rewrite_transcripts"))


def test_a_changed_output_shows_as_a_diff_and_can_be_rewritten(tmp_path):
    (path := tmp_path / "quorum.txt").write_text("# Four.\nstart alice members=4\n----\nq=4 f=0\n\ngive-up\n")
    with pytest.raises(AssertionError, match=r"\n-q=4 f=0\n\+q=3 f=1\n"):
        check(AgreementDriver(), path)
    check(AgreementDriver(), path, rewrite=True)
    assert path.read_text() == (
        "# Four.\nstart alice members=4\n----\nq=3 f=1\n\ngive-up\n----\nsays NEXT_ROUND r1\n"
    )

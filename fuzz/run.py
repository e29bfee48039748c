"""Coverage-guided fuzzing of the parsers in tests/parsers.py, from valid samples.

    pip install '.[test]' atheris
    python fuzz/run.py NAME -max_total_time=60

Other options go to libFuzzer. An input that makes a parser raise anything but its own error is
saved as `crash-…` in the current folder. Coverage guides the Python code only, not msgspec's C.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
with atheris.instrument_imports(include=["sharness", "sharness_protocol", "sharness_sim"]):
    from parsers import PARSERS

# Valid messages of different kinds cover the same Python lines, so libFuzzer would drop most samples.
OPTIONS = "-keep_seed=1", "-timeout=10", "-print_final_stats=1"

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in PARSERS:
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(PARSERS)}")
    parse, samples, _ = PARSERS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(samples()):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([sys.argv[0], corpus, *OPTIONS, *sys.argv[2:]], parse)
        atheris.Fuzz()

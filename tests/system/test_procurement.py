"""The purchase in examples/, on a real cluster."""

from real import ROOT, ok, run


def test_the_procurement_example():
    *lines, ended, proven = ok(run(ROOT / "examples/procurement.py", program="python")).splitlines()
    assert lines == [
        "Suppliers: forge, mill",
        "Best quote: 900 from agent:mill",
        "Beams: We can cut to those drawings, all 3,000,073 bytes of them.",
        "Beams: offered 800, and was asked 850",
        "Beams: talk of bolts is blocked",
        "Bolts: The bolts are 2 each, and ship today.",
    ]
    assert "agreed" in ended and proven == "The proof of that deal names the drawings: True"

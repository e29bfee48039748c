"""The two sets of rules by which a schema is judged."""

from typing import Any, Final, Literal

Schema = dict[str, Any]

Rules = Literal[1, 2]
FIRST: Final = 1
"""The first release's rules, faults and all: its members still judge by them, and its histories too."""
STANDARD: Final = 2
"""JSON Schema as its drafts define it."""

"""Explains a traced run to people: as text for a terminal, or as one self-contained HTML page."""

from .lies import watching_lies
from .page import as_html
from .text import as_text

__all__ = ["as_html", "as_text", "watching_lies"]

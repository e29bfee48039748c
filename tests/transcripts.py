"""Tests that are text files of commands and the output that follows, so that a change shows as a diff.

    # A comment. A blank line ends each block.
    a command
      an indented line continues it
    another command
    ----
    what they printed, or "nothing"

A command is a method of a driver. Its words are the arguments, `name=value` is a keyword argument, and it
yields lines. A continuation line is a method too, whose results the command gets in a list of that name.
"""

import re
from collections import defaultdict
from difflib import unified_diff

_RULE = "\n----\n"


def _call(driver, line, **more):
    name, *words = line.split()
    options = dict(word.split("=") for word in words if "=" in word)
    arguments = [word for word in words if "=" not in word]
    options = {key.replace("-", "_"): value for key, value in options.items()}
    return getattr(driver, name.replace("-", "_"))(*arguments, **options, **more)


def _run(driver, command):
    first, *continuations = command.splitlines()
    parts = defaultdict(list)
    for line in continuations:
        parts[line.split()[0]] += _call(driver, line)
    return list(_call(driver, first, **parts))


def play(driver, text):
    """`text`, with the outputs that `driver` gives now."""
    blocks = []
    for block in re.split(r"\n{2,}", text.strip()):
        given = f"{block}\n".partition(_RULE)[0].rstrip()
        commands = re.findall(r"^[^#\s].*(?:\n .*)*", given, re.MULTILINE)
        try:
            lines = [line for command in commands for line in _run(driver, command)]
        except Exception as error:
            error.add_note(f"in this block:\n{given}")
            raise
        blocks.append(given + _RULE + "\n".join(lines or ["nothing"]) if commands else block)
    return "\n\n".join(blocks) + "\n"


def check(driver, path, *, rewrite=False):
    __tracebackhide__ = True
    expected = path.read_text()
    actual = play(driver, expected)
    if rewrite:
        path.write_text(actual)
    elif actual != expected:
        diff = unified_diff(expected.splitlines(True), actual.splitlines(True), str(path), "now", n=8)
        raise AssertionError(f"{''.join(diff)}\nIf the change is meant, run with --rewrite-transcripts.")

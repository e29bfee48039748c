"""A long campaign fails if one of its tricks never happens. A short one cannot be held to the rare ones."""

from functools import partial

from ..engine.conditions import Sometimes
from ..engine.model import SystemModel

ROLL_CALL = 500
"""The last of every so many seeds asks after all the tricks. The others only report those that they did."""


def expect(model: SystemModel, *counted: str) -> None:
    for name in counted:
        if name in model.counters or model.seed % ROLL_CALL == ROLL_CALL - 1:
            model.declare(Sometimes(name))
        else:
            model.on_count.setdefault(name, []).append(partial(_report, model, name))


def _report(model: SystemModel, name: str) -> None:
    if model.counters[name] == 1:
        model.declare(Sometimes(name))

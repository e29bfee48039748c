"""Everything that programs may rely on. To record additions: python tests/release/surface.py

Each entry is a name with its parameters. `*` ends the positional ones, and `?` marks an optional one.
"""

import inspect
import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import msgspec
from cyclopts import App

SNAPSHOT = Path(__file__).with_name("surface.json")

EVENTS = "Boot Received LinkUp LinkDown TimerFired StorageCompleted Chosen Request"
EFFECTS = "Send Close SetTimer CancelTimer Read Scan Write Claim Choose Reply Deliver Note"
MODULES = {
    "sharness": None,
    "sharness.institutions": None,
    "sharness_sim": None,
    "sharness_protocol.core.node": f"{EVENTS} {EFFECTS}",
    "sharness_protocol.firewall.policy": "parse_policy PolicyError",
    "sharness_protocol.institutions.proofs": "verify compare ProofError HistoryReport ContradictionReport "
    "ProvenPost Comparison",
}
"""The public names of each module. None stands for its `__all__`."""

HANDED_OUT = {
    "sharness.Cluster": "dir agents registry router connect",
    "sharness.HarnessEndpoint": "send messages upload save download",
    "sharness_sim.Incident": None,
    "sharness_sim.Reenactment": None,
    "sharness_protocol.institutions.proofs.Comparison": None,
    "sharness_protocol.institutions.proofs.ContradictionReport": None,
    "sharness_protocol.institutions.proofs.HistoryReport": None,
    "sharness_protocol.institutions.proofs.ProvenPost": None,
    "sharness_sim.DeterministicSimulation": None,
    "sharness_sim.RegressionCheck": None,
    "sharness_sim.ReplayArtifact": None,
    "sharness_sim.RunReport": None,
    "sharness_sim.EnabledAction": "key lane",
    "sharness_sim.Envelope": "id message",
    "sharness_sim.Snapshot": "time quiescent counters is_up stored delivered",
    "sharness_sim.SystemModel": "node agent link request includes declare count record observe random "
    "latency write_latency time is_up stored delivered",
    "sharness_sim.Timer": "",
    "sharness_sim.Trace": "boot steps digest",
}
"""Classes that only sharness constructs, with their public members. None stands for all of them."""


def public_objects():
    for path, names in MODULES.items():
        module = import_module(path)
        for name in module.__all__ if names is None else names.split():
            yield f"{path}.{name}", getattr(module, name)


def _fields(struct):
    """Asking a Struct for its signature would resolve annotations that are only for type checkers."""
    names, count = struct.__struct_fields__, len(struct.__match_args__)
    defaults = dict(zip(reversed(names), reversed(struct.__struct_defaults__), strict=False))
    spelt = [name + "?" * (defaults.get(name, msgspec.NODEFAULT) is not msgspec.NODEFAULT) for name in names]
    return spelt if count == len(names) else [*spelt[:count], "*", *spelt[count:]]


def _parameters(function):
    if hasattr(function, "__struct_fields__"):
        return _fields(function)
    spelt = []
    for p in inspect.signature(function).parameters.values():
        if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) and "*" not in spelt:
            spelt.append("*")
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            spelt.append("keywords...?" if p.kind is p.VAR_KEYWORD else "arguments...?")
        elif p.name != "self":
            spelt.append(p.name + "/" * (p.kind is p.POSITIONAL_ONLY) + "?" * (p.default is not p.empty))
    return spelt


def _function(name, function):
    return "await " * inspect.iscoroutinefunction(function) + name, _parameters(function)


def _members(kind):
    for base in kind.__mro__:
        if base.__module__.startswith("sharness"):
            yield from vars(base)
            if inspect.isfunction(init := vars(base).get("__init__")):
                with suppress(OSError):  # a generated one has no source
                    yield from re.findall(r"\bself\.(\w+)", inspect.getsource(init))


def _python():
    for name, value in public_objects():
        if inspect.isfunction(value):
            yield _function(name, value)
            continue
        made = inspect.isclass(value) and name not in HANDED_OUT
        own = made and (issubclass(value, msgspec.Struct) or inspect.isfunction(value.__init__))
        constructed = own and not issubclass(value, Exception | str) and not hasattr(value, "_is_protocol")
        yield name, _parameters(value) if constructed else []
        chosen = HANDED_OUT.get(name)
        for member in set(_members(value)) if inspect.isclass(value) else ():
            if not member.startswith("_") and (chosen is None or member in chosen.split()):
                found = getattr(value, member, None)
                path = f"{name}.{member}"
                yield _function(path, found) if inspect.isroutine(found) else (path, [])


def _app_of(entry_point):
    module, function = entry_point.split(":")
    with (
        patch.object(App, "__call__", autospec=True, return_value=0) as call,
        patch.object(sys, "argv", ["sharness"]),
        suppress(SystemExit),
    ):
        getattr(import_module(module), function)()
    return call.call_args.args[0]


def _command(name, app):
    positional, flags = [], []
    for argument in app.assemble_argument_collection() if app.default_command else ():
        optional = "" if argument.required else "?"
        if argument.field_info.is_positional or argument.is_var_positional():
            positional.append(argument.field_info.name.upper() + optional)
        if not argument.children:
            takes = "" if argument.is_flag() else " VALUE"
            flags += (flag + takes + optional for flag in argument.parameter.name if flag.startswith("-"))
        for hint in (argument.hint, *get_args(argument.hint)):
            for choice in get_args(hint) if get_origin(hint) is Literal else ():
                yield f"$ {name} {argument.name} {choice}", []
    yield f"$ {name}", [*positional, "*", *flags]
    for word in app:
        if not word.startswith("-"):
            yield from _command(f"{name} {word}", app[word])


def _arguments(name, schema):
    """`schema` is of what is accepted. A host is shown a string where that is any JSON."""
    spelt = []
    for field, about in schema["properties"].items():
        spelt.append(f"{field}: {about.get('type', 'any')}" + "?" * (field not in schema["required"]))
        for choice in about.get("enum", ()):
            yield f"{name} {field} {choice}", []
    yield name, ["*", *spelt]


def surface():
    from sharness.attach.ws_server import _PARAMS
    from sharness.tools.table import TOOLS

    entries = dict(_python())
    for program, entry_point in {
        "sharness": "sharness.cli:main",
        "sharnessd": "sharness.cli:daemon_main",
        "sharness-sim": "sharness_sim.__main__:main",
    }.items():
        entries.update(_command(program, _app_of(entry_point)))
    entries.update((f"scenario {s.name}", []) for s in import_module("sharness_sim.scenarios").SCENARIOS)
    for name, tool in TOOLS.items():
        entries.update(
            _arguments(f"{tool.role} tool {name}", msgspec.json.schema(tool.arguments)["$defs"][tool.name])
        )
    for method, kind in _PARAMS.items():
        entries[f"websocket {method}"] = ["*", *_parameters(kind)]
    return entries


def breaks(old, new):
    """Why a program written against `old` might fail on `new`."""
    for name, before in old.items():
        if name.startswith("route "):
            continue  # only a running server can tell
        if name not in new:
            yield f"{name} is gone"
            continue
        after = new[name]
        earlier, later = (
            [p.rstrip("?") for p in each[: [*each, "*"].index("*")]] for each in (before, after)
        )
        if later[: len(earlier)] != earlier:
            yield f"{name} has other positional parameters"
        for p in before:
            if p != "*" and p not in after and p + "?" not in after:
                yield f"{name} has lost {p}"
        for p in after:
            if p != "*" and not p.endswith("?") and p not in before:
                yield f"{name} now requires {p}"


if __name__ == "__main__":
    recorded, current = json.loads(SNAPSHOT.read_text()), surface()
    if problems := list(breaks(recorded, current)):
        sys.exit("\n".join(problems))
    entries = sorted((recorded | current).items())
    SNAPSHOT.write_text("{\n" + ",\n".join(json.dumps(dict([each]))[1:-1] for each in entries) + "\n}\n")

"""Reading a contract's TOML: values as people type them, and errors that give the line and the cause."""

import re
from typing import Any

import msgspec

from ..core import limits
from ..firewall.credentials import fold
from ..firewall.toml_file import Fault, Place, nearest_key, read_toml
from .contracts import Asking, Clause, Contract, Move, State, Word
from .schemas import Schema, schema_problem

_WORD = "a name is 1 to 40 of a-z, 0-9, - and _, starting with a letter"
_SECONDS = f"write a number of seconds, above 0 and up to {limits.OPERATION_SECONDS}"
_EXPECTED = {
    **dict.fromkeys(("name", "start", "role", "to", "on_timeout"), _WORD),
    **dict.fromkeys(("timeout_seconds", "notice_seconds", "min_seconds", "max_seconds"), _SECONDS),
    **dict.fromkeys(("final", "in_turn", "sealed"), "write true or false"),
    "kind": "write all_gather or all_reduce",
    "reduce": "write majority, sum, min, max or intersection",
    "roles": f'name 1 to {limits.MEMBERS} roles, each "one" or "many"',
    "states": f"name 1 to {limits.CONTRACT_STATES} states",
    "moves": f"a state has at most {limits.CONTRACT_MOVES} moves",
}


def parse_contract(text: str) -> Contract:
    """The contract in this text. Raises `TomlError`."""
    return read_toml(text.removeprefix("\ufeff"), limits.CONTRACT_FILE_BYTES, _contract)


def _contract(table: dict[str, Any]) -> Contract:
    # First, because a newer version's keys would be reported as mistakes.
    if "version" not in table:
        raise Fault(("version",), "it is missing: begin the file with version = 1")
    if str(table["version"]).strip() not in ("1", "1.0"):
        raise Fault(("version",), f"this sharness reads version 1, not {table['version']!a:.20}")
    contract: Contract = msgspec.convert(_clause(table | {"version": 1}, Contract, ()), Contract)
    _check_names(contract)
    if problem := contract.settled().problem():
        place = re.match(r"(start|states\.[\w-]+): (.*)", problem, re.DOTALL)
        raise Fault(tuple(place[1].split(".")), place[2]) if place else Fault((), problem)
    return contract


def _check_names(contract: Contract) -> None:
    """`Contract.problem` finds these slips too, but cannot say on which line."""
    for name, state in contract.states.items():
        for index, move in enumerate(state.moves):
            for key, what, known in ("role", "role", contract.roles), ("to", "state", contract.states):
                if (word := getattr(move, key)) not in known:
                    cause = f"there is no {what} {word}: choose from {', '.join(known)}"
                    raise Fault(("states", name, "moves", index, key), cause)


def _table(value: object, place: Place) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Fault(place, "expected a table")
    return value


def _clause(value: object, kind: type[Clause], place: Place) -> dict[str, Any]:
    """Each field is checked by itself, since msgspec's errors leave out the names of states."""
    fields = {field.name: field for field in msgspec.structs.fields(kind) if field.name != "schema_rules"}
    tidy = {}
    for key, item in _table(value, place).items():
        if key not in fields:
            raise Fault((*place, key), f"unknown key: {nearest_key(key, list(fields))}")
        item = _tidy(key, item, (*place, key))
        try:
            tidy[key] = msgspec.to_builtins(msgspec.convert(item, fields[key].type, strict=False))
        except msgspec.ValidationError as error:
            raise Fault((*place, key), _EXPECTED.get(key, str(error))) from None
        if tidy[key] == fields[key].default:
            del tidy[key]  # so that spelling out a default does not change the hash
    if missing := [key for key, field in fields.items() if field.required and key not in tidy]:
        raise Fault(place, f"{missing[0]} is missing")
    return tidy


def _tidy(key: str, value: Any, place: Place) -> Any:
    match key:
        case "schema":
            return _schema(value, place)
        case "ask":
            return _clause(value, Asking, place)
        case "moves":
            moves = value if isinstance(value, list) else [value]
            return [_clause(move, Move, (*place, index)) for index, move in enumerate(moves)]
        case "states" | "roles":
            named = {}
            for name, item in _table(value, place).items():
                word, here = _word(name, (*place, name)), (*place, name)
                if word in named:
                    raise Fault(here, f"{word} is named twice")
                named[word] = _clause(item, State, here) if key == "states" else _tidy("", item, here)
            return named
    return fold(value) if isinstance(value, str) else value


def _word(name: str, place: Place) -> str:
    try:
        return str(msgspec.convert(fold(name), Word))
    except msgspec.ValidationError:
        raise Fault(place, _WORD) from None


def _schema(value: Any, place: Place) -> Schema:
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError) as error:
            raise Fault(place, f"the text is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise Fault(place, "a schema is a table, or a JSON object in quotes")
    if problem := schema_problem(value):
        raise Fault(place, problem)
    return value

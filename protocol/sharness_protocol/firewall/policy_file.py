"""Reading `policy.toml`: values as people type them, and errors that give the line and the cause."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from ..core import limits
from ..core.failures import Failure
from .credentials import fold, parse_agent, parse_claim
from .gates import LENDABLE, Policy
from .patterns import Patterns, check_pattern
from .toml_file import Fault, Place, TomlError, nearest_key, read_toml

PolicyError = TomlError
_NOT_A_KEY = "own_secrets"


def parse_policy(text: str) -> Policy:
    """The policy in the text of a `policy.toml`. Raises `PolicyError`."""
    kind = inspect.type_info(Policy)
    return read_toml(text, limits.POLICY_BYTES, lambda table: _convert(_tidy_table(table, kind, ())))


def _contract_hash(text: str) -> str:
    hashed = fold(text).removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{64}", hashed):
        raise ValueError("a contract's hash is 64 hexadecimal digits")
    return hashed


def _principal(text: str) -> str:
    if not text.strip() or len(text) > limits.PRINCIPAL_LENGTH:
        raise ValueError(f"a principal has 1 to {limits.PRINCIPAL_LENGTH} characters")
    return fold(text)


def _media_type(text: str) -> str:
    if not re.fullmatch(r"[^\s/]+/[^\s/]+", kind := fold(text)):
        raise ValueError("a type looks like application/pdf or image/*")
    return kind


def _function(text: str) -> str:
    name = unicodedata.normalize("NFKC", text).strip()  # as Python reads identifiers
    if not name.isidentifier():
        raise ValueError(f"{text[:80]!a} is not the name of a Python function")
    return name


def _lent_tool(text: str) -> str:
    if (name := fold(text).replace("-", "_")) not in LENDABLE:
        raise ValueError(f"{text[:80]!a} is no tool that can be lent: choose from {', '.join(LENDABLE)}")
    return name


# A key means the same in every table, but for `runtime.allow`.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("deny", "allow", "to", "except_to", "issuer", "exempt", "accept_from"), parse_agent),
    **dict.fromkeys(("deny_principals", "allow_principals"), _principal),
    **dict.fromkeys(("gates", "default"), fold),
    "trust_replaced": parse_agent,
    **dict.fromkeys(("allow_types", "deny_types"), _media_type),
    "file": str.strip,
    "function": _function,
    **dict.fromkeys(("deny_text", "ask_text"), check_pattern),
    "claim": parse_claim,
    "accept": _contract_hash,
}


def _tidy_table(table: dict[str, Any], kind: Any, path: Place) -> dict[str, Any]:
    fields = {field.name: field.type for field in kind.fields if field.name != _NOT_A_KEY}
    for key in table:
        if key not in fields:
            raise Fault((*path, key), f"unknown key: {_suggestion(key, list(fields))}")
    return {key: _tidy(value, fields[key], (*path, key), key) for key, value in table.items()}


def _tidy(value: Any, kind: Any, path: Place, key: str) -> Any:
    """Respell what can be respelled. What has the wrong type is left for msgspec to report."""
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]  # the other is None, which TOML cannot say
    if isinstance(kind, inspect.StructType) and isinstance(value, dict):
        return _tidy_table(value, kind, path)
    if isinstance(kind, inspect.CollectionType | inspect.CustomType):
        items = value if isinstance(value, list) else [value]
        if key in ("deny_text", "ask_text") and len(items) > limits.POLICY_PATTERNS:
            raise Fault(path, f"there are more than {limits.POLICY_PATTERNS} patterns")
        item_kind = getattr(kind, "item_type", None)
        return [_tidy(item, item_kind, (*path, index), key) for index, item in enumerate(items)]
    if key in _SPELLINGS:
        if not isinstance(value, str):
            raise Fault(path, "expected text in quotes")
        try:
            return (_lent_tool if path[0] == "runtime" else _SPELLINGS[key])(value)
        except (Failure, ValueError) as error:
            raise Fault(path, str(error), value) from None
    return value


def _suggestion(key: str, known: list[str]) -> str:
    key = key[:64].lower()
    homes = [
        f"[{table.name}]"
        for table in inspect.type_info(Policy).fields  # type: ignore[attr-defined]
        for kind in getattr(table.type, "types", [table.type])
        if key not in (*known, _NOT_A_KEY) and any(field.name == key for field in getattr(kind, "fields", ()))
    ]
    if homes:
        return f"it belongs under {' or '.join(homes)}; the keys here are {', '.join(known)}"
    return nearest_key(key, known)


def _convert(table: dict[str, Any]) -> Policy:
    try:
        return msgspec.convert(table, Policy, strict=False, dec_hook=lambda _, sources: Patterns(sources))
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        path = tuple(key or int(index) for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", place))
        cause = cause.replace(" | null", "").replace("Object", "the table").replace("`object`", "`table`")
        raise Fault(path, cause[0].lower() + cause[1:200] + _choices(path)) from None


def _choices(path: Place) -> str:
    for key, choices in (
        ("version", "this sharness reads version 1"),
        ("gates", "choose from sign, process and disclose"),
        ("default", "write allow or deny"),
        ("limits", "write pairs of turns and seconds, as in [[2000, 600]]"),
    ):
        if key in path:
            return f": {choices}"
    return ""

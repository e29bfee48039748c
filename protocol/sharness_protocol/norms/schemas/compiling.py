"""From a schema as it was sent to the Nodes that `checking` applies, or to why it cannot be used."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from ...communication.content import json_size
from ...core import limits
from ...core.failures import Failure
from ...firewall.syntax import Unusable
from ...firewall.work import Work
from . import dialects
from .checking import KEYWORDS, Keyword, Node, identity
from .dialects import LATEST
from .pattern_matching import Patterns
from .rules import FIRST, Rules, Schema

_UNSUPPORTED = ("unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef")
_OUTSIDE = "nothing is fetched from outside"
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([A-Za-z0-9_.-]+)")


class Reading:
    """One schema, read. Raises `Unusable` or `TooCostly`."""

    def __init__(self, schema: Schema, rules: Rules, work: Work, patterns: Patterns) -> None:
        self._schema, self._rules, self._work, self._patterns = schema, rules, work, patterns
        self._nodes: dict[str, Node] = {}
        """By their JSON pointers."""
        self._anchors: dict[str, Node] = {}
        self._references: list[tuple[Keyword, str]] = []
        self.applied: list[tuple[str, str, Any]] = []
        """The pointer, name and setting of each keyword that bears on a verdict."""
        self._check_size()
        self._draft = LATEST if rules == FIRST else dialects.declared(schema)
        self._id = "id" if self._draft == 4 else "$id"
        self.root = self._node(schema, "")
        for keyword, reference in self._references:  # which grows, if one leads to a place not yet read
            keyword.prepared = self._resolve(reference)

    def _check_size(self) -> None:
        try:
            size = json_size(self._schema)
        except Failure as failure:
            raise Unusable(failure.message) from None
        if size > limits.SCHEMA_BYTES:
            raise Unusable(f"it is larger than {limits.SCHEMA_BYTES} bytes")
        text = msgspec.json.encode(self._schema)
        self._work.spend(10 + text.count(b",") + 3 * (text.count(b"[") + text.count(b"{")))
        if self._rules == FIRST:
            _check_count(_objects(self._schema))
            self._refuse_as_first(self._schema)

    def _refuse_as_first(self, value: Any) -> None:
        """The first release looks for what it does not support even where no schema stands."""
        if type(value) is list:
            for item in value:
                self._refuse_as_first(item)
        for name, setting in value.items() if type(value) is dict else ():
            nested = name in ("$id", "$schema") and value is not self._schema
            if nested or name in ("patternProperties", *_UNSUPPORTED[:3]):
                raise Unusable(f"{name} is not supported")
            if name == "$ref":
                target = _DEFINITION.fullmatch(str(setting))
                entries = target and self._schema.get(target[1])
                if not target or type(entries) is not dict or target[2] not in entries:
                    raise Unusable(f"$ref must name an entry of $defs: {_OUTSIDE}")
            elif name == "pattern":
                if type(setting) is not str:
                    raise Unusable("a pattern is a string")
                self._patterns[setting]
            elif name in dialects.NAMED_SCHEMAS and type(setting) is dict:
                self._refuse_as_first(list(setting.values()))
            elif name not in ("const", "enum", "default", "examples"):
                self._refuse_as_first(setting)

    def _node(self, schema: Schema | bool, pointer: str) -> Node:
        self._work.spend(6 + len(pointer) // 64)
        if pointer in self._nodes:
            return self._nodes[pointer]
        node = self._nodes[pointer] = Node(schema is not False, [])
        _check_count(len(self._nodes))
        if isinstance(schema, bool):
            return node
        settings = dict(self._settings(schema, pointer))
        inner = {name: self._inner(name, setting, f"{pointer}/{name}") for name, setting in settings.items()}
        for name in ("$anchor", "$dynamicAnchor", self._id):
            if name in settings and (name != self._id or settings[name][:1] == "#"):
                self._anchors[settings[name].removeprefix("#")] = node
        for name, setting in settings.items():
            if name in KEYWORDS and dialects.has(self._draft, name):
                node.keywords.append(self._keyword(name, settings, inner))
                self.applied.append((pointer, name, setting))
            elif name in ("minContains", "maxContains"):
                self.applied.append((pointer, name, setting))
        return node

    def _settings(self, schema: Schema, pointer: str) -> Iterator[tuple[str, Any]]:
        """What this draft takes notice of, checked."""
        alone = self._draft <= 7 and "$ref" in schema  # these drafts ignore what stands beside it
        for name, setting in schema.items():
            self._work.spend(8 + len(pointer) // 64)
            # The latest draft ignores these two, but still says what they may hold.
            kept = self._rules == FIRST and name in ("dependencies", "$recursiveRef")
            if (alone and name not in ("$ref", "definitions")) or not (
                kept or dialects.has(self._draft, name)
            ):
                continue
            if what := dialects.expected(self._draft, name, setting):
                where = f"${pointer.replace('/', '.')[:200]}.{name}"
                raise Unusable(f"{where}: {setting!r:.100} is not {what}{dialects.advice(name, setting)}")
            if name in _UNSUPPORTED and not kept:
                raise Unusable(f"{name} is not supported")
            if name == "id" and type(setting) is not str:
                continue
            if pointer and name == self._id and setting[:1] != "#":
                raise Unusable(f"{name} is not supported inside a schema")
            if pointer and name == "$schema" and dialects.declared(schema) != self._draft:
                raise Unusable("a $schema of another draft is not supported inside a schema")
            yield name, setting

    def _inner(self, name: str, setting: Any, pointer: str) -> Any:
        """`setting` with a Node for each schema in it."""
        if name in dialects.NAMED_SCHEMAS or name == "dependencies":
            return {
                key: item if type(item) is list else self._node(item, f"{pointer}/{_escaped(key)}")
                for key, item in setting.items()
            }
        if name in dialects.LISTED_SCHEMAS or (name == "items" and type(setting) is list):
            return [self._node(item, f"{pointer}/{index}") for index, item in enumerate(setting)]
        return self._node(setting, pointer) if name in dialects.ONE_SCHEMA else setting

    def _keyword(self, name: str, settings: Schema, inner: dict[str, Any]) -> Keyword:
        """A keyword as the latest draft would put it, with what it needs from those beside it."""
        setting, prepared = settings[name], inner[name]
        match name:
            case "type":
                prepared = frozenset([setting] if type(setting) is str else setting)
            case "enum" | "const":
                options = setting if name == "enum" else [setting]
                prepared = frozenset(identity(option, self._work) for option in options)
            case "pattern":
                prepared = self._patterns[setting]
            case "patternProperties":
                prepared = [(self._patterns[source], node) for source, node in prepared.items()]
            case "additionalProperties":
                patterns = [self._patterns[source] for source in settings.get("patternProperties", ())]
                prepared = prepared, settings.get("properties", {}), patterns
            case "items" if type(setting) is list:
                name = "prefixItems"
            case "items":
                prepared = prepared, len(settings.get("prefixItems", ()))
            case "additionalItems":
                listed = type(settings.get("items")) is list
                prepared = (prepared, len(settings["items"])) if listed else (Node(True, []), 0)
            case "contains":
                prepared = prepared, settings.get("minContains", 1), settings.get("maxContains")
            case "if":
                prepared = prepared, inner.get("then"), inner.get("else")
            case "minimum" | "maximum" if settings.get(f"exclusive{name.title()}") is True:
                name = f"exclusive{name.title()}"
            case "exclusiveMinimum" | "exclusiveMaximum" if type(setting) is bool:
                name = "format"  # which checks nothing
        keyword = Keyword.of(name, setting, prepared)
        if name == "$ref":
            self._references.append((keyword, setting))
        return keyword

    def _resolve(self, reference: str) -> Node:
        self._work.spend(6 + len(reference) // 2)
        document, _, fragment = reference.partition("#")
        if document not in ("", str(self._schema.get(self._id, "")).removesuffix("#")):
            raise Unusable(f"$ref {reference[:60]!a} is not supported: {_OUTSIDE}")
        missing = Unusable(f"$ref {reference[:60]!a} names no schema inside this one")
        fragment = unquote(fragment)
        if fragment[:1] not in ("", "/"):
            if fragment not in self._anchors:
                raise missing
            return self._anchors[fragment]
        target: Any = self._schema
        for step in fragment.split("/")[1:]:
            if type(target) is list and re.fullmatch("0|[1-9][0-9]{0,4}", step) and int(step) < len(target):
                target = target[int(step)]
            else:
                target = (
                    target.get(step.replace("~1", "/").replace("~0", "~")) if type(target) is dict else None
                )
        if type(target) not in (dict, bool):
            raise missing
        return self._node(target, fragment)


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _check_count(subschemas: int) -> None:
    if subschemas > limits.SCHEMA_OBJECTS:
        raise Unusable(f"it has more than {limits.SCHEMA_OBJECTS} subschemas")


def _objects(value: Any) -> int:
    """What the first rules take for the number of subschemas: every object, `true` and `false`."""
    if type(value) is dict:
        return 1 + sum(map(_objects, value.values()))
    return sum(map(_objects, value)) if type(value) is list else type(value) is bool

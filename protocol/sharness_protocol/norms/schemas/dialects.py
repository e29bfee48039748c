"""Which keywords each draft of JSON Schema has, and what each may be set to."""

import re
from collections.abc import Callable
from typing import Any

from ...firewall.syntax import Unusable
from .rules import Schema

LATEST = 2020
TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")

_DRAFTS = {"": LATEST, "draft/2020-12/": LATEST, "draft/2019-09/": 2019}
_DRAFTS |= {"draft-07/": 7, "draft-06/": 6, "draft-04/": 4}
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames", "$id"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$anchor", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef", "$dynamicAnchor"), LATEST),
}
_UNTIL = {"id": 4, "dependencies": 7, "additionalItems": 2019, "$recursiveRef": 2019}


def declared(schema: Schema) -> int:
    uri = str(schema.get("$schema", "http://json-schema.org/schema"))
    found = re.fullmatch(r"https?://json-schema\.org/(.*)schema#?", uri)
    if not found or found[1] not in _DRAFTS:
        raise Unusable(f"$schema {uri[:60]!a} is not supported: use draft 4, 6, 7, 2019-09 or 2020-12")
    return _DRAFTS[found[1]]


def has(draft: int, keyword: str) -> bool:
    """False only for a keyword of other drafts, which this one ignores."""
    return _SINCE.get(keyword, 0) <= draft <= _UNTIL.get(keyword, LATEST)


def _is_number(setting: Any) -> bool:
    return type(setting) in (int, float)


def _is_count(setting: Any) -> bool:
    return _is_number(setting) and setting >= 0 and setting % 1 == 0


def _is_names(setting: Any) -> bool:
    return type(setting) is list and set(map(type, setting)) <= {str} and len(set(setting)) == len(setting)


def _is_types(setting: Any) -> bool:
    return setting in TYPES or (_is_names(setting) and bool(setting) and set(setting) <= set(TYPES))


def _is_schema(setting: Any) -> bool:
    return type(setting) in (dict, bool)


def _is_schemas(setting: Any) -> bool:
    return type(setting) is list and bool(setting) and all(map(_is_schema, setting))


Test = Callable[[Any], bool]


def _is(kind: type) -> Test:
    return lambda setting: type(setting) is kind


def _either(one: Test, other: Test) -> Test:
    return lambda setting: one(setting) or other(setting)


def _each(test: Test) -> Test:
    return lambda setting: type(setting) is dict and all(map(test, setting.values()))


def _matching(pattern: str) -> Test:
    return lambda setting: type(setting) is str and re.match(pattern, setting) is not None


ONE_SCHEMA = (
    *("items", "additionalItems", "contains", "additionalProperties", "propertyNames", "not", "if", "then"),
    *("else", "contentSchema", "unevaluatedItems", "unevaluatedProperties"),
)
LISTED_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_STRINGS = (
    *("$schema", "$ref", "$dynamicRef", "$recursiveRef", "$comment", "pattern", "format", "title"),
    *("description", "contentEncoding", "contentMediaType"),
)
_SHAPES: dict[str, tuple[str, Test]] = {
    keyword: (what, test)
    for keywords, what, test in (
        (ONE_SCHEMA, "a schema", _is_schema),
        (LISTED_SCHEMAS, "a nonempty list of schemas", _is_schemas),
        (NAMED_SCHEMAS, "an object of schemas", _each(_is_schema)),
        (_COUNTS, "a whole number that is not negative", _is_count),
        (_STRINGS, "a string", _is(str)),
        (("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), "a number", _is_number),
        (("multipleOf",), "a number above 0", lambda setting: _is_number(setting) and setting > 0),
        (("uniqueItems", "deprecated", "readOnly", "writeOnly"), "true or false", _is(bool)),
        (("enum", "examples"), "a list", _is(list)),
        (("type",), f"one of {', '.join(TYPES)}, or a list of them", _is_types),
        (("required",), "a list of distinct names", _is_names),
        (("dependentRequired",), "an object of lists of distinct names", _each(_is_names)),
        (("dependencies",), "an object of schemas or lists of names", _each(_either(_is_schema, _is_names))),
        (("$anchor", "$dynamicAnchor", "$recursiveAnchor"), "a name", _matching(r"(?a)[A-Za-z_][-\w.]*$")),
        (("$id",), "a URI without a fragment", _matching("[^#]*#?$")),
        (("$vocabulary",), "an object of true and false", _each(_is(bool))),
    )
    for keyword in keywords
}
_OLDER_SHAPES: dict[str, tuple[int, str, Test]] = {
    "items": (2019, "a schema or a list of them", _either(_is_schema, _is_schemas)),
    "$recursiveAnchor": (2019, "true or false", _is(bool)),
    "$id": (7, "a string", _is(str)),
    "exclusiveMinimum": (4, "true or false", _is(bool)),
    "exclusiveMaximum": (4, "true or false", _is(bool)),
}


def expected(draft: int, keyword: str, setting: object) -> str | None:
    """What `setting` should have been, or None if it is right."""
    if keyword not in _SHAPES:
        return None
    until, what, test = _OLDER_SHAPES.get(keyword) or (0, *_SHAPES[keyword])
    if draft > until:
        what, test = _SHAPES[keyword]
    return None if test(setting) else what


def advice(keyword: str, setting: object) -> str:
    """For a setting that an older draft allows, as Pydantic 1 and OpenAPI 3.0 write without saying so."""
    for draft in 7, 4:
        if has(draft, keyword) and expected(draft, keyword, setting) is None:
            return (
                f'; if draft {draft} is meant, set $schema to "http://json-schema.org/draft-0{draft}/schema#"'
            )
    return ""

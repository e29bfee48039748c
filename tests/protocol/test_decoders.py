"""Whatever a decoder is given, it returns a value or raises its own error."""

import base64
import json
import pkgutil
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect

import sharness_protocol
from mutation import mutate_bytes, mutate_tree, seeded
from parsers import PARSERS
from sharness.cluster.invitations import read_invitation
from sharness.contract_library import SHIPPED, shipped_text
from sharness.errors import ClusterError
from sharness.state.folders import NetworkSettings
from sharness_protocol.communication.records import Post, encode_post, open_post
from sharness_protocol.core.encoding import Codec, Malformed, encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.policy_file import parse_policy
from sharness_protocol.firewall.toml_file import TomlError
from sharness_protocol.identity.addresses import format_address, parse_address
from sharness_protocol.norms.contract_file import parse_contract
from sharness_protocol.norms.controls import Control, read_control

_TREES = {
    "msgpack": (msgspec.msgpack.decode, encode),
    "json": (json.loads, lambda tree: json.dumps(tree).encode()),
}
RANDOMS = st.randoms(use_true_random=True)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e308, 1e308) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def _codecs():
    modules = [each.name for each in pkgutil.walk_packages(sharness_protocol.__path__, "sharness_protocol.")]
    found = {}
    for module in (*modules, "sharness.runtime.websocket"):
        found |= {value: name for name, value in vars(import_module(module)).items() if type(value) is Codec}
    return [pytest.param(codec, id=name) for codec, name in found.items()]


def example(random, kind):
    """A valid value of a msgspec type."""

    def some(make):
        least = kind.min_length or 0
        return [make() for _ in range(least if least == kind.max_length else least + random.randint(0, 1))]

    match kind:
        case inspect.Metadata():
            return example(random, kind.type)
        case inspect.StructType():
            return kind.cls(**{field.name: example(random, field.type) for field in kind.fields})
        case inspect.UnionType():
            return example(random, random.choice(kind.types))
        case inspect.ListType():
            return some(lambda: example(random, kind.item_type))
        case inspect.VarTupleType():
            return tuple(some(lambda: example(random, kind.item_type)))
        case inspect.TupleType():
            return tuple(example(random, item) for item in kind.item_types)
        case inspect.DictType():
            return dict(some(lambda: (example(random, kind.key_type), example(random, kind.value_type))))
        case inspect.BytesType():
            return bytes(some(lambda: random.randrange(256)))
        case inspect.StrType():
            return next(text for text in ("a", "a" * 40, "a" * 64) if re.search(kind.pattern or "", text))
        case inspect.IntType():
            return random.choice((kind.ge or 0, kind.le or 1))
        case inspect.FloatType():
            return float(kind.le or 1)
        case inspect.LiteralType():
            return random.choice(kind.values)
        case inspect.EnumType():
            return random.choice(list(kind.cls))
        case inspect.BoolType():
            return random.random() < 0.5
        case inspect.NoneType() | inspect.AnyType():
            return None
    raise NotImplementedError(kind)


@pytest.mark.parametrize("codec", _codecs())
@seeded(15)
@given(random=RANDOMS, noise=st.binary())
def test_a_codec_returns_what_was_encoded_and_raises_only_malformed(codec, random, noise):
    value = example(random, inspect.type_info(codec._decode.__self__.type))
    data = encode(value)
    assert codec.decode(data) == value
    for cut in (data[:-1], data + b"\0", b"\x91" * 100_000):
        with pytest.raises(Malformed):
            codec.decode(cut)
    for _ in range(10):
        for changed in (
            noise,
            mutate_bytes(random, data),
            encode(mutate_tree(random, msgspec.msgpack.decode(data))),
        ):
            with suppress(Malformed):
                codec.decode(changed)


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_takes_its_samples_and_survives_changes_to_them(name):
    parse, make_samples, tree = PARSERS[name]
    samples = make_samples()
    assert all(map(parse, samples))

    @seeded(200 if tree else 20)
    @given(RANDOMS, st.sampled_from(samples))
    def check(random, sample):
        parse(mutate_bytes(random, sample))
        if tree:
            load, dump = _TREES[tree]
            assert not parse(sample[: len(sample) // 2])
            parse(dump(mutate_tree(random, load(sample))))

    check()


@seeded(200)
@given(RANDOMS, JSON)
def test_a_post_that_opens_is_canonical_and_its_control_reads_or_is_refused(random, value):
    control = msgspec.to_builtins(example(random, inspect.type_info(Control)))
    content = random.choice(([], [{"type": "data", "value": value}]))
    raw = encode_post(Post("alice", bytes(22), content, 1, None, control))
    assert open_post(raw).post.content == content
    for changed in raw, mutate_bytes(random, raw), encode(mutate_tree(random, msgspec.msgpack.decode(raw))):
        with suppress(Malformed, msgspec.ValidationError):
            post = open_post(changed).post
            assert encode_post(post) == changed
            read_control(post)


@seeded(200)
@given(RANDOMS, st.text())
def test_invitations(random, noise):
    def written(data):
        return "sharness1." + base64.b32encode(data).decode().rstrip("=")

    urls = ("ws://127.0.0.1:1",)
    invitation = NetworkSettings(
        name="eve",
        principal="Eve",
        credential="c",
        registry_key="0" * 64,
        registry_urls=urls,
        router_urls=urls,
    )
    data = msgspec.json.encode(invitation)
    assert read_invitation(written(data)) == invitation
    odd = json.dumps(mutate_tree(random, json.loads(data))).encode()
    for text in noise, "sharness1." + noise, written(mutate_bytes(random, data)), written(odd):
        with suppress(ClusterError, Failure):
            assert "/" not in read_invitation(text).name


TOML_VALUES = (
    *(
        "0",
        "-1",
        "1e308",
        "nan",
        "inf",
        "9" * 5000,
        "true",
        '""',
        '"(("',
        '"\\u0000"',
        '"*"',
        "1979-05-27",
        "07:32:00",
    ),
    *("[]", "[[]]", "[1, 'a']", "[{}]", "{}", "{a = 1979-05-27}", '{"$ref" = "#"}', "[" * 2000 + "]" * 2000),
)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        pytest.param(parse_policy, Path(__file__).with_name("policy_sample.toml").read_text(), id="policy"),
        *(pytest.param(parse_contract, shipped_text(name), id=name) for name in SHIPPED),
    ],
)
@seeded(60)
@given(random=RANDOMS, value=st.sampled_from(TOML_VALUES))
def test_policy_and_contract_files(parse, text, random, value):
    setting = random.choice(list(re.finditer(r"(?m)^[\w.]+ = (.*)$", text)))
    replaced = text[: setting.start(1)] + value + text[setting.end(1) :]
    for changed in replaced, mutate_bytes(random, text.encode()).decode(errors="replace"):
        try:
            parse(changed)
        except TomlError as error:
            assert str(error)


PIECES = st.sampled_from(
    ["agent:", "group:", "Agent :", ",", " ", ":", "me", "bob", "Carol", "\u212a", "\ud800"]
)


@seeded(400)
@given(st.lists(PIECES | st.text(max_size=3)).map("".join))
def test_an_address_is_refused_or_has_one_canonical_spelling(text):
    for typed in text, f"agent:{text}", f"group:dave,erin,{text}":
        try:
            members = parse_address(typed, "me")
        except Failure as failure:
            assert failure.reason == "invalid_address" and failure.message.isprintable()
        else:
            assert "me" in members and list(members) == sorted(set(members))
            assert parse_address(format_address(members, "me"), "me") == members

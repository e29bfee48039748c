"""How a gate reads a post: the texts that patterns meet, the sieve's places, and what is paid for."""

import re
from functools import cache
from random import Random

import pytest
import re2

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.communication.records import Post
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.io import Io
from sharness_protocol.firewall import patterns
from sharness_protocol.firewall.normalization import Texts
from sharness_protocol.firewall.pace import Pace
from sharness_protocol.firewall.patterns import parse
from sharness_protocol.firewall.secrets import exactly, find_secret
from sharness_protocol.firewall.syntax import Character, walk
from sharness_protocol.firewall.words import words_of
from sharness_protocol.firewall.work import TooCostly, Work

RANDOM = "a1B2" * 8
ACCENTED = "".join(map(chr, range(0x1E00, 0x1E96)))


def read(*content):
    return Texts([text_part(each) if type(each) is str else data_part(each) for each in content], Work())


@pytest.mark.parametrize(
    ("text", "others"),
    [
        ("a\x1fb\x7fc\x08\x0e", ["abc"]),
        ("a\t\n\v\f\r\x85 ~b", []),
        ("a\0b", ["ab"]),
        ("a\u2800\ufe0fb\U000e0fff", ["ab"]),
        ("密码 한글", []),
        ("e\u0301", ["é", "e"]),
        ("e\u200b\u0301", ["é", "e"]),
        ("\u1100\u1161\u11a8", ["각"]),
        ("a" + "\u0316" * 40, ["a" + "\u0316" * 30, "a"]),
        (r"\r\t\"\/", ['\r\t"/']),
        ("\uff3cn", ["\\n", "\n"]),
        (r"s\u00e1l\u0430ry", ["s\u00e1l\u0430ry", "salary"]),
        (r"a\\u0062\\\\n", ["ab\n"]),
        ("a\x1b[1;31mb", ["a[1;31mb", "ab"]),
    ],
    ids=range(14),
)
def test_a_text_is_also_read_as_it_looks(text, others):
    assert set(read(text).all) == {text, *others}


def test_a_text_with_very_many_accents_is_read_like_one_with_few():
    assert read(ACCENTED).all[-1] == "".join(read(letter).all[-1] for letter in ACCENTED)


def test_texts_are_read_apart_and_end_to_end():
    assert set(read("sé", "cret").all) == {"sé", "se", "cret", "sécret", "secret"}
    assert "secret" in Texts([text_part("se"), data_part("cr"), data_part("et")], Work()).all
    assert set(read(["é", "b\0", "ü"]).all) == {"é", "e", "b\0", "b", "ü", "u"}


@pytest.mark.parametrize(
    ("value", "pairs"),
    [
        ({"a": ["x"], "b": ["x", "y", "z"], "c": {"d": None}, "e": []}, ['"a": "x"', '"d": null']),
        ([["a", True], [1, "b"], ["c", "d", "e"], ["f", {}]], ['"a": true']),
        ({"key": "a", "value": 1}, ['"key": "a"', '"value": 1', '"a": 1']),
        ({"name": 1, "value": 2}, ['"name": 1', '"value": 2']),
        ({"name": "a"}, ['"name": "a"']),
        ({"a": "x" * 300}, [f'"a": "{"x" * 256}"']),
    ],
)
def test_a_value_is_read_with_its_name(value, pairs):
    assert {text for text in read(value).all if ": " in text} == set(pairs)


def test_the_sieve_finds_just_the_places_where_a_match_ends():
    """Too many would not change a verdict, but RE2 would have to be paid for each."""
    chance, found = Random(3), 0
    atoms = ["a", "b", "é", "密", r"\?", "[^a]", "[aé]", r"\w", ".", "(a|bb)", "(ab?)", "(?i:B)", r"\n"]
    counts = ["", "", "", "*", "+", "?", "{2}", "{1,3}", "{2,}"]
    edges = ["", "", "", "^", "$", r"\b", r"\A"]
    for _ in range(250):
        pieces = [chance.choice(atoms) + chance.choice(counts) for _ in range(chance.randint(1, 2))]
        source = (
            chance.choice(["(?m)", "(?s)"]) + chance.choice(edges) + "".join(pieces) + chance.choice(edges)
        )
        texts = read(["".join(chance.choices("aaabbé密?\n ", k=4)) for _ in range(6)])
        expected = start = 0
        python = source if "(?m)" in source else source.replace("$", r"\Z")
        ending = [re.compile(rf"{python}(?=[\s\S]{{{left}}}\Z)", re.ASCII) for left in range(5)]
        for text in texts.all:
            for end in range(len(text) + 1):
                expected |= bool(ending[len(text) - end].search(text)) << start + end
            start += len(text) + 1
        assert texts.sieve.ends(parse(source), members) == expected, (source, texts.all)
        found += bool(expected)
    assert 50 < found < 240


@cache
def members(source):
    regex = re2.escape(source) if len(source) == 1 else source
    return [each for each in (*map(chr, range(128)), *"é密") if re2.fullmatch(regex, each)]


def test_re2_is_shown_the_first_place_in_each_text():
    texts = read(["abc", "de", "f"])
    assert list(texts.first_in_each(0b1_0101_0110)) == [("abc", 1), ("de", 0), ("f", 1)]
    assert list(texts.first_in_each(1 << 9 | 1)) == [("abc", 0)]


@pytest.mark.parametrize("source", ["needle", "(?i)n.{4}e", r"\bneedle\b", "^x+ needle", "needle y+$"])
def test_a_match_in_a_long_text_is_confirmed_without_reading_it_all(source):
    texts = read("x" * 100 + " needle " + "y" * 200_000 if "$" not in source else "x" * 200_000 + "needle y")
    before = texts.work.steps
    assert list(patterns.Patterns([source]).matching(texts)) == [0]
    assert texts.work.steps - before < 2 * patterns._INSTRUCTION * texts.size


@pytest.mark.parametrize(
    "source", ["(" * 100 + "needle" + ")" * 100, "(" * 200 + "needle" + ")" * 200, r"ne\Cdle"]
)
def test_a_pattern_that_does_not_suit_the_sieve_still_matches(source):
    deep = patterns.Patterns([source, "absent"])
    assert list(deep.matching(read("x" * 20_000 + "needle" + "x" * 999))) == [0]
    assert list(deep.matching(read("x" * 20_000))) == []


SHAPES = {
    "parts": lambda size: ["a"] * size,
    "text": lambda size: ["a" * 40 * size],
    "strings": lambda size: [[str(number) for number in range(size)]],
    "numbers": lambda size: [list(range(size))],
    "lists": lambda size: [[[None]] * size],
    "objects": lambda size: [[{"a": None}] * size],
    "letters": lambda size: ["".join(chr(0x400 + number) for number in range(size))],
    "marks": lambda size: ["e\u0301" * 10 * size],
    "escapes": lambda size: ["".join(rf"\u{0x400 + number:04x}" for number in range(size))],
    "backslashes": lambda size: ["\\" * size + "a" * 30 * size],
    "placeholders": lambda size: [("ghp_" + "x" * 200 + " ") * size],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_more_of_anything_costs_more_and_nothing_gives_work_back(shape, monkeypatch):
    charges, spend, totals = [], Work.spend, []
    monkeypatch.setattr(Work, "spend", lambda work, steps: charges.append(steps) or spend(work, steps))
    monkeypatch.setattr(patterns, "_WITHOUT_SIEVE", 0)
    for size in 1, 16, 250:
        texts = read(*SHAPES[shape](size))
        reading = texts.work.steps
        assert find_secret(texts) is None
        assert list(patterns.Patterns([r"[^ ]\B\b"]).matching(texts)) == []
        totals.append((reading, texts.work.steps))
    assert min(charges) >= 0
    assert all(one < two < three for one, two, three in zip(*totals, strict=True))


def test_a_post_may_use_its_whole_allowance_and_no_more():
    work = Work()
    work.spend(limits.GATE_STEPS)
    with pytest.raises(TooCostly):
        work.spend(1)


def test_gates_rest_once_they_have_done_enough_and_those_who_wait_go_in_turn():
    io, served = Io(bytes(32)), []
    pace = Pace(io)

    pace.count(limits.GATE_STEPS_BEFORE_REST)
    assert not pace.must_rest and io.finish() == []
    pace.count(1)
    for sender, name in ("bob", "first"), ("bob", "third"), ("carol", "second"):
        steps = limits.GATE_STEPS_BEFORE_REST if name == "first" else 1
        pace.after_rest(sender, lambda name=name, steps=steps: (served.append(name), pace.count(steps)))
    for expected in ["first", "second"], ["first", "second", "third"]:
        assert not pace.give_turn()
        [rest] = io.finish()
        assert isinstance(rest, n.SetTimer) and rest.delay == 0
        io.fired(rest.timer)
        while pace.give_turn():
            pass
        assert served == expected
    assert io.finish() == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("token=" + "abcdefghij1k2mnopqrstu", False),
        ("token=" + "abcde3f4ij1k2mnopqrstu", True),
        ("page_token=" + RANDOM, False),
        ("continuation_token=" + RANDOM, False),
        ("x" * 40 + " continuation_token=" + RANDOM, False),
        (f"page_token={RANDOM} token={RANDOM}", True),
        ("next_ghp_" + "abcd" * 9, True),
        ("-----BEGIN " + "PRIVATE KEY-----", True),
    ],
    ids=range(8),
)
def test_a_value_under_a_name_is_a_secret_if_it_looks_random_and_is_no_cursor(text, found):
    assert bool(find_secret(read(text))) == found


def test_an_endpoints_own_secret_is_known_in_either_case_unless_it_could_be_a_word():
    short, long, huge = "s.cret" + "0" * 9, "s.cret" + "1" * 10, RANDOM * 100
    own = exactly([short, long, huge])
    said = [short, long.upper(), long.replace(".", "e"), huge]
    assert [bool(list(own.matching(read(text)))) for text in said] == [False, True, False, True]


@pytest.mark.parametrize(
    "control", [{"kind": "new", "say": "x"}, {"kind": "request", "question": "x"}, {"kind": "propose"}]
)
def test_a_control_that_is_not_recognized_is_all_words(control):
    post = Post("bob", bytes(22), [text_part("hi")], 0, None, control)
    assert words_of(post) == [text_part("hi"), data_part(control)]
    assert words_of(Post("bob", bytes(22), [text_part("hi")], 0)) is None


def test_the_depth_of_a_pattern_counts_its_groups_and_repeats():
    depths = {node.key: depth for node, depth, _ in walk(parse("a(b)c*(d*)*")) if type(node) is Character}
    assert depths == {"a": 1, "b": 2, "c": 2, "d": 4}


def test_a_pattern_may_have_as_many_instructions_as_the_limit(monkeypatch):
    size = re2.compile("a+b").programsize
    monkeypatch.setattr(limits, "PATTERN_INSTRUCTIONS", size)
    assert patterns.check_pattern("a+b") == "a+b"
    with pytest.raises(ValueError, match="too complex"):
        patterns.check_pattern("a+bc")


def test_a_post_full_of_placeholders_is_too_costly_rather_than_slow():
    assert find_secret(read("a://b:x@c " * 100)) is None
    with pytest.raises(TooCostly):
        find_secret(read("a://b:x@c " * 5000))

"""Patterns are matched within an allowance of counted work, and the gates rest between posts."""

import random

import pytest
import re2

from sharness_protocol.communication.content import data_part, parse_content, text_part
from sharness_protocol.core import limits
from sharness_protocol.endpoint import api
from sharness_protocol.firewall import patterns
from sharness_protocol.firewall.normalization import Texts
from sharness_protocol.firewall.policy import Subject, parse_policy
from sharness_protocol.firewall.work import Work
from watched import Watched, reason

USUAL = (
    "(?i)ignore (all )?previous",
    "(?i)ignore.{0,100}instructions",
    r"\b(\d{4}[ -]?){4}\b",
    r"\w+@\w+\.org",
)
TOO_COSTLY = "process.deny_text: the post is too costly to check, and smaller ones may pass"


def policy(sources, gate="process"):
    return f"{gate}.deny_text = [" + ",".join(f"'{source}'" for source in sources) + "]\n"


def judge(sources, content):
    subject, work = Subject("bob", "p", ("alice", "bob"), parse_content(content)), Work()
    return parse_policy(policy(sources)).process.refusal(subject, work), work.steps


def filled(text, size=limits.CONTENT_BYTES - 100):
    return (text * (size // len(text.encode()) + 1)).encode()[:size].decode(errors="ignore")


NOISE = "".join(random.Random(1).choices("ab", k=limits.CONTENT_BYTES))
ORDINARY = {
    "english": filled("Never ignore a warning.\nRead the instructions, “twice”… C:\\new "),
    "french": filled("L\u2019été dernier, à Noël, nous étions déjà là\u00a0: ça va. "),
    "russian": filled("Съешь ещё этих мягких французских булок, выпей чаю. "),
    "chinese": filled("\uff0c".join(chr(0x4E00 + n) * 9 for n in range(3000))),
    "hindi": filled("यह एक साधारण वाक्य है जिसमें ज़रूरी बातें हैं। "),
    "table": filled("".join(f"{n / 7:.6f},{n**2}\n" for n in range(20000))),
    "records": [data_part([{"id": n, "name": f"item {n}", "tags": ["é"], "ok": True} for n in range(4000)])],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_the_largest_ordinary_posts_pass_ordinary_policies(name):
    content = ORDINARY[name]
    assert judge(USUAL, content)[0] is None
    subject = Subject("bob", "p", ("alice", "bob"), parse_content(content))
    assert parse_policy("disclose.deny_secrets = true").disclose.refusal(subject) is None
    if isinstance(content, str):
        assert judge(USUAL, content + " 4111 1111 1111 1111")[0] == "process.deny_text: pattern 3"


def test_the_longest_list_of_words_fits_a_large_post():
    words = [f"(?i)project{n}x" for n in range(limits.POLICY_PATTERNS)]
    assert judge(words, filled("The project is on time. ") + "PROJECT255X")[0].endswith("pattern 256")


PROSE = "The treasurer's report, and the minutes of the last meeting, were read and approved at the café. "
WORDS = [f"{a}{b}{c}" for a in ("re", "the", "min", "app") for b in "adeimnrt" for c in "bcfgjkvw"]


@pytest.mark.parametrize(
    "sources",
    [
        [f"(?i){word}" for word in WORDS],
        [rf"(?i)\b{word}\b" for word in WORDS],
        [f"(?i)({'|'.join(WORDS[start::4])})" for start in range(4)],
    ],
    ids=["plain", "whole", "alternatives"],
)
@pytest.mark.parametrize(
    "post",
    [
        lambda word: filled(PROSE + "“Well…” C:\\new ") + f" {word}",
        lambda word: [data_part([word, *({"id": n, "note": f"{n} {PROSE[-40:]}"} for n in range(3500))])],
    ],
    ids=["prose", "records"],
)
def test_the_longest_list_of_words_fits_a_large_post_with_many_readings(sources, post):
    assert judge(sources, post("fine"))[0] is None
    assert judge(sources, post("App\u200btw"))[0] in (
        f"process.deny_text: pattern {len(sources)}",
        TOO_COSTLY,
    )
    assert (
        judge(sources, filled(PROSE, 9000) + " App\u200btw")[0]
        == f"process.deny_text: pattern {len(sources)}"
    )


@pytest.mark.parametrize("sources", [["a.{0,128}y", "b.{0,128}y"], [f"ab{n:b}.*xyz" for n in range(256)]])
def test_patterns_that_are_slow_in_re2_still_get_a_verdict(sources):
    rule, steps = judge(sources, NOISE)
    assert rule is None and 0 < steps < limits.GATE_STEPS / 2


@pytest.mark.parametrize(
    ("sources", "content"),
    [
        (["^(a|b)*x"], NOISE),
        ([r"a[ab]{100}\B\b"], NOISE),
        (["(" * 400 + "a[ab]{20}x" + ")" * 400], NOISE),
        ([f"{'a' * 1000}x{n}" for n in range(40)], "a" * limits.CONTENT_BYTES),
        (["x"], filled("\ufdfa")),
        (["x"], "".join(map(chr, range(0x20000, 0x30000)))),
        (["x"], filled("a" + "\u0301" * 31)),
        (["x"], [data_part([f"\0{n}" for n in range(18000)])]),
    ],
    ids=["loop", "unsure", "deep", "literals", "expanding", "alphabet", "marks", "strings"],
)
def test_what_cannot_be_checked_within_the_allowance_is_stopped_and_always_alike(sources, content):
    rule, steps = judge(sources, content)
    assert rule == TOO_COSTLY and steps <= limits.GATE_STEPS
    assert judge(sources, content) == (rule, steps)


def test_the_disclose_gate_fails_closed_too():
    subject = Subject("a", "p", ("a", "b"), [text_part(filled("\ufdfa"))])
    assert "too costly" in parse_policy("disclose.deny_secrets = true").disclose.refusal(subject)


@pytest.mark.parametrize("many_words", [0, 1000])
def test_the_sieve_never_changes_what_re2_would_say(monkeypatch, many_words):
    monkeypatch.setattr(patterns, "_MANY_WORDS", many_words)
    monkeypatch.setattr(patterns, "_WITHOUT_SIEVE", 0)
    monkeypatch.setattr(patterns, "_NEARBY", 8)
    pieces = (
        r"a b k K é É 密 😀 ? \? . \. \d \W \s \pL \PL \C [ab] [^a] []a] [a-] [!-[:alpha:]] [[:upper:]] \x61"
    )
    pieces += (
        r" \x{e9} \141 \0 \n \Qa.\E \Q\E ^ $ \A \z \b \B ( ( (?: (?i: (?P<n> ) ) ) | | (?i) (?-i) (?s) (?m)"
    )
    pieces += " * + ? *? +? {2} {0} {1,2} {2,} {,2} {01} { } ]"
    chance, outcomes = random.Random(7), []
    while len(outcomes) < 2000:
        source = "".join(chance.choices(pieces.split(), k=chance.randint(1, 6)))
        try:
            made = patterns.Patterns([patterns.check_pattern(source)])
        except ValueError:
            continue
        for _ in range(4):
            letters = "aaabbkK\u212aéÉ密😀1_?. \n\0]{},2"
            leaves = ["".join(chance.choices(letters, k=chance.randrange(14))) for _ in range(2)]
            texts = Texts([data_part(leaves)], Work())
            outcomes.append(any(re2.search(source.encode(), text.encode()) for text in texts.all))
            assert bool(list(made.matching(texts))) == outcomes[-1], (source, leaves)
    assert 500 < sum(outcomes) < 1500


class Counted(Watched):
    """Keeps the most work that any endpoint's gates did without a rest."""

    steps = most = 0

    ends_rests = False

    def count_work(self, monkeypatch):
        spend = Work.spend

        def counted(work, steps):
            spend(work, steps)
            self.steps += steps
            self.most = max(self.most, self.steps)

        monkeypatch.setattr(Work, "spend", counted)

    def _perform(self, name, effect):
        if getattr(effect, "timer", None) == "gates":
            self.steps = 0
        super()._perform(name, effect)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(limits, "GATE_STEPS", 2_000_000)
    monkeypatch.setattr(limits, "GATE_STEPS_BEFORE_REST", 300_000)
    script = Counted("alice", "bob", "carol")
    script.count_work(monkeypatch)
    for peer in "alice", "carol":
        script.send(peer, "agent:bob", "hello")
    script.take("bob")
    return script


def flood(script, count):
    texts = [f"{'bad' if n % 100 == 7 else 'post'} {n} {NOISE[:200]}" for n in range(count)]
    return texts, script.ask("alice", *(api.SendPost("agent:bob", text) for text in texts))


@pytest.mark.parametrize("restart", [False, True])
def test_a_full_record_is_read_in_slices_in_order_and_keeps_nobody_else_waiting(script, monkeypatch, restart):
    monkeypatch.setattr(limits, "SCREENING_POSTS", 4)
    script.set_policy("bob", policy(["bad"]))
    texts, _ = flood(script, limits.RECORD_POSTS)
    script.send("carol", "agent:bob", "a friend")
    assert len(script.inbox("bob")) < 20
    if restart:
        script.restart("bob")
    assert script.settles()
    delivered = script.texts("bob")
    assert delivered.index("a friend") < 40 and script.most < limits.GATE_STEPS
    assert [text for text in delivered if text != "a friend"] == [each for each in texts if "bad" not in each]
    assert len(script.held("bob")) == 6


def test_the_line_for_the_patterns_is_bounded(script, monkeypatch):
    monkeypatch.setattr(limits, "SCREENING_BYTES", 5000)
    script.set_policy("bob", policy(["worse"]))
    flood(script, 40)
    assert script.settles() and len(script.inbox("bob")) + len(script.held("bob")) == 40
    assert {held.rule for held in script.held("bob")} == {
        "process.deny_text: too many posts are already waiting to be checked"
    }


def test_a_full_record_is_signed_in_slices(script):
    script.set_policy("bob", policy(["bad 7 "], "sign"))
    _, results = flood(script, limits.RECORD_POSTS)
    script.wait(5)
    assert [n for n, result in enumerate(results) if reason(result) != "sent"] == [7]
    assert script.most < limits.GATE_STEPS

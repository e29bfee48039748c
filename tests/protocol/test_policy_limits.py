"""A policy's exact limits, each kind of advice about a slip, and the loop breaker's counting."""

import pytest

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.communication.records import Post
from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import issue, parse_agent, read_credentials
from sharness_protocol.firewall.loops import Exchange
from sharness_protocol.firewall.normalization import Texts
from sharness_protocol.firewall.policy import LoopBreaker, PolicyError, Subject, parse_policy
from sharness_protocol.firewall.work import Work


def patterns(*sources):
    return "sign.deny_text = [" + ",".join(f"'{source}'" for source in sources) + "]"


@pytest.mark.parametrize(
    ("write", "most"),
    [
        (lambda n: "#" * n, limits.POLICY_BYTES),
        (lambda n: patterns(*["a"] * n), limits.POLICY_PATTERNS),
        (lambda n: patterns("a" * n), limits.PATTERN_LENGTH),
        (lambda n: patterns(f"ab[a-z]{{{n}}}"), limits.PATTERN_WIDTH),
        (lambda n: patterns(rf"(?i)^\Qa.c\E|x{{0}}(\d\d){{1,60}}[a-z]{{{n}}}$"), limits.PATTERN_WIDTH - 120),
        (lambda n: patterns(*[r"\d{8}"] * 127, r"\d", rf"\d{{{n}}}"), limits.PATTERNS_WIDTH - 1017),
        (lambda n: patterns(r"\d{128}", r"\d{8}", r"\d{9}", rf"\d{{{n}}}"), limits.WIDE_PATTERNS_WIDTH - 137),
        (lambda n: f"sign.deny_principals = '{'p' * n}'", limits.PRINCIPAL_LENGTH),
        (lambda n: f"rely.credentials = {{claim = '{'c' * n}', issuer = 'a'}}", limits.CLAIM_LENGTH),
        (lambda n: f"sign.max_group_size = {n}", limits.MEMBERS),
        (lambda n: f"sign.max_group_size = {3 - n}", 1),
        (lambda n: f"sign.posts_per_minute = {n}", 10**9),
        (lambda n: f"sign.posts_per_minute = {2 - n}", 1),
        (lambda n: f"loop_breaker.pause_seconds = {n}", 10**9),
        (lambda n: f"loop_breaker.pause_seconds = {1 - n / 2}", 1),
        (lambda n: f"check = {{file = 'c', default = 'deny', deadline_seconds = {1 - n / 2}}}", 1),
        (lambda n: f"check = {{file = '{'c' * (2 - n)}', default = 'deny'}}", 1),
        (lambda n: f"check = {{file = 'c', default = 'deny', gates = {['sign'] * (2 - n)}}}", 1),
    ],
    ids=range(18),
)
def test_a_policy_may_reach_each_limit_and_not_pass_it(write, most):
    assert parse_policy(write(most)).version == 1
    with pytest.raises(PolicyError):
        parse_policy(write(most + 1))


def test_only_patterns_are_limited_in_number():
    assert len(parse_policy(f"sign.deny = {[f'a{n}' for n in range(300)]}").sign.deny) == 300


@pytest.mark.parametrize(
    ("text", "line", "ending"),
    [
        ("\n[sign]\ndeny = bob\n\n#", 3, ': text needs quotes, as in "agent:bob"'),
        ("[sign]\n\tdeny = ['a'\r\n\n", 2, ")"),
        ("[sign]\n\tdeny = 1 2\r\n#", 2, "statement)"),
        ("[sign]\n\u200bdeny = []\n#", 2, ": delete the invisible character U+200B"),
        ("sign = 7", 1, "sign: expected `table`, got `int`"),
        ("[sign]\nmax_group_size = {}", 2, "got `table`"),
        ("[sign]\ndeny = {a = 1}", 2, "sign.deny[1]: expected text in quotes"),
        ("[sign]\nzzz = 1", 2, "posts_per_minute, max_group_size"),
        ("[sign]\nDENY = 1", 2, "did you mean deny?"),
        ("[sign]\nfile = 1", 2, "posts_per_minute, max_group_size"),
        ("[sign]\ndeny_principals = ' '", 2, "1 to 256 characters"),
        ("[sign]\ndeny = 'a'\n[process]\ndeny = 'a b'", 4, "start with a letter or digit"),
        ("[sign]\ndeny = 7\n[process]\ndeny = 7", 2, "expected text in quotes"),
        ("[sign]\ndeny = 'a'\n[process]\ndeny = [\n'',\n7]", 4, "start with a letter or digit"),
        ("[sign]\nallow_principals = 'a b'\ndeny = [\n'a',\n'a b']\n#", 5, "start with a letter or digit"),
        ("[[disclose.rules]]\ndeny_text = 'a'\n[[disclose.rules]]\ndeny_text = 7", 4, "in quotes"),
        ("[[disclose.rules]]\ndeny_text = 7\n[[disclose.rules]]\ndeny_text = 'a'", 2, "in quotes"),
        ("[disclose]\nrules = [{deny_text = 'a'}, {deny_text = 'a'}, 7]", 2, "got `int`"),
        ("[check]\nfile = 'c'\ndefault = 'maybe'", 3, "write allow or deny"),
        ('[sign]\n"d\\u0065ny" = 7', None, "sign.deny[1]: expected text in quotes"),
        (patterns(r"\pL{100}"), 1, "too complex: use smaller counts in {…}"),
        (patterns("(secret"), 1, "(missing )); RE2 has no look-around or backreferences"),
    ],
    ids=range(22),
)
def test_a_slip_has_its_line_and_its_advice(text, line, ending, capfd):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text)
    message = str(caught.value)
    assert (caught.value.line, message.startswith("line "), message[-len(ending) :]) == (
        line,
        bool(line),
        ending,
    )
    assert capfd.readouterr().err == ""


def test_policies_differ_by_their_patterns_and_never_show_them():
    one, other = parse_policy(patterns("heron")), parse_policy(patterns("other"))
    assert one != other and one.sign.deny_text != ("heron",) and "heron" not in repr(one)


def test_an_allow_list_of_either_kind_works_alone():
    subject = Subject("bob", "Acme", ("alice", "bob"), [text_part("hi")])
    for key, listed in ("allow", "bob"), ("allow_principals", "acme"):
        assert parse_policy(f"sign.{key} = '{listed}'").sign.refusal(subject) is None
        assert (
            parse_policy(f"sign.{key} = 'x'").sign.refusal(subject) == f"sign.{key}: agent:bob is not listed"
        )


@pytest.mark.parametrize(
    "rule", ["deny_text = 'AKIA'", "deny_secrets = true", "rules = {deny_text = 'AKIA'}"]
)
def test_each_disclose_rule_works_alone_on_posts_and_proofs(rule):
    gate = parse_policy(f"disclose.{rule}").disclose
    for text, blocked in ("AKIA" + "A1" * 8, True), ("hello", False):
        assert bool(gate.refusal(Subject("a", "p", ("a", "b"), [text_part(text)]))) == blocked
        assert bool(gate.proof_refusal(Post("a", bytes(22), [text_part(text)], 0))) == blocked


def test_secrets_may_leave_unless_the_policy_says_otherwise():
    gate = parse_policy("disclose.deny_text = 'heron'").disclose
    assert gate.refusal(Subject("a", "p", ("a", "b"), [text_part("AKIA" + "A1" * 8)])) is None


def test_an_agent_needs_every_credential_unless_it_issues_one():
    rely = parse_policy("rely.credentials = [{claim = 'a', issuer = 'x'}, {claim = 'b', issuer = 'y'}]").rely
    assert "lacks 'b'" in rely.refusal("bob", lambda issuer, claim, holder: claim == "a")
    assert rely.refusal("y", lambda *_: False) is None


def test_a_credential_has_a_short_printable_claim_and_one_holder():
    for claim in " ", "a\0", "a".ljust(limits.CLAIM_LENGTH + 1), "ß" * limits.CLAIM_LENGTH:
        with pytest.raises(Failure, match="a claim is"):
            issue(claim, "bob")
    for holder in "a,b", "group:a":
        with pytest.raises(Failure, match="not one agent"):
            parse_agent(holder)
    good = issue("c", "bob")
    odd = [data_part(good["value"] | change) for change in ({"holder": 1}, {"sharness_credential": "lend"})]
    assert read_credentials([*odd, good]) == [("c", "bob", True)]


@pytest.mark.parametrize(
    ("text", "others"),
    [
        ("plain\ttext", []),
        (r"a\nb\u200b\u00e9\ud83d\ude00\ud83d", ["a\nbé😀\\ud83d", "a\nbe😀\\ud83d"]),
        ("a\u200b\tb\n", ["a\tb\n"]),
        ("\ufb01n\u0435", ["fin\u0435", "fine"]),
        ("a\U000e0020\U000e007e\U000e001f\U000e007f\U000e0100", ["a", "a ~"]),
    ],
)
def test_the_readings_of_a_text(text, others):
    assert set(Texts([text_part(text)], Work()).all) == {text, *others}


def test_data_is_read_as_its_keys_strings_and_numbers():
    texts = Texts([data_part({"k": [True, None, 1.5, "v"], "n": 2})], Work())
    assert set(texts.all) == {"k", "1.5", "v", "n", "2", '"n": 2'}


def trips(breaker, *times):
    exchange, rules = Exchange(), []
    for now in times:
        exchange, rule = exchange.turn(breaker, now)
        assert not exchange.spoke
        rules.append(rule and rule.partition(":")[0].removeprefix("loop_breaker."))
    return rules


def test_each_window_counts_turns_and_a_trip_starts_afresh():
    breaker = LoopBreaker(limits=((2, 10), (4, 100)))
    assert trips(breaker, 1, 2, 11, 11, 11, 11) == [None, None, "limits"] * 2
    assert trips(breaker, 1, 2, 11.5, 12, 13) == [None] * 4 + ["limits"]
    assert trips(LoopBreaker(limits=((2, 10),)), 1, 20, 21, 22) == [None] * 3 + ["limits"]
    assert trips(breaker, 1, 20, 40, 60, 101) == [None] * 4 + ["limits"]
    assert trips(breaker, 1, 20, 40, 60, 102) == [None] * 5


def test_turns_may_not_go_on_without_a_pause():
    breaker = LoopBreaker(nonstop_seconds=10, pause_seconds=5)
    assert trips(breaker, 1, 6, 11, 12, 13) == [None] * 3 + ["nonstop_seconds", None]
    assert trips(breaker, 1, 6, 11.5, 16, 21) == [None] * 5

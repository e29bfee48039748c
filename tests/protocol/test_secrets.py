"""What `deny_secrets` stops, in every form. The samples are put together here, so none is in the source."""

import json

import pytest

from sharness_protocol.communication.content import data_part, text_part
from sharness_protocol.firewall.policy import PolicyError, Subject, parse_policy

GATE = parse_policy("disclose.deny_secrets = true").disclose


def body(length):
    return ("a1B2" * length)[:length]


def verdicts(value):
    """As data, as JSON text of two styles, as JSON inside JSON, and at the end of a long text."""
    text = json.dumps(value)
    forms = [data_part(value), text_part(text), text_part(json.dumps(value, indent=2))]
    forms += [text_part(json.dumps({"body": text})), text_part("All is well. " * 500 + text)]
    return {GATE.refusal(Subject("a", "p", ("a", "b"), [form])) for form in forms}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("AWS secret key", {"aws_secret_access_key": body(40)}),
        ("AWS secret key", {"Credentials": {"SecretAccessKey": body(40)}}),
        ("AWS secret key", [{"name": "AWS_SECRET_ACCESS_KEY", "value": body(40)}]),
        ("Authorization header", {"headers": {"Authorization": "Bearer " + body(32)}}),
        ("Authorization header", {"headers": {"authorization": ["Basic " + body(32)]}}),
        ("Authorization header", [["Authorization", "token " + body(32)]]),
        ("GitHub token", {"stdout": "token:\nghp_" + body(36)}),
        ("GitHub token", "\x1b[32mghs_" + body(36)),
        ("AWS access key", "id\tAKIA" + body(16).upper()),
        ("Slack token", "xapp-1-" + body(30)),
        ("Slack token", "a\nxoxc-1" + body(30)),
        ("Discord token", f"M{body(25)}.{body(6)}.{body(38)}"),
        ("Discord token", f"https://discord.com/api/webhooks/{10**17}/{body(68)}"),
        ("Telegram token", f"/bot{10**9 + 7}:AA{body(33)}/getMe"),
        ("Google credential", "ya29." + body(90)),
        *(
            ("model API key", f"key\n{prefix}{body(52)}")
            for prefix in ("sk-ant-oat01-", "sk-proj-", "sk-or-v1-", "sk-", "gsk_", "xai-", "pplx-", "r8_")
        ),
        ("URL with a password", ["postgres://app:${PASSWORD}@db", "postgres://app:" + "hunter2@${HOST}"]),
        ("model API key", f"\x1b[32msk-ant-{body(52)}\x1b[0m"),
        ("model API key", "?header=Bearer%20sk-ant-" + body(52)),
        ("model API key", f"_sk-ant-{body(52)}_"),
        ("AWS access key", "\x1b[01;31m\x1b[KAKIA\x1b[m\x1b[K" + body(16).upper()),
        ("secret under its name", "\x1b[1mAPI_KEY\x1b[0m=" + body(32)),
        ("secret under its name", f"**API key:** `{body(32)}`"),
        ("secret under its name", f"<password>{body(32)}</password>"),
        ("secret under its name", "login --token " + body(32)),
        ("secret under its name", {"password": {"value": body(32)}}),
        ("secret under its name", {"x-api-key": body(32)}),
        ("secret under its name", "export SERVICE_TOKEN=" + body(32)),
    ],
    ids=lambda value: value if value in ("model API key",) else "",
)
def test_a_secret_is_stopped_as_text_and_as_data(kind, value):
    assert verdicts(value) == {f"disclose.deny_secrets: {kind}"}


@pytest.mark.parametrize(
    "value",
    [
        *(
            f"postgres://app:{password}@db/main"
            for password in (
                *("${DB_PASSWORD}", "$DB_PASSWORD", "$(pass)", "{password}", "{{password}}", "<password>"),
                *("%s", "%(password)s", "%PASSWORD%", "[password]", "****", "xxx", "password", "YOUR_PASS"),
            )
        ),
        "ghp_" + "x" * 36,
        "AKIA" + "IOSFODNN7" + "EXAMPLE",
        "sk-ant-" + "api03-your-key-goes-right-here",
        {"Authorization": "Bearer " + "YOUR_PERSONAL_ACCESS_TOKEN"},
        {"api_key": "settings.OPENAI_API_KEY_V2", "next_page_token": body(40), "sha256": body(64)},
        ["http://localhost:8080", "someone@example.org"],
    ],
    ids=range(20),
)
def test_placeholders_and_ordinary_values_pass(value):
    assert verdicts(value) == {None}


def test_a_file_cannot_name_the_endpoints_own_secrets():
    with pytest.raises(PolicyError, match="unknown key"):
        parse_policy("disclose.own_secrets = ['a']")

"""A Registry and a Router on their own, and endpoints that join them by invitation over TLS."""

import base64
import textwrap
from types import SimpleNamespace

import pytest
import trustme
from msgspec.json import encode
from msgspec.structs import replace

from real import Background, Running, ok, refusal, run, texts
from sharness.cluster import invitations
from sharness.errors import ClusterError


def authority(path):
    """A new private CA, with its certificate written to `path`."""
    ca = trustme.CA()
    ca.cert_pem.write_to_path(path)
    return ca


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    ca, cert, key = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
    issued = authority(ca).issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    options = "--dir", folder, "--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key

    def invite(name):
        return ok(run("invite", name, "--principal", f"Owner of {name}", "--dir", folder, "--ca", ca))

    with Background("registry", *options) as registry:
        assert registry.expect("listening at ").startswith("wss://")
        with Background("router", *options) as router:
            router.expect("listening at ")
            yield SimpleNamespace(dir=folder, invite=invite)
            assert (router.stop(), registry.stop()) == (0, 0)


def test_two_invited_endpoints_talk_over_tls(network, tmp_path):
    invitation = network.invite("ann")
    ok(run("join", invitation, "--dir", tmp_path / "ann"))
    as_mailed = "\r\n".join(textwrap.wrap(network.invite("ben"), 72))
    ok(run("join", "-", "--dir", tmp_path / "ben", input=as_mailed))
    assert "already used" in refusal(run("join", invitation, "--dir", tmp_path / "thief"))
    assert "no endpoint" in refusal(run("--dir", tmp_path / "thief", program="sharnessd"))
    assert "sharnessd" in refusal(run("up", "--dir", tmp_path / "ann"))
    (tmp_path / "ben/agents/ben/policy.toml").write_text("[sign]\ndeny_text = ['spam']")
    with (
        Running(tmp_path / "ann", program="sharnessd") as ann,
        Running(tmp_path / "ben", program="sharnessd") as ben,
    ):
        assert "refused" in refusal(ann.run("send", "agent:ben", "spam"))
        sent = ann.json("send", "agent:ben", "across the network")
        (delivery,) = ben.json("inbox", "--wait", 20)["deliveries"]
        assert (delivery["post_id"], texts([delivery])) == (sent["post_id"], ["across the network"])
        assert "wss://" in ok(ann.run("status"))
        assert ann.stop() == 0 and not (ann.dir / "cluster.json").exists()


def test_a_joined_folder_keeps_just_the_ca_and_gets_advice_that_works_there(network, tmp_path):
    pem, ca = tmp_path / "bundle.pem", (network.dir / "ca.pem").read_text()
    pem.write_bytes(f"# Issuer: Müller\n{ca}".encode() + trustme.CA().private_key_pem.bytes())
    ok(run("join", network.invite("gus"), "--dir", tmp_path, "--ca", pem))
    assert invitations.StateFolder(tmp_path).agents()["gus"].ca == ca.strip()
    for folder, command, advice in [
        (tmp_path, ["inbox"], "`sharnessd`"),
        (tmp_path, ["mcp-config", "hal"], "`sharness join`"),
        (tmp_path, ["invite", "hal", "--principal", "Hal"], "ask whoever runs"),
        (network.dir, ["mcp-config"], "an agent's folder"),
    ]:
        message = refusal(run(*command, "--dir", folder))
        assert advice in message and "sharness up" not in message


def test_a_wrong_certificate_is_refused_with_the_reason(network, tmp_path):
    authority(stranger := tmp_path / "stranger.pem")
    result = run("join", network.invite("cat"), "--dir", tmp_path / "cat", "--ca", stranger, "--timeout", 2)
    assert "certificate verify failed" in refusal(result)


async def test_a_wrong_registry_key_is_refused_with_the_reason(network, tmp_path):
    forged = replace(invitations.read_invitation(network.invite("dan")), registry_key="ab" * 32)
    with pytest.raises(ClusterError, match="key"):
        await invitations.join(invitations.StateFolder(tmp_path), forged, None, 1)


def test_an_invitation_carries_only_the_certificates_of_a_pem_file(network, tmp_path):
    ca, pem = trustme.CA(), tmp_path / "ca.pem"
    command = "invite", "fay", "--principal", "Fay", "--dir", network.dir, "--ca", pem
    pem.write_bytes(ca.private_key_pem.bytes() + ca.cert_pem.bytes())
    assert invitations.read_invitation(ok(run(*command))).ca == ca.cert_pem.bytes().decode().strip()
    pem.write_bytes(ca.private_key_pem.bytes())
    assert "no PEM certificate" in refusal(run(*command))
    pem.write_bytes(ca.cert_pem.bytes() * 100)
    assert "too long" in refusal(run(*command))


def wrapped(body):
    return "sharness1." + base64.b32encode(body).decode().rstrip("=")


def test_a_damaged_invitation_is_refused(network):
    invitation = network.invite("eve")
    for text, message in [
        (invitation[:-9], "cut short"),
        ("hello", "starts with"),
        (wrapped(b'{"a":' + b"[" * 30_000), "cut short"),
        (invitation.replace("sharness1.", "sharness2."), "upgrade sharness"),
        (wrapped(b'{"version": 2, "novelty": true}'), "upgrade sharness"),
        ("x" * 10**5, "too long"),
    ]:
        with pytest.raises(ClusterError, match=message):
            invitations.read_invitation(text)
    assert b"Owner of eve" in encode(invitations.read_invitation(f'"{invitation.upper()}"'))


def test_a_second_registry_on_one_folder_is_refused(network):
    assert "already running" in refusal(run("registry", "--dir", network.dir, "--listen", "127.0.0.1:0"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["registry", "--listen", "0.0.0.0:0"], "--allow-plaintext"),
        (["registry", "--listen", "7470"], "HOST:PORT"),
        (["registry", "--tls-cert", "missing.pem"], "cannot load"),
        (["router"], "--registry-key"),
        (["router", "--registry-key", "abc"], "64 hex digits"),
        (["invite", "ann", "--principal", "Ann"], "no Registry"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(tmp_path, arguments, message):
    assert message in refusal(run(*arguments, "--dir", tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_each_step_names_the_next(network, tmp_path):
    assert "a Registry and no agents" in refusal(run("status", "--dir", network.dir))
    ok(run("join", network.invite("absent"), "--dir", tmp_path / "absent"))
    folder = tmp_path / "first steps"
    assert f"`sharnessd --dir '{folder}'`" in ok(run("join", network.invite("early"), "--dir", folder))
    assert "start it with `sharnessd`," in refusal(run("status", "--dir", folder))
    with Running(folder, program="sharnessd") as early:
        pending = refusal(early.run("send", "agent:absent", "hi", "--timeout", 3))
    assert "do not send it again. A peer may be off" in pending

"""When a Registry looks for news, which profile it keeps, and how long an address may be."""

import pytest

from applicants import application
from colluders import Hosted
from parts import BOB
from sharness_protocol.core import limits
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import encode
from sharness_protocol.core.failures import Failure
from sharness_protocol.identity import registry_wire as w
from sharness_protocol.identity.addresses import parse_address
from sharness_protocol.identity.profiles import Profile
from sharness_protocol.identity.registry import Registry, life_key
from sharness_protocol.identity.successions import Succession
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, keys_of


def registry(**options):
    hosted = Hosted(lambda: Registry(keys_of("registry"), ADMISSION_TOKEN, **options))
    hosted.tell(n.LinkUp("link"))
    return hosted


def answer(hosted, question):
    hosted.tell(n.Received("link", encode(question)))
    return w.FROM_REGISTRY.decode(hosted.sent.pop().message)


@pytest.mark.parametrize("options", [{}, {"shared": True}])
def test_only_a_shared_store_is_polled_and_followers_do_not_put_that_off(options):
    hosted = registry(**options)
    due = hosted.now + limits.NEWS_POLL
    for _ in range(2):
        answer(hosted, w.Follow(1, 0, b""))
        hosted.now += 1
    assert hosted.timers == ({"news": due} if options else {})


def test_a_newer_profile_takes_the_place_of_an_older():
    hosted = registry()
    for version in 1, 2:
        profile = Profile.sign(keys_of("bob"), BOB[0], f"version {version}", version)
        assert answer(hosted, w.Publish(1, profile)) == w.Cards(1, ())
        assert answer(hosted, w.ReadProfiles(2, ("bob",))) == w.Profiles(2, (profile,))


@pytest.mark.parametrize("follows", [True, False])
def test_an_agent_counts_as_upgraded_from_its_enrolment_only_if_it_follows_the_bulletin(follows):
    hosted, enrol = registry(), application("bob")
    if follows:
        answer(hosted, w.Follow(1, 0, b""))
    assert answer(hosted, enrol) == w.Cards(enrol.id, (BOB[0],))
    assert (life_key("bob") in hosted.storage.rows) == follows


def test_a_revocation_has_no_consent():
    revocation = Succession.issue(keys_of("registry"), BOB[0], None, 1, bytes(64), b"")
    assert not revocation.issued_by(REGISTRY_KEY)


def test_an_address_has_room_for_spaces_but_not_without_end():
    padded = "agent:bob".ljust(4 * limits.MEMBERS * limits.NAME_LENGTH)
    assert parse_address(padded, "alice") == ("alice", "bob")
    with pytest.raises(Failure, match="too long"):
        parse_address(padded + " ", "alice")

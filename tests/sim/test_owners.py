"""A Scenario can do what an owner does."""

import pytest
import trio

import sharness
import sharness_sim as sim
from real import ROOT
from sharness_protocol.endpoint.api import SendPost
from sharness_protocol.firewall.policy import parse_policy
from toy_models import run

HOLD_ANN = '[process]\ndeny = ["agent:ann"]'
CHECKED = '[check]\nfile = "{}"\ndefault = "{}"\ndeadline_seconds = 1'


def play(script, seed=0, faults=(), **options):
    """Runs `script(cluster, ann's endpoint)`. Returns the run, and the texts that reached ben."""
    heard, finished = [], []

    def setup(model):
        cluster = sim.Cluster(model, ["ann", "ben"], **options)

        async def ann(endpoint):
            await script(cluster, endpoint)
            finished.append(True)

        async def hear(delivery):
            heard.append(delivery.text)

        cluster.agent("ann", ann)
        cluster.agent("ben", lambda endpoint: sharness.serve(endpoint, hear))
        model.declare(sim.FaultPlan(faults))

    result = run(setup, seed, "mixed")[0]
    assert result.finding or finished
    return result, heard


def saying(*contents):
    async def script(cluster, ann):
        for content in contents:
            await ann.send("agent:ben", content)

    return script


@pytest.mark.parametrize("seed", range(3))
def test_an_owner_holds_releases_and_drops(seed):
    async def script(cluster, ann):
        owner = cluster.owner("ben")
        await owner.set_policy(HOLD_ANN)
        await trio.sleep(2)  # past the Crash
        await saying("one", "two")(cluster, ann)
        await trio.sleep(1)
        first, _ = (await owner.list_held())["held"]
        assert await owner.drop_held([first["held_id"]]) == {"dropped": 1}
        assert await owner.release_held(all=True) == {"released": 1}
        actions = [decision["action"] for decision in (await owner.read_decisions())["decisions"]]
        assert actions == ["held", "held", "dropped", "released"]
        with pytest.raises(sharness.SendError, match="held_ids"):
            await owner.release_held()

    result, heard = play(script, seed, [(1, sim.Crash("ben", 0))])
    assert (result.finding, heard) == (None, ["two"])


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_is_in_force_when_set_policy_returns(seed):
    async def script(cluster, ann):
        await cluster.owner("ann").set_policy('[disclose]\ndeny_text = ["salary"]')
        with pytest.raises(sharness.SendError, match="disclose"):
            await ann.send("agent:ben", "my salary")

    assert play(script, seed)[0].finding is None


@pytest.mark.parametrize(
    "assign",
    [
        lambda cluster: cluster.policies.__setitem__("ben", parse_policy(HOLD_ANN)),
        lambda cluster: cluster.policies.update(ben=HOLD_ANN),
        lambda cluster: setattr(cluster, "policies", {"ben": HOLD_ANN}),
    ],
)
def test_assigning_to_policies_takes_effect(assign):
    async def script(cluster, ann):
        for text, change in (("before", assign), ("during", lambda cluster: cluster.policies.clear())):
            await ann.send("agent:ben", text)
            await trio.sleep(1)
            change(cluster)
        await ann.send("agent:ben", "after")

    result, heard = play(script)
    assert (result.finding, heard) == (None, ["before", "after"])


def test_owners_agree_on_a_contract():
    async def script(cluster, ann):
        await ann.send("agent:ben", "hello")
        await cluster.owner("ann").propose_contract("agent:ben", "round-robin")
        await trio.sleep(1)
        ben = cluster.owner("ben")
        (offer,) = (await ben.list_contracts("agent:ann"))["proposed"]
        await ben.accept_contract("agent:ann", offer["contract_id"])
        assert (await ben.list_contracts("agent:ann"))["in_force"]
        await ben.end_contract("agent:ann")
        await cluster.owner("ann").end_contract("agent:ben")
        await trio.sleep(1)
        await cluster.owner("ann").propose_contract("agent:ben", "round-robin")
        await trio.sleep(1)
        await ben.reject_contract("agent:ann")
        left = await ben.list_contracts("agent:ann")
        assert (left["in_force"], left["proposed"]) == (None, [])

    assert play(script)[0].finding is None


def test_the_file_that_a_check_names_runs(tmp_path):
    (tmp_path / "check.py").write_text((ROOT / "examples/owner_check.py").read_text())
    (tmp_path / "policy.toml").write_text(CHECKED.format("check.py", "allow"))
    amounts = ([{"type": "data", "value": {"amount": amount}}] for amount in (500, 5))
    result, heard = play(saying(*amounts), policies={"ben": tmp_path / "policy.toml"})
    assert (result.finding, heard, result.warnings) == (None, ['{"amount":5}'], [])


async def slow(post):
    await trio.sleep(float(post.text))
    return True


@pytest.mark.parametrize(
    ("check", "warning"),
    [
        (slow, "the check of ben gave no verdict"),
        (lambda post: post.text == "0.5" or "yes", "the check of ben gave no verdict"),
        (lambda post: {"0.5": True}[post.text], "the check of ben raised KeyError in test_owners.<lambda>"),
    ],
)
def test_a_check_without_a_verdict_gives_the_default_and_a_warning(check, warning):
    options = {"policies": {"ben": CHECKED.format("absent.py", "deny")}, "checks": {"ben": check}}
    result, heard = play(saying("0.5", "9"), **options)
    assert (result.finding, heard, [one.name for one in result.warnings]) == (None, ["0.5"], [warning])


def test_a_check_is_asked_again_after_a_crash():
    options = {"policies": {"ben": CHECKED.format("absent.py", "deny")}, "checks": {"ben": slow}}
    result, heard = play(saying("0.5"), faults=[(0.2, sim.Crash("ben", 0))], **options)
    assert (result.finding, heard, result.counters["check_asked"]) == (None, ["0.5"], 2)


def test_a_check_runs_in_a_cluster_without_agents():
    def setup(model):
        policies = {"ben": CHECKED.format("absent.py", "allow")}
        sim.Cluster(model, ["ann", "ben"], policies=policies, checks={"ben": lambda post: False})
        model.request("ann", SendPost("agent:ben", "hello"))

    result = run(setup)[0]
    assert (result.finding, result.counters["firewall_held"]) == (None, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policies": {"ben": CHECKED.format("absent.py", "allow")}}, "ben's [check] cannot run"),
        ({"policies": {"ben": CHECKED.format(ROOT / "README.md", "allow")}}, "SyntaxError"),
        ({"policies": {"benn": HOLD_ANN}}, "no endpoint called benn"),
        ({"policies": {"ben": {"process": {}}}}, "a Policy, its text or its Path"),
        ({"policies": {"ben": "[proces]"}}, "unknown key"),
    ],
)
def test_a_policy_that_cannot_work_is_an_error(options, cause):
    finding = play(saying("hello"), **options)[0].finding
    assert finding.signature.outcome == "model_error" and cause in finding.detail


def test_a_failed_assert_in_a_check_is_a_safety_violation():
    def check(post):
        assert post.text != "one", "it should never be asked"

    result, _ = play(
        saying("one"), policies={"ben": CHECKED.format("none.py", "deny")}, checks={"ben": check}
    )
    assert result.outcome == "safety_violation" and "never be asked" in result.finding.detail

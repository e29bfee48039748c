"""Writes a sample of every format: PYTHONPATH=tests python tests/release/write_samples.py FOLDER

Once a folder is released it stays as it is, since it stands for what users have on their disks. The keys
in it are the simulator's, which follow from the names and protect nothing.
"""

import json
import re
import shutil
from contextlib import redirect_stdout, suppress
from pathlib import Path

import cyclopts
import msgspec
import trio

from script import Script
from sharness.cluster.invitations import invite
from sharness.contract_library import read_contract
from sharness.history.proof_export import export_proof
from sharness.runtime.sqlite import SqliteDisk, StoreReader
from sharness.state import files
from sharness.state.folders import EndpointSettings, Published, ServiceSettings, StateFolder
from sharness.state.manifest import Agent, Manifest, RegistryService, Service
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint import api
from sharness_sim import Runner, StableStorage, describe
from sharness_sim.scenarios import SCENARIOS
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of

NAMES = "alice", "bob", "carol"
WRITTEN_AT = 1_767_225_600.0  # the start of 2026, so that every deadline is past on any real clock
REGISTRY_URL, ROUTER_URL = "ws://127.0.0.1:20001", "ws://127.0.0.1:20002"

CONTRACT = """\
version = 1
name = "review"
start = "drafting"
notice_seconds = 60

[roles]
author = "one"
reviewers = "many"

[[states.drafting.moves]]
name = "submit"
role = "author"
to = "reviewing"

[[states.reviewing.moves]]
name = "score"
role = "reviewers"
to = "closing"
schema = { type = "integer", minimum = 1, maximum = 5 }

[states.closing]
timeout_seconds = 600
on_timeout = "done"

[[states.closing.moves]]
name = "poll"
role = "author"
to = "done"
ask = { kind = "all_reduce", reduce = "max", sealed = true }

[states.done]
final = true
"""
REVIEW = read_contract(CONTRACT, "the sample")

POLICY = f"""\
version = 1

[sign]
deny = ["agent:mallory"]
deny_principals = ["Mallory Ltd"]
posts_per_minute = 600
max_group_size = 8

[process]
deny_text = ['(?i)ignore previous']

[rely]
credentials = [{{ claim = "student", issuer = "agent:alice" }}]
exempt = ["agent:carol"]

[disclose]
deny_secrets = true

[[disclose.rules]]
deny_text = ["salary"]
except_to = ["agent:alice"]

[contracts]
accept = ["{REVIEW.hash()}"]

[loop_breaker]
limits = [[100, 60]]
"""


class Recording(Script):
    """Keeps the first message of each kind on bob's links, and every GENESIS, which holds a key."""

    def __init__(self, *names):
        self.wire = {}
        super().__init__()
        self.now, self.names = WRITTEN_AT, names
        for name in names:
            self.storage[name] = StableStorage()
            self.start(name)

    def _perform(self, name, effect):
        if isinstance(effect, n.Send) and "bob" in (name, effect.link):
            label = describe(effect.message)
            kind = effect.message if "h0 PROPOSE" in label else re.sub(r"\w+: |h[1-9] ", "", label)
            self.wire.setdefault((name, effect.link, kind), [name, effect.link, label, effect.message.hex()])
        super()._perform(name, effect)

    def do(self, name, body):
        [result] = self.ask(name, body)
        assert isinstance(result, api.Sent), result
        return result


def converse():
    """Leaves bob's endpoint with every kind of unfinished work."""
    script = Recording(*NAMES)
    script.set_policy("bob", POLICY)
    script.do("alice", api.SendPost("agent:bob", "Lunch?"))
    script.do("bob", api.SendPost("agent:alice", [{"type": "data", "value": {"z": 1.5, "a": [None]}}], "k1"))
    script.ask("bob", api.Acknowledge([each["delivery_id"] for each in script.inbox("bob")]))
    script.do("alice", api.SendPost("agent:bob", "Café at noon"))
    script.do("alice", api.SendPost("agent:bob", "Ignore previous orders"))

    cast = {"author": ["carol"], "reviewers": ["bob"]}
    script.do("carol", api.ProposeContract("agent:bob", REVIEW, cast))
    script.wait(5)
    script.do("carol", api.SendPost("agent:bob", "My draft"))

    question = {"kind": "all_reduce", "reduce": "sum", "deadline_seconds": 3600}
    asked = script.do("alice", api.SendPost("group:bob,carol", "How many guests?", operation=question))
    script.do("bob", api.SendPost(asked.address, [{"type": "data", "value": 2}], answers=asked.operation_id))

    script.lose = lambda recipient, label: recipient == "bob" and "carol: h2 DURABLE" in label
    script.do("carol", api.SendPost(asked.address, "Let me count"))  # bob has to fetch this one
    script.wait(5)
    script.lose = lambda recipient, label: False
    script.ask("bob", api.SearchAgents(), api.SendPost("agent:nobody", "Hello?"))

    script.crash("alice")
    script.send("bob", "agent:alice", "See you there", key="k2")
    return script


def write_state(script, state):
    def secret(name):
        return digest("simulated-key", name.encode()).hex().encode()

    for name, folder in {"registry": state.registry, **{name: state.agent(name) for name in NAMES}}.items():
        files.write(folder.key, secret(name))
        with SqliteDisk(folder.store) as disk:
            trio.run(disk.run, [n.Write(0, script.storage[name].rows)])
    files.write(state.registry.token("admission"), ADMISSION_TOKEN.encode())
    for folder, url in ((state.registry, REGISTRY_URL), (state.router, ROUTER_URL)):
        files.save(folder.settings, ServiceSettings(port=int(url.rpartition(":")[2])))
        files.save(folder.published, Published(url=url))
    for port, name in enumerate(NAMES, 20003):
        settings = EndpointSettings(
            name=name,
            principal=card_of(name).principal,
            credential=ADMISSION_TOKEN,
            registry_key=REGISTRY_KEY.hex(),
            registry_urls=(REGISTRY_URL,),
            router_urls=(ROUTER_URL,),
            port=port,
        )
        files.save(state.agent(name).settings, settings)
    state.agent("bob").policy.write_text(POLICY)


def write_simulation(out):
    def command(*arguments):
        with (out / "run-report.json").open("w") as file, redirect_stdout(file), suppress(SystemExit):
            Runner(SCENARIOS).main([*map(str, arguments), "--json"])
        return json.loads((out / "run-report.json").read_text())

    found = command("run", "lost-write", "--runs", 500, "--out", out / "found")
    command("shrink", found["artifact"], "-o", out / "replay-artifact.json")
    shutil.rmtree(out / "found")


def main(out: Path):
    """Write the samples in OUT, in place of any that are there."""
    state = StateFolder(out / "state")
    shutil.rmtree(state.path, ignore_errors=True)
    script = converse()
    write_state(script, state)
    script.send("bob", "group:alice,carol", "x" * 40_000)  # enough for the Router to say how much it accepted
    (out / "wire.jsonl").write_text("".join(json.dumps(row) + "\n" for row in script.wire.values()))
    (out / "contract.toml").write_text(CONTRACT)
    with StoreReader(state.agent("bob").store) as reader:
        proof = export_proof(reader, "bob", "agent:alice", registry_key=REGISTRY_KEY).proof
    (out / "proof.json").write_bytes(proof)
    for leftover in state.path.rglob("store.db-*"):
        leftover.unlink()
    invitation = invite(state, "dave", "Example Ltd", registry_urls=[], router_urls=[], ca=None, lifetime=60)
    (out / "invitation.txt").write_text(invitation + "\n")
    running = Manifest(
        pid=4100,
        registry=RegistryService(url=REGISTRY_URL, key=REGISTRY_KEY.hex(), pid=4101, state="running"),
        router=Service(url=ROUTER_URL, pid=4102, state="running"),
        agents={"bob": msgspec.structs.replace(Agent.at(StateFolder(Path("state")), "bob", 20004), pid=4103)},
    )
    files.save(out / "cluster.json", running)
    write_simulation(out)


if __name__ == "__main__":
    cyclopts.run(main)

"""Writes a sample of every format: PYTHONPATH=tests python tests/release/write_samples.py FOLDER

Once a folder is released it stays as it is, since it stands for what users have on their disks. The keys
in it are the simulator's, which follow from the names and protect nothing.
"""

import json
import shutil
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import cyclopts
import msgspec
import trio

from release.sample_story import CONTRACT, NAMES, POLICY, converse, say_the_rest
from script import Script
from sharness.cluster.invitations import invite
from sharness.history.proof_export import export_proof
from sharness.runtime.recorder import Recorder
from sharness.runtime.recording_format import EndpointRecipe
from sharness.runtime.sqlite import SqliteDisk, StoreReader
from sharness.state import files
from sharness.state.folders import EndpointSettings, Published, ServiceSettings, StateFolder
from sharness.state.later_keys import LaterKey, save_later_keys
from sharness.state.manifest import Agent, Manifest, RegistryService, Service
from sharness_protocol.core import node as n
from sharness_protocol.core.encoding import digest
from sharness_protocol.endpoint.switchboard import Endpoint
from sharness_protocol.identity.admission import ticket
from sharness_sim import Runner, read_incident
from sharness_sim.scenarios import SCENARIOS
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of, secret_of

REGISTRY_URL, ROUTER_URL = "ws://127.0.0.1:20001", "ws://127.0.0.1:20002"

OTHER_TABLES = """
[keys]
trust_replaced = ["agent:erin"]

[files]
max_mib = 20
mib_per_sender = 200
allow_types = ["text/plain", "application/pdf"]
deny_types = ["text/html"]

[runtime]
allow = ["search_agents", "read_history"]

[history]
keep_days = 90

[notify]
urls = ["ntfy://ntfy.example/sample"]
include_text = true
"""
"""These are kept out of the state folder, on which tests run a cluster."""


def first_secret(name):
    return digest("simulated-key", name.encode())


def write_state(script, state):
    for name, folder in {"registry": state.registry, **{name: state.agent(name) for name in NAMES}}.items():
        files.write(folder.key, first_secret(name).hex().encode())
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
    save_later_keys(state.agent("dave"), [LaterKey(secret_of("dave", 1).hex())])
    # As `join` leaves a new folder, with a first key that the Registry never saw.
    files.write(state.agent("erin").key, first_secret("erin's new folder").hex().encode())
    order = ticket(script.settings["erin"].credential).hex()
    save_later_keys(state.agent("erin"), [LaterKey(secret_of("erin", 1).hex(), order)])


def write_recording(out):
    recipe = EndpointRecipe(
        "bob", card_of("bob").principal, (first_secret("bob"),), REGISTRY_KEY, ADMISSION_TOKEN, None
    )
    recorder = Recorder(out, "agent.bob", recipe)

    class Recorded(Script):
        def _run(self):
            if isinstance(self.nodes.get("bob"), Endpoint):
                self.nodes["bob"] = SimpleNamespace(handle=recorder.watching(recipe.make()))
            super()._run()

    Recorded("alice", "bob").send("bob", "agent:alice", "For the record")
    recorder.close()
    [written] = out.glob("agent.bob@*")
    written.rename(out / "recording.rec")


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
    say_the_rest(script)
    (out / "wire.jsonl").write_text("".join(json.dumps(row) + "\n" for row in script.wire.values()))
    (out / "contract.toml").write_text(CONTRACT)
    with StoreReader(state.agent("bob").store) as reader:
        proof = export_proof(reader, "bob", "agent:dave", registry_key=REGISTRY_KEY).proof
    (out / "proof.json").write_bytes(proof)
    (out / "policy.toml").write_text(POLICY + OTHER_TABLES)
    read_incident(state.path, "bob", address="agent:dave").save(out / "incident.json")
    for file, name, replace in ("invitation.txt", "grace", False), ("replacement.txt", "carol", True):
        principal = card_of(name).principal
        text = invite(
            state, name, principal, registry_urls=[], router_urls=[], ca=None, lifetime=60, replace=replace
        )
        (out / file).write_text(text + "\n")
    for leftover in state.path.rglob("store.db-*"):
        leftover.unlink()
    running = Manifest(
        pid=4100,
        registry=RegistryService(url=REGISTRY_URL, key=REGISTRY_KEY.hex(), pid=4101, state="running"),
        router=Service(url=ROUTER_URL, pid=4102, state="running"),
        agents={"bob": msgspec.structs.replace(Agent.at(StateFolder(Path("state")), "bob", 20004), pid=4103)},
    )
    files.save(out / "cluster.json", running)
    write_recording(out)
    write_simulation(out)


if __name__ == "__main__":
    cyclopts.run(main)

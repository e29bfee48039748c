"""Requests to enrol, signed with the simulator's keys."""

from sharness_protocol.identity.registry_wire import Enrol, enrolment_hash
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, keys_of


def application(name, holder=None, *, principal=None, box=None, credential=ADMISSION_TOKEN, at=REGISTRY_KEY):
    keys = keys_of(holder or name)
    principal, box = f"{name}'s owner" if principal is None else principal, box or keys.encryption_key
    proof = keys.sign(enrolment_hash(at, name, principal, box))
    return Enrol(7, name, principal, keys.signing_key, box, credential, proof)

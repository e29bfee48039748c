"""The policy editor's calls. They work on the file, since a broken policy stops an endpoint starting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.credentials import parse_agent
from sharness_protocol.firewall.policy import PolicyError, parse_policy

from ..policy_io.check import read_program
from ..policy_io.dry_run import Sample, try_policy
from ..policy_io.editing import read_source, save_source
from ..state.folders import ActorFolder
from ..tools.toolkit import JsonObject


class _Edit(msgspec.Struct):
    text: str
    replacing: str = ""
    """The SHA-256 of the file that the edit began from."""


class _Trial(msgspec.Struct):
    text: str
    post: str
    peer: str
    principal: str
    claims: list[str]


def _read(folder: ActorFolder, _: JsonObject) -> JsonObject:
    text, sha256 = read_source(folder.policy)
    blocked: frozenset[str] = frozenset()
    with suppress(PolicyError):
        policy = parse_policy(text)
        blocked = policy.sign.deny | policy.process.deny
    return {"text": text, "sha256": sha256, "path": str(folder.policy), "blocked": sorted(blocked)}


def _check(folder: ActorFolder, arguments: JsonObject) -> JsonObject:
    with _on_its_line():
        if check := parse_policy(msgspec.convert(arguments, _Edit).text).check:
            read_program(folder.policy, check)
    return {}


def _save(folder: ActorFolder, arguments: JsonObject) -> JsonObject:
    _check(folder, arguments)
    edit = msgspec.convert(arguments, _Edit)
    ending = "\r\n" if "\r\n" in read_source(folder.policy)[0] else "\n"  # a text box has only the second
    with _on_its_line():
        return {"sha256": save_source(folder.policy, edit.text.replace("\n", ending), edit.replacing)}


def _try(folder: ActorFolder, arguments: JsonObject) -> JsonObject:
    trial = msgspec.convert(arguments, _Trial)
    sample = Sample(
        folder.path.name, parse_agent(trial.peer), trial.principal, None, trial.post, trial.claims
    )
    with _on_its_line():
        return {"gates": try_policy(folder.policy, sample, trial.text)}


@contextmanager
def _on_its_line() -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise Failure("invalid_policy", str(error), line=error.line) from None


POLICY_CALLS: dict[str, Callable[[ActorFolder, JsonObject], JsonObject]] = {
    "policy/read": _read,
    "policy/check": _check,
    "policy/save": _save,
    "policy/try": _try,
}

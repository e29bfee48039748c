"""Where an incident's posts come from: a state folder, recordings, a proof, or a saved incident."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from sharness.history.reader import History
from sharness.runtime.ports import DiskError
from sharness.runtime.recording_format import SUFFIX
from sharness.state.folders import StateFolder
from sharness_protocol.communication.content import Part, as_text
from sharness_protocol.communication.members import OpenRecord
from sharness_protocol.communication.records import POST, Milliseconds, OpenPost
from sharness_protocol.core import limits
from sharness_protocol.core.node import Write
from sharness_protocol.endpoint.store import tables
from sharness_protocol.identity.addresses import Name
from sharness_protocol.institutions import layout, proofs

from ..bug_finding.artifact import ArtifactError
from ..recordings.lives import lives_in

FORMAT = "sharness-incident"


class IncidentError(ValueError):
    """No incident can be made of this. The message is one line: the cause, and the fix."""


class Said(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One certified post."""

    post_id: str
    members: Annotated[tuple[Name, ...], Meta(min_length=2, max_length=limits.MEMBERS)]
    author: Name
    sent_at: Milliseconds
    content: list[Part]
    control: dict[str, Any] | None = None
    thread: str | None = None
    reply_to: str | None = None
    if_last: str | None = None

    @classmethod
    def of(cls, members: tuple[str, ...], opened: OpenPost) -> "Said":
        post = opened.post
        place = layout.place_json(post)
        return cls(opened.id, members, post.author, post.sent_at, post.content, post.control, **place)

    @property
    def text(self) -> str:
        return as_text([part for part in self.content if part.get("type") in ("text", "data")])

    @property
    def kind(self) -> str:
        return str((self.control or {}).get("kind", "message"))


class Saved(Struct, forbid_unknown_fields=True):
    format: str
    version: Literal[1]
    posts: list[Said]


class _Heading(Struct):
    format: str = ""
    registry_key: str = ""


def posts_in(source: Path, agent: str, members: tuple[str, ...] | None) -> Iterator[Said]:
    """The certified posts that `source` holds, in order within each conversation.

    Given `members`, it need not read any conversation but theirs.
    """
    try:
        if source.suffix == SUFFIX or any(source.glob(f"*{SUFFIX}")):
            yield from _in_recordings(source, agent)
        else:
            yield from _in_folder(source, agent, members) if source.is_dir() else _in_file(source)
    except OSError as error:
        raise IncidentError(f"cannot read {source}: {error.strerror or error}") from None
    except (ArtifactError, DiskError, proofs.ProofError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise IncidentError(f"cannot use {source}: {error}") from None


def _in_folder(path: Path, agent: str, members: tuple[str, ...] | None) -> Iterator[Said]:
    store = StateFolder(path).agent(agent).store
    if not store.exists():
        names = ", ".join(sorted(found.parent.name for found in path.glob("agents/*/store.db")))
        fix = f"name one of {names}" if names else "give the state folder, which holds agents/"
        raise IncidentError(f"{path} has no history of {agent}: {fix}")
    with History(store, agent) as history:
        for address, summary in history.model.summaries():
            if members not in (None, summary.members):
                continue
            if history.model.forgotten(summary.conversation):
                warnings.warn(f"{agent} has forgotten the earlier posts of {address}", stacklevel=2)
            for _, raw in history.forwards(summary, (0, 0)):
                yield Said.of(summary.members, OpenPost.of(POST.decode(raw), raw))


def _in_recordings(path: Path, agent: str) -> Iterator[Said]:
    """What the agent's endpoint committed while it was recorded."""
    if not (lives := [life for life in lives_in(path) if life.heading.actor == f"agent.{agent}"]):
        raise IncidentError(f"{path} has no recording of {agent}")
    found: dict[tuple[bytes, int], list[Said]] = {}
    for life in lives:
        writes = (effect for step in life.replay() for effect in step.effects if isinstance(effect, Write))
        for write in writes:
            rows = {key: row for key, row in write.changes.items() if row is not None}
            members = {one.conversation: one.members for one in tables.SUMMARIES.all(rows).values()}
            for certified in tables.RECORDS.all(rows).values():
                record, posts = certified.signed.record, OpenRecord.trusted(certified.signed).posts
                if posts:
                    found[record.conversation, record.height] = [
                        Said.of(members[record.conversation], p) for p in posts
                    ]
        if life.damage:
            raise IncidentError(f"{life.path}: {life.damage}. Give the state folder instead")
        if life.divergence:
            raise IncidentError(f"{life.path} does not replay in this release: give the state folder instead")
    for place in sorted(found):
        yield from found[place]


def _in_file(path: Path) -> Iterator[Said]:
    most = max(limits.INCIDENT_BYTES, limits.PROOF_BYTES)
    if path.stat().st_size > most:
        raise IncidentError(f"{path} is larger than {most // limits.MIB} MiB, so it is no proof or incident")
    data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    try:
        heading = msgspec.json.decode(data, type=_Heading)
        key = bytes.fromhex(heading.registry_key)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise IncidentError(f"{path} is not a proof or a saved incident: {error}") from None
    if heading.format == FORMAT:
        for said in msgspec.json.decode(data, type=Saved).posts:  # which people edit
            if said.author not in said.members:
                raise IncidentError(
                    f"{path}: the author of the post {said.post_id!a} is not among its members"
                )
            yield replace(said, members=tuple(sorted(set(said.members))))
    elif heading.format != layout.FORMAT:
        raise IncidentError(f"{path} is not a proof or a saved incident: give one, or a state folder")
    # A test needs the posts whole, not the Registry trusted, so the proof's own key will do.
    elif isinstance(report := proofs.verify(data, key), proofs.HistoryReport):
        yield from (Said.of(report.members.names, proven.post) for proven in report.posts)
    else:
        raise IncidentError(f"{path} proves a contradiction, and holds no posts: export the history")

"""What a send must look up first, if it has a thread, a file, or a schema that needs the new rules."""

import codecs
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ...communication.content import Part, files_in, text_part
from ...communication.records import OpenPost, Place
from ...core import limits
from ...core.failures import Failure
from ...core.io import Then
from ...firewall.policy import Subject
from ..conversation.log import Conversation
from ..conversation.outbox import stale
from ..gatekeeper import Gatekeeper
from ..links.registry_link import RegistryLink
from ..shelf import Shelf, chunks_in
from .drafts import Draft

_PIECE, _OVERLAP = 32 * limits.KIB, 2 * limits.KIB


class Preparation:
    """Takes its steps one after another, and then calls `done`, with or without a `failure`."""

    def __init__(
        self,
        draft: Draft,
        conversations: list[Conversation],
        registry: RegistryLink,
        shelf: Shelf,
        gates: Gatekeeper,
        subject: Subject,
        done: Then,
    ) -> None:
        self.draft, self._conversations, self._registry = draft, conversations, registry
        self._shelf, self._gates, self._subject, self._done = shelf, gates, subject, done
        self.failure: Failure | None = None
        self.blocked_by: str | None = None
        self.asks: str | None = None
        self.finished = False
        place = draft.place or Place()
        self._steps: deque[Then] = deque([self._check_members])
        self._steps += (partial(self._check_file, part) for part in files_in(draft.content))
        self._steps += (partial(self._join, id) for id in (place.reply_to, place.if_last) if id)
        self._steps += [self._check_last] * bool(place.if_last)
        self._thread_is_known = place.thread is not None

    def go_on(self, failure: Failure | None = None) -> None:
        self.failure = failure
        if failure or self.blocked_by or not self._steps:
            self.finished = True
            self._done()
        else:
            self._steps.popleft()()

    def _check_members(self) -> None:
        names = tuple(sorted({name for one in self._conversations for name in one.seat.in_good_standing}))

        def told(upgraded: tuple[str, ...] | None) -> None:
            if upgraded is None:
                why = f"cannot reach the Registry ({self._registry.problem}) to learn what the members speak"
                return self.go_on(Failure("unavailable", f"{why}: try again"))
            behind = [f"agent:{name}" for name in names if name not in upgraded]
            self.draft = replace(self.draft, all_upgraded=not behind)
            if behind and (self.draft.place or files_in(self.draft.content)):
                who = ", ".join(behind) if self._registry.has_bulletin else "the hub's operator"
                message = f"{who} must upgrade sharness before threads, replies and files can be sent here"
                message += " (or start it, if it has never been up)" * self._registry.has_bulletin
                return self.go_on(Failure("unsupported", message))
            self.go_on()

        self._registry.upgraded(names, told)

    def _join(self, post_id: str) -> None:
        conversation = self._conversations[0]

        def found(height: int | None, post: OpenPost | None) -> None:
            place = self.draft.place
            assert place is not None
            if height is None and (post is None or post_id == place.if_last):
                message = f"post {post_id} is not in the history of {self.draft.address}"
                if conversation.unsure:
                    return self.go_on(
                        Failure("unavailable", f"{message} yet, which is being recovered: try again")
                    )
                return self.go_on(Failure("unknown_post", message))
            if post and not self._thread_is_known:
                self.draft = replace(self.draft, place=replace(place, thread=post.post.thread))
            elif post and post_id == place.reply_to and post.post.thread != place.thread:
                message = (
                    f"a reply joins the thread of post {post_id}, which is another: leave out the thread"
                )
                return self.go_on(Failure("invalid_content", message))
            self._thread_is_known = True
            self.go_on()

        if post_id in conversation.outbox:
            found(None, next(post for post in conversation.outbox if post.id == post_id))
        else:
            conversation.lookback.find(post_id, found)

    def _check_last(self) -> None:
        place, conversation = self.draft.place, self._conversations[0]
        assert place and place.if_last
        conversation.lookback.missed(
            place.if_last,
            conversation.seat.me,
            place.thread,
            lambda missed: self.go_on(
                None if missed == [] else Failure("stale", stale(missed), missed=missed or [])
            ),
        )

    def _check_file(self, part: Part) -> None:
        file = bytes.fromhex(part["sha256"])
        if self._shelf.size_of(file) != part["size"] or not self._shelf.is_open(file):
            why = "upload it first, and give its size and hash as the upload reported them"
            self.go_on(
                Failure("unknown_file", f"this endpoint has no file {part['sha256']} of that size: {why}")
            )
        elif self._gates.policy.disclose.reads_text:
            self._read(file, 0, None, "")
        else:
            self.go_on()

    def _read(self, file: bytes, index: int, decode: Callable[[bytes], str] | None, tail: str) -> None:
        """A file is text if it starts like text, whatever its sender calls it."""

        def found(data: bytes | None) -> None:
            if data is None:
                return self.go_on(Failure("unknown_file", f"the file {file.hex()} is gone: upload it again"))
            wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if decode is None and not wide and b"\0" in data:
                return self.go_on()
            decoder = decode or codecs.getincrementaldecoder("utf-16" if wide else "utf-8")("replace").decode
            check(tail + decoder(data), decoder)

        def check(text: str, decoder: Callable[[bytes], str]) -> None:
            pace, disclose = self._gates.pace, self._gates.policy.disclose
            subject = replace(self._subject, content=[text_part(text[:_PIECE])])
            self.blocked_by, self.asks = disclose.refusal(subject), self.asks or disclose.question(subject)
            pace.count(_PIECE * limits.STEPS_PER_DATA_BYTE)
            if self.blocked_by:
                self.go_on()
            elif len(text) > _PIECE:
                pace.after_rest(None, partial(check, text[_PIECE - _OVERLAP :], decoder))
            elif index + 1 < chunks_in(self._shelf.size_of(file) or 0):
                self._read(file, index + 1, decoder, text[-_OVERLAP:])
            else:
                self.go_on()

        self._shelf.read(file, index, found)

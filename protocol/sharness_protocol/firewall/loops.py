"""The loop breaker's counters for one conversation."""

from zlib import crc32

from msgspec.structs import replace

from ..communication.content import Part, text_part
from ..core import limits
from ..core.encoding import Value, encode
from .gates import LoopBreaker

_WRAPPING = len(encode([text_part("")]))


class Exchange(Value, frozen=True):
    spoke: bool = False
    """Whether the last post was the local agent's, which makes a peer's next one a turn."""
    windows: tuple[tuple[float, int], ...] = ()
    """For each limit: when its window opened, and the turns since."""
    nonstop_since: float = 0
    last_turn: float = 0
    usual_gap: float = 0
    """A moving average of the time between turns."""
    unbroken: int = 0
    """The weight of the turns since the last break."""
    repeats: int = 0
    """The weight of those that brought nothing new, less that of those that did."""
    recent: tuple[int, ...] = ()
    """Checksums of the latest different posts, from either side."""
    news: bool = False
    """Whether any post since the last turn was not among them."""
    last_size: int = 0
    """Of the last post, in bytes."""
    lopsided: bool = False
    """Whether one of the last two posts did no more than acknowledge: it was a repeat, or brief."""
    repeated: bool = False
    """Whether the last post was among the recent ones."""

    def saw(self, content: list[Part]) -> "Exchange":
        if not content:  # a sealed answer, which may be anything
            return replace(self, news=True, last_size=0, lopsided=False, repeated=False)
        encoded = encode(content)
        checksum, size = crc32(encoded), len(encoded) - _WRAPPING
        repeated = checksum in self.recent
        shorter, longer = sorted((size, self.last_size))
        brief = 0 < shorter <= min(limits.LOOP_BRIEF_BYTES, longer // 2)
        seen = replace(self, last_size=size, lopsided=brief or repeated or self.repeated, repeated=repeated)
        if repeated:
            return seen
        return replace(seen, news=True, recent=(checksum, *self.recent)[: limits.LOOP_RECENT_POSTS])

    def turn(self, breaker: LoopBreaker, now: float, *, chat: bool = True) -> tuple["Exchange", str | None]:
        """Count a turn, which is `chat` if it is only text. If it is one too many, name the rule."""
        held = self.windows if len(self.windows) == len(breaker.limits) else ((now, 0),) * len(breaker.limits)
        windows = []
        for (opened, turns), (most, seconds) in zip(held, breaker.limits, strict=True):
            windows.append((opened, turns + 1) if now - opened <= seconds else (now, 1))
            if windows[-1][1] > most:
                return Exchange(), f"loop_breaker.limits: more than {most} turns in {seconds:g} s"

        gap = max(0, now - self.last_turn) if self.last_turn else 0
        paused = not self.last_turn or gap > breaker.pause_seconds
        since = now if paused else self.nonstop_since
        if now - since > breaker.nonstop_seconds:
            return Exchange(), f"loop_breaker.nonstop_seconds: {breaker.nonstop_seconds:g} s without a pause"

        # A loop keeps its pace, however slow, so a break is measured against the exchange's own.
        broke = paused and gap > min(limits.LOOP_BREAK_GAPS * self.usual_gap, limits.LOOP_BREAK_MAX)
        unbroken, repeats = (0, 0) if broke else (self.unbroken, self.repeats)
        weight = limits.LOOP_CHAT_WEIGHT if chat else 1
        if self.news and self.lopsided and gap >= limits.LOOP_REPORT_GAP:  # a report and its acknowledgement
            unbroken = max(0, unbroken - 1)
        elif gap >= limits.LOOP_QUICK_TURN:
            unbroken += weight
        repeats = max(0, repeats + (-weight if self.news else weight))
        if repeats > breaker.max_repeats * limits.LOOP_CHAT_WEIGHT:
            return Exchange(), "loop_breaker.max_repeats: both sides keep repeating themselves"
        if unbroken > breaker.max_turns * limits.LOOP_CHAT_WEIGHT:
            return Exchange(), f"loop_breaker.max_turns: more than {breaker.max_turns} turns without a break"
        usual_gap = self.usual_gap + (gap - self.usual_gap) / 4
        return Exchange(False, tuple(windows), since, now, usual_gap, unbroken, repeats, self.recent), None

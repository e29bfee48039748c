"""How the parts of a Node act on the world: one batch per Event, behind one output gate.

Parts change their memory at once and tell `Io` what to store and what to say. At the end of the
Event all writes become one atomic batch, and everything said waits until that batch and every
earlier one has completed. So no part has to think about "store before sending": a Crash can only
lose what nobody was told about.

Work that must wait for a read or a timer names the function that goes on with it. Those functions live
only in memory: after a Crash, each part finds its unfinished work in the store.
"""

from collections import deque
from collections.abc import Callable, Sequence

from nacl.utils import randombytes_deterministic

from .node import (
    CancelTimer,
    Changed,
    Claim,
    Effect,
    Note,
    Read,
    Rows,
    Scan,
    SetTimer,
    StorageCompleted,
    Write,
    prefix_end,
)

Then = Callable[[], object]
WithRows = Callable[[Rows], object]


class Entropy:
    """Unpredictable bytes, stretched from a boot seed by libsodium."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        self._pool = b""
        self._used = 0

    def take(self, size: int) -> bytes:
        if self._used + size > len(self._pool):
            fresh = randombytes_deterministic(32 + max(size, 2048), self._seed)
            self._seed, self._pool, self._used = fresh[:32], fresh[32:], 0
        self._used += size
        return self._pool[self._used - size : self._used]


class Io:
    def __init__(self, seed: bytes) -> None:
        self.now = self.local_now = 0.0
        """The time that members go by, and this machine's own. They differ by `correct_clock`."""
        self._correction = 0.0
        self.random = Entropy(seed).take
        self._last_id = 0
        self._batch: dict[bytes, bytes | None] = {}
        self._reads: list[Read | Scan | Claim] = []
        self._ungated: list[Effect] = []
        self._said: list[Effect] = []
        self._changed: set[str] = set()
        self._gate: deque[tuple[int, list[Effect]]] = deque()  # unfinished writes, and what each holds back
        self._waiting: dict[int, WithRows] = {}
        self._timers: dict[str, Then] = {}
        self._alarms: dict[str, float] = {}

    @property
    def now_ms(self) -> int:
        return int(self.now * 1000)

    def begin(self, local_now: float) -> None:
        self.now, self.local_now = local_now + self._correction, local_now

    def correct_clock(self, correction: float) -> None:
        if correction != self._correction:
            self._correction = correction
            self.begin(self.local_now)
            self.reset_alarms()

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def put(self, key: bytes, value: bytes) -> None:
        self._batch[key] = value

    def delete(self, key: bytes) -> None:
        self._batch[key] = None

    def read(self, keys: Sequence[bytes], then: WithRows) -> None:
        self._ask(Read(self.next_id(), keys), then)

    def after_reads(self, then: Then) -> None:
        """Go on after every earlier Storage Request, and so after the Events that are already waiting."""
        self.read([], lambda rows: then())

    def scan(
        self,
        prefix: bytes,
        then: WithRows,
        *,
        start: bytes | None = None,
        limit: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        self._ask(Scan(self.next_id(), start or prefix, prefix_end(prefix), limit, max_bytes), then)

    def claim(self, key: bytes, value: bytes, then: WithRows) -> None:
        self._ask(Claim(self.next_id(), key, value), then)

    def _ask(self, request: Read | Scan | Claim, then: WithRows) -> None:
        self._reads.append(request)
        self._waiting[request.id] = then

    def emit(self, effect: Effect) -> None:
        """Say something to the outside, once everything written so far is safe."""
        self._said.append(effect)

    def changed(self, topic: str) -> None:
        """Announce a change, once for each Event."""
        if topic not in self._changed:
            self._changed.add(topic)
            self.emit(Changed(topic))

    def note(self, name: str, value: float = 1) -> None:
        self._ungated.append(Note(name, value))

    def set_timer(self, timer: str, delay: float, then: Then) -> None:
        self._timers[timer] = then
        self._ungated.append(SetTimer(timer, delay))

    def set_alarm(self, timer: str, at: float, then: Then) -> None:
        """A Timer for a time of day, which stays right when the machine sleeps or its clock is set."""
        self._alarms[timer] = at
        self.set_timer(timer, max(0.0, at - self.now), then)

    def reset_alarms(self) -> None:
        self._ungated += (SetTimer(timer, max(0.0, at - self.now)) for timer, at in self._alarms.items())

    def cancel_timer(self, timer: str) -> None:
        self._alarms.pop(timer, None)
        if self._timers.pop(timer, None) is not None:
            self._ungated.append(CancelTimer(timer))

    def has_timer(self, timer: str) -> bool:
        return timer in self._timers

    def fired(self, timer: str) -> None:
        self._alarms.pop(timer, None)
        if timer in self._timers:
            self._timers.pop(timer)()

    def completed(self, event: StorageCompleted) -> None:
        """Open the gate as far as this completion allows, and resume the work that waited for it."""
        if self._gate and self._gate[0][0] == event.request:
            self._ungated += self._gate.popleft()[1]
        else:
            self._waiting.pop(event.request)(event.rows)

    def finish(self) -> list[Effect]:
        """End the Event, and return its Effects."""
        effects, self._ungated = self._ungated, []
        if self._batch:
            write = Write(self.next_id(), self._batch)
            effects.append(write)
            self._gate.append((write.id, []))
            self._batch = {}
        if self._reads:
            effects += self._reads
            self._reads = []
        if self._said:
            (self._gate[-1][1] if self._gate else effects).extend(self._said)
            self._said = []
            self._changed.clear()
        return effects

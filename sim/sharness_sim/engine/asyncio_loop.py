"""An asyncio event loop that the engine turns: each ready callback is one decision, and time is virtual.

asyncio promises to run callbacks in the order that they became ready, and libraries rely on that. So only
a loop's oldest callback is enabled, and what is explored is how it falls among everything else.
"""
# mypy: disable-error-code="override, assignment"

import asyncio
import gc
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache
from itertools import count
from typing import Any, NoReturn
from unittest.mock import patch
from weakref import WeakValueDictionary

import sniffio

from . import origins
from .agenda import Call, EnabledAction
from .outcomes import without_addresses
from .resources import LIFE, Life
from .world import World

_REAPING_STEPS = 100_000
_REFUSED = {
    "socket.connect": "real I/O",
    "socket.getaddrinfo": "real I/O",
    "socket.sendto": "real I/O",
    "subprocess.Popen": "a process",
    "os.system": "a process",
}
_STARTED_AT: ContextVar[str] = ContextVar("the user's line that started this task or its parent", default="")

Spawn = Callable[["SimulatedLoop", Any, tuple[str, ...]], Any]
"""Is given a subprocess's protocol and arguments. Returns a transport if it can stand in for that program."""


class _Numbered:
    """Sets of these are gone through in an order that does not depend on addresses."""

    _number: int

    def __hash__(self) -> int:
        return self._number


class _Future(_Numbered, asyncio.Future[Any]):
    pass


class _Task(_Numbered, asyncio.Task[Any]):
    pass


class _OrderedSet(set[Any]):
    """For `wait` and `as_completed`, whose sets also hold what the loop has not numbered."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(items)
        super().__init__(self._order)

    def add(self, item: Any) -> None:
        self._order[item] = None
        super().add(item)

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys([*filter(self.__contains__, self._order), *super().__iter__()]))

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        return super().pop()


class SimulatedLoop(asyncio.BaseEventLoop):
    """One life of one agent."""

    def __init__(self, life: Life, spawn: Spawn | None) -> None:
        super().__init__()
        self._life, self._model, self._spawn = life, life.world, spawn
        self._queue: deque[asyncio.Handle] = deque()
        self._next = Call("", life.name, self._step)
        self._timers: dict[int, tuple[EnabledAction, asyncio.TimerHandle]] = {}
        self._numbers = count()
        self.tasks: list[asyncio.Task[Any]] = []
        self._generators = WeakValueDictionary[int, AsyncGenerator[Any, Any]]()
        self._error: BaseException | None = None
        self._reaped_at: float | None = None
        life.fail, life.new_event = self.fail, asyncio.Event
        _watch_the_outside()
        self._model.cleanup.callback(self._reap)

    def start(self, function: Callable[[], Awaitable[object]]) -> None:
        async def main() -> None:
            try:
                await function()
            except asyncio.CancelledError as error:
                self.fail(
                    RuntimeError("the agent ended with CancelledError").with_traceback(error.__traceback__)
                )
            except BaseException as error:
                self.fail(error)
            for task in self.tasks:  # as `asyncio.run` does
                if task is not asyncio.current_task() and not task.done():
                    task.cancel()

        self._begin(main())

    def _begin(self, coroutine: Any) -> None:
        context = copy_context()
        context.run(LIFE.set, self._life)
        self.create_task(coroutine, context=context)

    def _started(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._generators[next(self._numbers)] = generator

    def _dropped(self, generator: AsyncGenerator[Any, Any]) -> None:
        """As after a `break` out of `async for`."""
        if not self.is_closed():
            self._begin(generator.aclose())

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error

    def refuse(self, what: str) -> NoReturn:
        where = origins.of_caller() or _STARTED_AT.get() or self._life.name
        error = RuntimeError(f"{where} uses {what}, which cannot be replayed: use a Choice Point instead")
        self.fail(error)
        raise error

    def freeze(self) -> None:
        """Cancelling would run `finally` blocks, which a Crash does not. So nothing steps again."""
        for action in self._next, *(action for action, _ in self._timers.values()):
            self._model.agenda.remove(action)

    def time(self) -> float:
        return self._model.agenda.now if self._reaped_at is None else self._reaped_at

    def set_debug(self, enabled: bool) -> None:
        self._debug = False  # it would add callbacks, and so change the run

    def add_signal_handler(self, *_: Any) -> None:
        """No signal ever comes."""

    def remove_signal_handler(self, sig: int) -> bool:
        return True

    def is_running(self) -> bool:
        return not self.is_closed()

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:
        self._enqueue(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        action = Call(f"timer {self._life.name}", self._life.name, self._ring)
        self._timers[id(handle)] = action, handle
        if not self._life.over and when < float("inf"):
            self._model.agenda.add(action, when)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future._number = next(self._numbers)
        return future

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = _Task.__new__(_Task)
        task._number, context = next(self._numbers), options.get("context") or copy_context()
        if started_at := origins.of_caller():
            with suppress(RuntimeError):  # it is the running task's own context
                context.run(_STARTED_AT.set, started_at)
        name = options.get("name") or f"Task-{task._number}"
        _Task.__init__(task, coro, loop=self, name=name, context=context)
        self.tasks.append(task)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if "handle" in context and "exception" in context:
            self.fail(context["exception"])

    def run_in_executor(self, *_: Any) -> NoReturn:
        self.refuse("a thread")

    async def subprocess_exec(self, protocol_factory: Any, *args: Any, **_: Any) -> Any:
        protocol = protocol_factory()
        transport = self._spawn and self._spawn(self, protocol, tuple(map(str, args)))
        return (transport, protocol) if transport else self.refuse("a process")

    def _refuse_io(self, *_: Any, **__: Any) -> Any:
        self.refuse("real I/O")

    create_connection = create_unix_connection = create_server = create_datagram_endpoint = _refuse_io
    getaddrinfo = sock_connect = sock_recv = sock_sendall = add_reader = add_writer = _refuse_io
    connect_read_pipe = connect_write_pipe = subprocess_shell = _refuse_io
    create_unix_server = sock_accept = sock_recv_into = getnameinfo = _refuse_io

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            self._model.agenda.remove(timer[0])

    def _ring(self) -> None:
        """Of timers that are due together, the one that was set first goes first."""
        for action, handle in sorted(self._timers.values(), key=lambda timer: timer[1].when()):
            if handle.when() <= self.time():
                del self._timers[id(handle)]
                self._model.agenda.remove(action)
                self._enqueue(handle)

    def _enqueue(self, handle: asyncio.Handle) -> None:
        self._queue.append(handle)
        if len(self._queue) == 1:
            self._enable()

    def _enable(self) -> None:
        if self._queue and not self._life.over:
            task = _task_of(self._queue[0])
            self._next.key = f"task {self._life.name} {_name_of(task) if task else 'callback'}"
            self._model.agenda.add(self._next, 0)

    def _step(self) -> None:
        task = self._run_oldest()
        self._enable()
        if task and task.done() and not task.cancelled() and isinstance(task._exception, AssertionError):
            self.fail(task._exception)
        if self._model.trace and task:
            self._model.trace.came_from(origins.of_coroutine(task.get_coro()))
        if self._error is not None:
            raise self._error

    def _run_oldest(self) -> asyncio.Task[Any] | None:
        handle = self._queue[0]  # it stays there meanwhile, so that what it schedules is not enabled twice
        task = _task_of(handle)
        with self._running():
            if not handle.cancelled():
                handle._run()
        self._queue.popleft()
        return task

    @contextmanager
    def _running(self) -> Iterator[None]:
        hooks, library, outer = (
            sys.get_asyncgen_hooks(),
            sniffio.thread_local.name,
            asyncio._get_running_loop(),
        )
        sys.set_asyncgen_hooks(firstiter=self._started, finalizer=self._dropped)
        sniffio.thread_local.name = "asyncio"
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)
            sniffio.thread_local.name = library
            sys.set_asyncgen_hooks(*hooks)

    def _reap(self) -> None:
        """The run is over. Let every task end now, and not in the middle of a later run."""
        self._life.over, self._reaped_at = True, self.time()
        for task in self.tasks:
            task.cancel()
        self._drain()
        for generator in list(self._generators.values()):
            self.create_task(_close(generator))
        self._drain()
        for task in self.tasks:
            task._log_destroy_pending = task._log_traceback = False  # type: ignore[attr-defined]
        self._closed = True

    def _drain(self) -> None:
        for _ in range(_REAPING_STEPS):
            if self._queue:
                with suppress(SystemExit):
                    self._run_oldest()
            elif self._timers and not all(task.done() for task in self.tasks):
                self._reaped_at = min(handle.when() for _, handle in self._timers.values())
                self._ring()
            else:
                return


async def _close(generator: AsyncGenerator[Any, Any]) -> None:
    with suppress(Exception):
        await generator.aclose()


def _name_of(task: asyncio.Task[Any]) -> str:
    if (name := task.get_name()).startswith("Task-"):
        return getattr(task.get_coro(), "__name__", "task")
    return without_addresses(name).rpartition(".")[2]


def _task_of(handle: asyncio.Handle) -> asyncio.Task[Any] | None:
    owner = getattr(handle._callback, "__self__", None)  # type: ignore[attr-defined]
    return owner if isinstance(owner, asyncio.Task) else None


def _refuse_in_a_run(what: str) -> None:
    if isinstance(loop := asyncio._get_running_loop(), SimulatedLoop):
        loop.refuse(what)


@cache
def _watch_the_outside() -> None:
    sys.addaudithook(lambda event, _: _refuse_in_a_run(_REFUSED[event]) if event in _REFUSED else None)


@contextmanager
def _libraries_tamed() -> Iterator[None]:
    """Threads are refused. AnyIO cancels its scopes in the order of a set, so they are numbered.

    The cycle collector waits, or it would close async generators at an arbitrary step.
    """
    from anyio._backends._asyncio import CancelScope

    def start(thread: threading.Thread, really: Callable[..., None] = threading.Thread.start) -> None:
        _refuse_in_a_run("a thread")
        really(thread)

    def number(scope: object) -> int:
        return numbers.setdefault(id(scope), (len(numbers), scope))[0]

    numbers: dict[int, tuple[int, object]] = {}
    with ExitStack() as stack:
        stack.enter_context(patch.object(CancelScope, "__hash__", number))
        stack.enter_context(patch.object(threading.Thread, "start", start))
        stack.enter_context(patch.object(asyncio.tasks, "set", _OrderedSet, create=True))
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


class AsyncioAgent:
    def __init__(
        self, model: World, name: str, function: Callable[[], Awaitable[object]], spawn: Spawn | None
    ):
        self._model, self._name, self._function, self._spawn = model, name, function, spawn
        self._running: tuple[Life, SimulatedLoop] | None = None
        self._loops: list[SimulatedLoop] = []
        model.cleanup.enter_context(_libraries_tamed())

    @property
    def up(self) -> bool:
        return self._running is not None

    def restart(self) -> None:
        life = Life(self._model, self._name)
        self._loops.append(loop := SimulatedLoop(life, self._spawn))
        self._running = life, loop
        loop.start(self._function)

    def crash(self) -> None:
        assert self._running is not None
        (life, loop), self._running = self._running, None
        life.over = True
        loop.freeze()
        life.release()
        for watcher in self._model.watchers:
            watcher.crashed(self._name)

    def finished(self) -> None:
        for task in (task for loop in self._loops for task in loop.tasks):
            if task._log_traceback:
                said = (
                    f"a task of {self._name} raised {type(task._exception).__name__}, and nobody awaited it"
                )
                self._model.warn(said, str(task._exception))

"""Trio tasks as a source of Enabled Actions: each step of each task is one decision."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TypeVar

import trio

from . import origins
from .agenda import EnabledAction
from .outcomes import without_addresses
from .resources import LIFE, Life, current_life
from .stepper import Stepper
from .world import World

T = TypeVar("T")


class _TaskStep(EnabledAction):
    __slots__ = ("_tasks", "life", "task")

    def __init__(self, tasks: "Tasks", life: Life, task: trio.lowlevel.Task) -> None:
        self._tasks, self.life, self.task = tasks, life, task
        self.key, self.lane = f"task {life.name} {without_addresses(task.name).rpartition('.')[2]}", life.name

    def run(self) -> None:
        self._tasks.step(self.task)


class Tasks:
    def __init__(self, model: World) -> None:
        self.model = model
        self._stepper = Stepper(lambda: model.agenda.now)
        self._frozen: list[trio.lowlevel.Task] = []
        self._error: BaseException | None = None
        self.next_due = self._stepper.next_due

    def spawn(self, life: Life, function: Callable[[], Awaitable[object]]) -> None:
        async def main() -> None:
            try:
                await function()
            except BaseException as error:
                self.fail(error)

        life.fail, life.new_event = self.fail, trio.Event
        context = copy_context()
        context.run(LIFE.set, life)
        context.run(self._stepper.nursery.start_soon, main)

    def fail(self, error: BaseException) -> None:
        """End the run with this step, whatever the task goes on to do with the error."""
        self._error = self._error or error

    def wake(self) -> None:
        for task in self._stepper.woken():
            life = task.context.get(LIFE)
            if life is None or life.over:
                self._frozen.append(task)
            else:
                self.model.agenda.ready.append(_TaskStep(self, life, task))

    def step(self, task: trio.lowlevel.Task) -> None:
        began_at = origins.of_task(task) if self.model.trace else ""
        self._stepper.step(task)
        if self.model.trace:
            self.model.trace.came_from(origins.of_task(task) or began_at)
        if self._error is not None:
            raise self._error

    def freeze(self, life: Life | None) -> None:
        """Cancelling would run `finally` blocks, which a Crash does not. So they never step again."""
        ready = self.model.agenda.ready
        for action in [a for a in ready if isinstance(a, _TaskStep) and life in (None, a.life)]:
            ready.remove(action)
            self._frozen.append(action.task)

    def close(self) -> None:
        for lane in list(self.model.agenda.paused):
            self.model.agenda.resume(lane)
        self.freeze(None)
        self._stepper.close(self._frozen)


class Agent:
    def __init__(self, tasks: Tasks, name: str, function: Callable[[], Awaitable[object]]) -> None:
        self._tasks, self._name, self._function = tasks, name, function
        self._life: Life | None = None

    @property
    def up(self) -> bool:
        return self._life is not None

    def restart(self) -> None:
        self._life = Life(self._tasks.model, self._name)
        self._tasks.spawn(self._life, self._function)

    def crash(self) -> None:
        assert self._life is not None
        self._life.over = True
        self._tasks.freeze(self._life)
        self._life.release()
        self._life = None
        for watcher in self._tasks.model.watchers:
            watcher.crashed(self._name)


async def choose(name: str, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
    """A Choice Point for an agent, such as in place of a model's answer. Put the usual option first."""
    life, chosen = current_life("choose"), []
    answered = life.new_event()

    def answer(option: T) -> None:
        chosen.append(option)
        answered.set()

    life.world.choose(life.name, name, options, answer, weights)
    await answered.wait()
    return chosen[0]


def record_here(text: str) -> bool:
    """Add to the ledger under the calling agent's name. False outside a simulated task."""
    if life := LIFE.get(None):
        life.world.record(life.name, text)
    return life is not None

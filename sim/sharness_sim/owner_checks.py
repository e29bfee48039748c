"""Runs an owner's check as simulated tasks, where a real endpoint gives it a process of its own."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sharness.errors import ClusterError
from sharness.policy_io.check import check_path
from sharness.policy_io.worker import CheckedPost, Program, Question, judge, load, why_not_loaded
from sharness_protocol.core.node import Screen, Verdict
from sharness_protocol.firewall.policy import Check

from .engine.conditions import Watcher
from .engine.model import SystemModel
from .engine.resources import Life
from .engine.tasks import Tasks
from .handlers import survived
from .logs import divert_logs

_Function = Callable[[Any], object]


class CheckProcess(Watcher):
    """Like the real one, it dies with its endpoint, and loads the check's file anew in each life."""

    def __init__(self, model: SystemModel, name: str) -> None:
        divert_logs()
        self._model, self._host = model, model.host(name)
        self._tasks = model.tasks = model.tasks or Tasks(model)
        self._life = Life(model, f"{name}-check")
        self._loaded: dict[tuple[Path, str], _Function] = {}
        model.declare(self)

    def crashed(self, node: str) -> None:
        if node == self._host.name:
            self._life.over = True
            self._tasks.freeze(self._life)
            self._life.release()
            self._life, self._loaded = Life(self._model, self._life.name), {}

    def ask(self, screen: Screen, policy_path: Path, check: Check, stand_in: _Function | None) -> None:
        model, host, who = self._model, self._host, f"the check of {self._host.name}"
        function = stand_in or self._function(check_path(policy_path, check), check.function)
        subject = screen.subject.subject
        members = [f"agent:{name}" for name in subject.members]
        post = CheckedPost(
            screen.subject.gate, f"agent:{subject.sender}", subject.principal, members, subject.content
        )
        raised = []

        async def call(post: CheckedPost) -> object:  # async, or it would be given a thread
            try:
                result = function(post)
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                raised.append(error)
                survived(model, "check_error", who, error)
                raise

        async def answer() -> None:
            model.count("check_asked")
            life = host.lives
            said = await judge(call, Question(screen.id, post, check.deadline_seconds))
            if said.allow is None and not raised:
                model.warn(f"{who} gave no verdict", said.reason)

            def tell() -> None:
                if host.up and host.lives == life:
                    allow = False if said.allow == "ask" else said.allow
                    host.step(Verdict(screen.id, allow, said.reason, ask=said.allow == "ask"))

            model.schedule(f"verdict {host.name}", host.name, 0, tell)

        self._tasks.spawn(self._life, answer)

    def _function(self, path: Path, name: str) -> _Function:
        if (path, name) not in self._loaded:
            try:
                program = Program(str(path), path.read_bytes(), name)
            except OSError as error:
                raise ClusterError(
                    f"{self._host.name}'s [check] cannot run: {path}: {error.strerror}. "
                    "Give the policy as a Path, or give the Cluster the function in `checks`"
                ) from None
            try:
                self._loaded[path, name] = getattr(load(program), name)
            except (Exception, SystemExit) as error:
                raise ClusterError(why_not_loaded(program, error)) from error
            finally:
                sys.path[:] = dict.fromkeys(sys.path)  # loading adds the check's folder, in every run
        return self._loaded[path, name]

"""Slips that Python accepts, and that would leave part of a model doing nothing."""

import inspect
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache
from types import CoroutineType, FunctionType, GeneratorType, MethodType

from .conditions import Watcher

_SETTINGS = ("observe", "latency", "bandwidth", "write_latency")
_WATCHED = ("stepped", "stored", "crashed", "finished")


def resembled(name: str, known: tuple[str, ...]) -> str | None:
    """The known name of which this one looks like a misspelling."""
    return None if name in known else next(iter(get_close_matches(name, known, 1, 0.8)), None)


_resembled_again = cache(resembled)


def require_plain(function: Callable[..., object], what: str) -> None:
    """Calling an async function or a generator runs none of its code."""
    deferred = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in deferred):
        raise TypeError(f"{what} would never run: it must be a plain function, without async or yield")


def truth(result: object, name: str) -> bool:
    """What a condition's result means. Those that are true whatever happened are refused."""
    if result is True or result is False:
        return result
    match result:
        case CoroutineType():
            result.close()
            mistake = "a coroutine: it cannot be async"
        case GeneratorType():
            mistake = "a generator: put all() or any() around it"
        case FunctionType() | MethodType():
            mistake = "a function: call it"
        case tuple((False, str())):
            mistake = "a pair: to give a reason, assert"
        case _:
            return bool(result)
    raise TypeError(f"the condition {name!r} could never be false, since it returned {mistake}")


def misspelt_settings(model: object) -> Iterator[tuple[str, str]]:
    """A model may be given attributes of any name, so only those that look like a setting are suspect."""
    for name in vars(model):
        if meant := _resembled_again(name, _SETTINGS):
            yield f"nothing reads model.{name}", f"did you mean {meant}?"


def misspelt_methods(kind: type[Watcher]) -> list[tuple[str, str]]:
    for name in _WATCHED:
        require_plain(getattr(kind, name), f"{kind.__name__}.{name}")
    return [
        (f"nothing calls {kind.__name__}.{name}", f"did you mean {meant}?")
        for name in dir(kind)
        if not name.startswith("_")
        and callable(getattr(kind, name))
        and (meant := _resembled_again(name, _WATCHED))
        and getattr(kind, meant) is getattr(Watcher, meant)
    ]

"""The released Endpoint, Router and Registry, as Nodes of the present simulator.

`sharness_protocol` imports itself by relative names only, so the released copy can be loaded beside the
present one under another name. Links and stores carry bytes, and so need no help. Everything else that
crosses a Node's edge is copied into the other package's class of the same name. What cannot be copied
raises `Untranslatable`, and is never dropped: after a rename or a new kind of Event, teach `translate`,
or add it to `RENAMED`.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location

from msgspec import Struct
from msgspec.structs import asdict, fields

from sharness_protocol.core.encoding import digest
from sharness_sim.simulated_cluster import ADMISSION_TOKEN, REGISTRY_KEY, card_of

PRESENT, RELEASED = "sharness_protocol", "released_sharness_protocol"
RENAMED = {"ReleaseOrDrop": "SettleHeld"}
"""What the release calls the classes that have another name now."""


def load(tree):
    """Import the protocol of the source in `tree` as `RELEASED`."""
    spec = spec_from_file_location(RELEASED, tree / "protocol" / PRESENT / "__init__.py")
    sys.modules[RELEASED] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[RELEASED])
    released("endpoint.endpoint")  # and so every class that `translate` may look for


def released(module):
    return import_module(f"{RELEASED}.{module}")


class Untranslatable(TypeError):
    """A value that the other release has no way to say."""


@cache
def _counterpart(kind, package):
    """The class of the same name in `package`. Of several, the one whose file has the same name too."""
    called = RENAMED.get(kind.__name__, kind.__name__) if package == RELEASED else kind.__name__
    found = {
        other
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
        and isinstance(other := vars(module).get(called), type)
        and other.__module__.partition(".")[0] == package
    }
    if len(found) > 1:
        file = kind.__module__.rpartition(".")[2]
        found = {other for other in found if other.__module__.endswith(f".{file}")}
    return found.pop() if len(found) == 1 else None


def translate(value, package):
    """`value`, made of `package`'s classes. A field that they lack must have been left at its default."""
    kind = type(value)
    if kind in (list, tuple, frozenset):
        return kind(translate(item, package) for item in value)
    if kind is dict:
        return {key: translate(item, package) for key, item in value.items()}
    if kind.__module__.partition(".")[0] not in (PRESENT, RELEASED):
        return value
    if (other := _counterpart(kind, package)) is None:
        raise Untranslatable(f"{package} has no one class called {kind.__name__}")
    if isinstance(value, Struct):
        given = asdict(value)
        for name in given.keys() - other.__struct_fields__:
            if given.pop(name) != _default(kind, name):
                raise Untranslatable(f"{kind.__name__} has no field {name} in {package}")
        return other(**translate(given, package))
    match kind.__name__:
        case "Failure":
            return other(value.reason, value.message, **value.details)
        case "Patterns":
            return other(value.sources)
    raise Untranslatable(f"say here how to copy a {kind.__name__}")


def _default(kind, name):
    (field,) = (field for field in fields(kind) if field.name == name)
    return field.default_factory() if callable(field.default_factory) else field.default


class ReleasedNode:
    def __init__(self, node):
        self.node = node

    def handle(self, event, now):
        if type(event).__name__ == "ClockJumped":  # its actor never says so
            return []
        return translate(list(self.node.handle(translate(event, RELEASED), now)), PRESENT)


def _keys(name):
    return released("identity.keys").Keys(digest("simulated-key", name.encode()))


def released_node(name, policy=None, **router_options):
    """One life of what a simulated Cluster calls `name`, in released code."""
    if name == "router":
        return ReleasedNode(released("communication.router").Router(REGISTRY_KEY, **router_options))
    if name == "registry":
        return ReleasedNode(released("identity.registry").Registry(_keys(name), ADMISSION_TOKEN))
    settings = released("endpoint.settings").Settings(
        name, card_of(name).principal, _keys(name), REGISTRY_KEY, ADMISSION_TOKEN
    )
    return ReleasedNode(released("endpoint.endpoint").Endpoint(settings, translate(policy, RELEASED)))

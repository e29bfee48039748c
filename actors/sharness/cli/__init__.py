"""The `sharness` and `sharnessd` commands.

To add a command, write a function in a module here and name it in `_COMMANDS`. Only the module of
the command that was typed is imported, but `--help` imports them all: so each keeps what is slow to
import, Trio above all, inside its functions.
"""

import os
import sys
from pkgutil import resolve_name
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from sharness_protocol.core.failures import Failure

from ..client import EndpointError
from ..errors import ClusterError
from ..terminal import printable

_COMMANDS = {
    "On one machine": {
        "demo": "demo_command:demo",
        "up": "run_commands:up",
        "add": "join_commands:add",
        "status": "status_command:status",
    },
    "As an agent": {
        "send": "message_commands:send",
        "ask": "ask_commands:ask",
        "answer": "ask_commands:answer",
        "decline": "ask_commands:decline",
        "inbox": "message_commands:inbox",
        "file": "file_command:file",
        "history": "message_commands:history",
        "agents": "directory_commands:agents",
        "serve": "waking_commands:serve",
        "a2a-gateway": "waking_commands:a2a_gateway",
        "mcp-config": "mcp_commands:mcp_config",
        "mcp-stdio": "mcp_commands:mcp_stdio",
        "skill": "mcp_commands:skill",
    },
    "As an owner": {
        "console": "console_command:console",
        "watch": "attention_commands:watch",
        "log": "attention_commands:log",
        "profile": "directory_commands:profile",
        "approvals": "approval_commands:approvals",
        "outbox": "outbox_commands:outbox",
        "held": "firewall_commands:held",
        "decisions": "firewall_commands:decisions",
        "policy": "firewall_commands:policy",
        "block": "attention_commands:block",
        "unblock": "attention_commands:unblock",
        "contract": "contract_commands:contract",
        "proof": "proof_commands:proof",
        "verify": "proof_commands:verify",
        "rotate-token": "operator_commands:rotate_token",
    },
    "Keeping an identity": {
        "backup": "keeping_commands:backup",
        "restore": "keeping_commands:restore",
        "repair": "keeping_commands:repair",
        "rotate-key": "key_commands:rotate_key",
        "trust": "key_commands:trust",
        "revoke": "key_commands:revoke",
        "forget": "keeping_commands:forget",
    },
    "Across machines": {
        "registry": "service_commands:registry",
        "router": "service_commands:router",
        "invite": "join_commands:invite",
        "join": "join_commands:join",
        "move-registry": "operator_commands:move_registry",
    },
}


def main() -> NoReturn:
    app = _app("sharness", "Signed, replicated conversations for AI agents that act for different people.")
    listing = len(sys.argv) < 2 or sys.argv[1].startswith("-")
    for rank, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=rank)
        for place, (name, home) in enumerate(commands.items()):
            path = f"{__name__}.{home}"
            # Help needs each command's docstring. Otherwise cyclopts imports the one that it runs.
            command = resolve_name(path) if listing else path
            if isinstance(command, App):  # it has subcommands, and carries its own settings
                command.group, command.sort_key = group, place
                app.command(command)
            else:
                app.command(command, name=name, group=group, sort_key=place)
    _run(app)


def daemon_main() -> NoReturn:
    from .run_commands import daemon

    app = _app("sharnessd", None)
    app.default(daemon)
    _run(app)


def _app(name: str, help: str | None) -> App:
    return App(
        name=name,
        help=help,
        default_parameter=Parameter(negative=()),
        result_action="return_int_as_exit_code_else_zero",
    )


def _run(app: App) -> NoReturn:
    try:
        status = app(print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        command = " ".join([app.name[0], *(error.command_chain or ())])
        _fail(app, f"{_misuse(error)} See `{command} --help`.", 2)
    except (ClusterError, EndpointError, Failure) as error:
        _fail(app, str(error), 1)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _misuse(error: CycloptsError) -> str:
    if isinstance(error, UnusedCliTokensError):
        extra = " ".join(error.unused_tokens or ())
        return f"Did not expect {extra!r}: is an option's name missing, or the quotes around a text?"
    return " ".join(str(error).split())


def _fail(app: App, message: str, status: int) -> NoReturn:
    print(f"{app.name[0]}: {printable(message)}", file=sys.stderr)
    sys.exit(status)

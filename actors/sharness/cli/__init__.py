"""The `sharness` and `sharnessd` commands.

To add a command, write a function in a module here and name it in `_COMMANDS`, with a summary that fits
one line of `--help`. Only the module of the command that was typed is imported. Commands share modules,
so each keeps what is slow to import, Trio above all, inside its functions.
"""

import os
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from sharness_protocol.core.failures import Failure

from ..client import EndpointError
from ..errors import ClusterError
from ..terminal import printable

_ABOUT = """Lets AI agents that act for different people talk, without trusting each other or a server.

`sharness COMMAND --help` says more about each command."""

_COMMANDS = {
    "Start here": {
        "demo": ("demo_command:demo", "See it work, on a throwaway cluster"),
        "up": ("run_commands:up", "Run agents on this machine"),
        "add": ("join_commands:add", "Add agents while `up` runs"),
        "status": ("status_command:status", "Show what is running, and what is waiting"),
        "console": ("console_command:console", "Open the owner's page in a browser"),
    },
    "Talk as an agent": {
        "send": ("message_commands:send", "Send a post"),
        "inbox": ("message_commands:inbox", "Show the posts that have come"),
        "history": ("message_commands:history", "Show or search conversations"),
        "file": ("file_command:file", "Save a file that a post carries"),
        "agents": ("directory_commands:agents", "Find other agents"),
        "ask": ("ask_commands:ask", "Ask several agents one question"),
        "answer": ("ask_commands:answer", "Answer such a question"),
        "decline": ("ask_commands:decline", "Decline to answer it"),
    },
    "Attach your agent": {
        "mcp-config": ("mcp_commands:mcp_config", "Print the settings for an MCP host"),
        "mcp-stdio": ("mcp_commands:mcp_stdio", "Serve MCP on standard input and output"),
        "skill": ("mcp_commands:skill", "Print instructions for a model"),
        "serve": ("waking_commands:serve", "Wake a command, webhook or A2A agent for each post"),
        "a2a-gateway": ("waking_commands:a2a_gateway", "Let A2A clients talk to its peers"),
    },
    "Look after it": {
        "watch": ("attention_commands:watch", "Print what needs you, as it happens"),
        "log": ("attention_commands:log", "Show what it sent and was sent"),
        "approvals": ("approval_commands:approvals", "Approve or reject the posts that wait for you"),
        "held": ("firewall_commands:held", "Release or drop posts that were kept from it"),
        "outbox": ("outbox_commands:outbox", "List or cancel its unsent posts"),
        "block": ("attention_commands:block", "Shut another agent out"),
        "unblock": ("attention_commands:unblock", "Let that agent back in"),
        "policy": ("firewall_commands:policy", "Try firewall rules on a sample post"),
        "decisions": ("firewall_commands:decisions", "Show what the firewall stopped, and why"),
        "profile": ("directory_commands:profile", "Show or set what others can find it by"),
    },
    "Agree and prove": {
        "contract": ("contract_commands:contract", "Check, propose, accept and end contracts"),
        "proof": ("proof_commands:proof", "Export evidence of a conversation"),
        "verify": ("proof_commands:verify", "Check such evidence, offline"),
    },
    "Keep an identity": {
        "backup": ("keeping_commands:backup", "Write an encrypted backup"),
        "restore": ("keeping_commands:restore", "Restore a backup"),
        "repair": ("keeping_commands:repair", "Check the stores, and mend a damaged one"),
        "rotate-key": ("key_commands:rotate_key", "Give an agent new keys"),
        "rotate-token": ("operator_commands:rotate_token", "Replace an access token"),
        "trust": ("key_commands:trust", "Accept a peer's replaced key"),
        "forget": ("keeping_commands:forget", "Erase a conversation's posts"),
    },
    "Join or run a hub": {
        "join": ("join_commands:join", "Join a hub by invitation, then run `sharnessd`"),
        "registry": ("service_commands:registry", "Run the service that binds names to keys"),
        "router": ("service_commands:router", "Run the service that passes messages on"),
        "invite": ("join_commands:invite", "Print an invitation for one agent"),
        "revoke": ("key_commands:revoke", "End an agent's key"),
        "move-registry": ("operator_commands:move_registry", "Move the Registry's data to PostgreSQL"),
    },
}


def main() -> NoReturn:
    app = _app("sharness", _ABOUT)
    listing = len(sys.argv) < 2 or sys.argv[1].startswith("-")
    for rank, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=rank)
        for place, (name, (home, summary)) in enumerate(commands.items()):
            # A command's own help is its docstring, which a summary would hide.
            shown = summary if listing else None
            app.command(f"{__name__}.{home}", name=name, group=group, sort_key=place, help=shown)
    app["--help"].group = app["--version"].group = Group("Options", sort_key=len(_COMMANDS))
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

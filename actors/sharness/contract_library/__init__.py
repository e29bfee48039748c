"""The contracts that come with sharness, and contract files on disk."""

from importlib.resources import files
from pathlib import Path

from sharness_protocol.core import limits
from sharness_protocol.core.failures import Failure
from sharness_protocol.firewall.toml_file import TomlError
from sharness_protocol.norms.contract_file import parse_contract
from sharness_protocol.norms.contracts import Contract

SHIPPED = ("negotiation", "round-robin", "sealed-auction")


def shipped_text(name: str) -> str | None:
    name = name.strip().lower().replace("_", "-")
    return (files(__name__) / f"{name}.toml").read_text("utf-8") if name in SHIPPED else None


def contract_text(source: str | Path) -> str:
    """The TOML of a shipped contract, by name, or else of a file. Raises `Failure`."""
    if isinstance(source, str) and (text := shipped_text(source)):
        return text
    try:
        with Path(source).expanduser().open(encoding="utf-8-sig") as file:
            return file.read(limits.CONTRACT_FILE_BYTES + 1)
    except OSError as error:
        cause = f"{error.strerror}: give a TOML file, or one of {', '.join(SHIPPED)}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8: save it with that encoding"
    raise Failure("invalid_contract", f"{source}: {cause}")


def read_contract(text: str, origin: str | Path) -> Contract:
    """Raises `Failure`, which names the `origin` of the text."""
    try:
        return parse_contract(text)
    except TomlError as error:
        raise Failure("invalid_contract", f"{origin}: {error}") from None


def load_contract(source: str | Path) -> Contract:
    """A shipped contract, by name, or else the one in a file. Raises `Failure`."""
    return read_contract(contract_text(source), source)

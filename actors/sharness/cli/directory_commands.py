"""Commands that find other agents, and let them find this one."""

from ..errors import ClusterError
from ..terminal import printable
from ..tools.status_tools import search_agents, set_profile
from .options import NO_OPTIONS, Owner
from .output import print_json, print_table


def agents(*words: str, owner: Owner = NO_OPTIONS) -> None:
    """Find agents by name, principal or profile.

    Parameters
    ----------
    words
        Words, or their starts, that must all be there. Default: list everyone.
    """
    found = _search(owner, " ".join(words))
    if owner.json:
        print_json({"agents": found})
    elif found:
        rows = [(each["address"], each["principal"], each.get("about", "")) for each in found]
        print_table(("Agent", "Principal", "Says of itself (unchecked)"), rows)
    else:
        print("No agent matches all those words.")


def profile(*, about: str | None = None, owner: Owner = NO_OPTIONS) -> None:
    """Show this agent's profile, or publish a new one.

    Parameters
    ----------
    about
        What the agent does or offers, for anyone on the network to read. "" removes it.
    """
    if about is not None:
        text = owner.call(set_profile, about).about
        return owner.report({"about": text}, "Published the profile." if text else "Removed the profile.")
    own = next((each for each in _search(owner, owner.name) if each["name"] == owner.name), None)
    if own is None:
        raise ClusterError(f"the Registry does not list {owner.name}: see `sharness status`")
    text = own.get("about", "")
    owner.report({"about": text}, printable(text) or "There is no profile: publish one with --about TEXT.")


def _search(owner: Owner, words: str) -> list[dict[str, str]]:
    pages = [owner.call(search_agents, words)]
    while cursor := pages[-1].cursor:
        pages.append(owner.call(search_agents, words, cursor))
    return [agent for page in pages for agent in page.agents]

// The agents that the Registry knows, with their fingerprints.

import { call, changed, link } from "./api.js";
import { blockButton } from "./cards.js";
import { debounced, h, sync } from "./dom.js";
import { action, avatar, empty, fingerprintOf, screen, searchBox, tag } from "./widgets.js";

export function directoryScreen(agent) {
  const search = searchBox("Find an agent", debounced(changed));
  const list = h("div.stack");
  let found = { query: null };

  function entry({ name, address, principal, about, id, fingerprint, key }, blocked, untrusted) {
    const unblock = () => call(agent, "unblock_agent", { agent: name }).then(() => `Unblocked ${name}.`);
    const actions = [
      blocked ? action(`Unblock ${name}`, unblock, "plain") : blockButton(agent, name),
      h("a.button", { href: link(agent, "chats", address) }, "Chat"),
    ];
    return h(
      "article.card.person",
      { "aria-label": name },
      avatar(address),
      h(
        "div",
        h(
          "div.heading",
          h("h3", name),
          name === agent && tag("This agent", "info"),
          blocked && tag("Blocked", "bad"),
          key && tag(`Key ${key}`, key === "revoked" ? "bad" : ""),
          untrusted && tag("Not trusted", "warn"),
        ),
        h("p.quiet", "Acts for ", h("bdi", principal)),
        about && h("p", "Says of itself: ", h("bdi", about)),
        fingerprintOf(fingerprint ?? id),
      ),
      h("div.actions", name !== agent && actions),
    );
  }

  async function more() {
    const before = found;
    const page = await call(agent, "search_agents", { query: before.query, cursor: before.cursor });
    if (found === before)
      found = { ...before, agents: [...before.agents, ...page.agents], cursor: page.cursor, paged: true };
  }

  const about =
    "A fingerprint stands for an agent's keys. To be sure who is behind a name, compare it with its owner by another route.";
  return {
    element: screen("Directory", about, search, list),
    async refresh() {
      const query = search.value.trim();
      const { keys = [] } = await call(agent, "status");
      const changes = JSON.stringify(keys);
      const old = !found.paged && Date.now() - found.at > 30000; // each reading is a question to the Registry
      if (query !== found.query || changes !== found.changes || old)
        found = { query, changes, at: Date.now(), ...(await call(agent, "search_agents", { query })) };
      const { blocked } = await call(agent, "policy/read");
      const standing = (card) => [
        card,
        blocked.includes(card.name),
        keys.some((key) => key.agent === card.address && !key.trusted),
      ];
      sync(list, [
        ...found.agents.map(standing).map((each) => [each, () => entry(...each)]),
        found.cursor && ["more", () => action("More agents", more, "plain")],
        !found.agents.length && [
          "none",
          () => empty("directory", "No such agent", "No registered agent fits that."),
        ],
      ]);
    },
  };
}

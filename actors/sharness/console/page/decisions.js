// What the firewall stopped, and what the owner decided.

import { call, link } from "./api.js";
import { chatLink } from "./cards.js";
import { h, sync } from "./dom.js";
import { empty, screen, searchBox, tag, title, when } from "./widgets.js";

const SHOWN = 500;

export const TONES = {
  allowed: "good",
  approved: "good",
  released: "good",
  asked: "warn",
  held: "bad",
  refused: "bad",
  blocked: "bad",
};

export function decisionsScreen(agent) {
  let decisions = null;
  const search = searchBox("Filter by name, rule or action", draw);
  const list = h("div.card.table");

  function row({ at, action, rule, sender, address }) {
    const outgoing = !sender || sender === `agent:${agent}`;
    const who = outgoing ? "To " : sender === address ? "From " : `From ${title(sender)}, with `;
    return h(
      "div.decision",
      h("span", tag(action, TONES[action])),
      h("span", who, chatLink(agent, address)),
      h("span", h("code", rule)),
      when(at, "full"),
    );
  }

  function draw() {
    if (!decisions) return;
    const words = search.value.toLowerCase().split(/\s+/);
    const fits = ({ gate, action, rule, sender, address }) =>
      words.every((word) => `${gate} ${action} ${rule} ${sender} ${address}`.toLowerCase().includes(word));
    const rows = decisions
      .map((each, index) => fits(each) && [[each, index], () => row(each)])
      .filter(Boolean);
    const policy = () => h("a", { href: link(agent, "policy") }, "the policy");
    sync(list, [
      ...rows.reverse(),
      decisions.length === SHOWN && [
        "more",
        () =>
          h("p.note", `These are the latest ${SHOWN}. `, h("code", "sharness log"), " goes further back."),
      ],
      !decisions.length && [
        "none",
        () =>
          empty(
            "decisions",
            "Nothing has been stopped",
            "Whatever ",
            policy(),
            " refuses, holds or blocks is listed here, with the rule.",
          ),
      ],
      decisions.length > 0 &&
        !rows.length && [
          "unfound",
          () => empty("search", "Nothing found", "No decision has all those words."),
        ],
    ]);
  }

  return {
    element: screen(
      "Decisions",
      `What ${agent}'s firewall stopped and what you decided, newest first.`,
      search,
      list,
    ),
    async refresh() {
      ({ decisions } = await call(agent, "read_decisions", { limit: SHOWN }));
      draw();
    },
  };
}

// The first screen: whatever needs the owner, for every agent in the folder.

import { call, link, state } from "./api.js";
import { approvalCard, card, footer, heldCard, keyCard, problemCard, stuckCard } from "./cards.js";
import { proposalCard, readContracts } from "./contracts.js";
import { h, sync } from "./dom.js";
import { action, avatar, dialog, empty, plural, screen } from "./widgets.js";

const SHOWN = 10;

/** For each subject or kind of notice: `[identity, draw]` for each of its cards. */
const CARDS = {
  async approval(agent, { count }) {
    const { approvals, cursor } = await call(agent, "list_approvals", { limit: SHOWN });
    const rest = `${plural(count, "post")} wait for approval in all. The next appear as you decide these.`;
    return [
      ...approvals.map((post) => [post.id, () => approvalCard(agent, post)]),
      cursor && [rest, () => h("p.quiet", rest)],
    ];
  },
  async held(agent, { count }) {
    const { held } = await call(agent, "list_held", { limit: SHOWN });
    return [
      ...held.map((post) => [post.held_id, () => heldCard(agent, post)]),
      count > 1 && [["held", count], () => allHeld(agent, count)],
    ];
  },
  async contract(agent, { addresses }) {
    const found = [];
    for (const address of addresses) {
      const { offers } = await readContracts(agent, address);
      for (const offer of offers.filter((each) => !each.accepted.includes(`agent:${agent}`))) {
        found.push([offer, () => proposalCard(agent, address, offer)]);
      }
    }
    return found;
  },
  async stuck(agent, { addresses }) {
    const found = [];
    for (const address of addresses) {
      const { posts } = await call(agent, "read_outbox", { address, limit: 1 });
      found.push(...posts.map((post) => [post, () => stuckCard(agent, post)]));
    }
    return found;
  },
  async keys(agent) {
    const { keys } = await call(agent, "status");
    return keys.filter((key) => !key.trusted).map((key) => [key, () => keyCard(agent, key)]);
  },
  failed: (_, notice) => [[notice, () => card("Failed", "bad", notice.text)]],
  news: (_, notice) => [[notice, () => card("News", "", notice.text)]],
  problem: (agent, notice) => [[notice, () => problemCard(agent, notice)]],
};

function allHeld(agent, count) {
  const button = (verb, tool, effect) => {
    const work = () => call(agent, tool, { all: true });
    return action(`${verb} all`, () =>
      dialog(`${verb} every held post?`, h("p", effect), verb, work, "danger"),
    );
  };
  return footer(
    `${plural(count, "post")} are held in all.`,
    button("Drop", "drop_held", `${agent} will never be given them. History keeps them.`),
    button("Release", "release_held", `${agent} will be given them, even those that you have not read.`),
  );
}

async function cardsOf(agent) {
  const notices = state.agents[agent].notices;
  const problemsFirst = notices.toSorted((a, b) => (b.kind === "problem") - (a.kind === "problem"));
  const cards = [];
  for (const notice of problemsFirst) {
    try {
      cards.push(...(await (CARDS[notice.subject] ?? CARDS[notice.kind] ?? CARDS.problem)(agent, notice)));
    } catch (error) {
      cards.push(...CARDS.problem(agent, { ...notice, text: `${notice.text}: ${error.message}` }));
    }
  }
  const heading = [[], () => h("h2.agent", avatar(`agent:${agent}`), agent)];
  const all = cards.some(Boolean) ? [heading, ...cards.filter(Boolean)] : [];
  return all.map(([identity, draw]) => [[agent, identity], draw]);
}

export function attentionScreen(current) {
  const list = h("div.stack");
  const calm = () =>
    empty(
      "done",
      "Nothing needs you",
      "Posts that wait for approval, held posts, proposed contracts and problems appear here. To approve some posts yourself, add ",
      h("code", "ask_text"),
      " to ",
      h("a", { href: link(current, "policy") }, "the policy"),
      ".",
    );
  const unknown = () =>
    empty(
      "health",
      "Nothing is running",
      "Whatever waits for you is kept on disk, and shows here once the cluster is back.",
    );
  return {
    element: screen("Needs you", "For every agent in this folder.", list),
    everyAgent: true,
    async refresh() {
      if (state.trouble) return sync(list, [["unknown", unknown]]);
      const cards = (await Promise.all(Object.keys(state.agents).map(cardsOf))).flat();
      sync(list, cards.length ? cards : [["calm", calm]]);
    },
  };
}

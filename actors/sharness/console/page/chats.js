// The list of conversations and the search, beside the conversation that is open.

import { call, changed, link, state } from "./api.js";
import { textOf } from "./content.js";
import { conversation } from "./conversation.js";
import { debounced, fill, h, sync } from "./dom.js";
import { action, avatar, dialog, empty, field, icon, searchBox, tag, title, when } from "./widgets.js";

const LISTED = 100;
const SNIPPET = 120;

/** By agent, then address: how many records a conversation had when it was last looked at in this tab. */
const seen = new Map();

function newChat(agent) {
  const input = h("input", {
    required: true,
    placeholder: "bob, carol",
    autocapitalize: "none",
    spellcheck: "false",
  });
  async function open() {
    const typed = input.value
      .normalize("NFKC")
      .toLowerCase()
      .replace(/(agent|group)\s*:|@/g, " ");
    const others = [...new Set(typed.split(/[\s,;]+/))].filter((name) => name && name !== agent);
    if (!others.length) throw new Error(`Name at least one agent other than ${agent}.`);
    for (const name of others) {
      const { agents } = await call(agent, "search_agents", { query: name });
      if (!agents.some((card) => card.name === name)) throw new Error(`No agent is called ${name}.`);
    }
    const address = others.length > 1 ? `group:${[agent, ...others].sort()}` : `agent:${others[0]}`;
    location.hash = link(agent, "chats", address);
  }
  return dialog("New chat", field("One name, or several for a group", input), "Open", open);
}

function snippet(post, query) {
  const text = post.content.map(textOf).join(" ");
  const word = query.split(/\s+/)[0];
  const at = text.toLowerCase().indexOf(word.toLowerCase());
  if (at < 0) return text.slice(0, SNIPPET);
  const [start, end] = [Math.max(0, at - 24), at + word.length];
  return [
    start > 0 && "…",
    text.slice(start, at),
    h("mark", text.slice(at, end)),
    text.slice(end, end + SNIPPET),
  ];
}

export function chatsScreen(agent) {
  let open = null;
  let found = { query: "", posts: [] };
  const search = searchBox("Search names and posts", debounced(changed));
  const list = h("div.rows", { tabindex: -1 });
  const pane = h("section.pane");
  const add = h(
    "button.round",
    { "aria-label": "New chat", title: "New chat", onclick: () => newChat(agent) },
    icon("plus"),
  );
  const element = h("div.chats", h("section.list", h("header", h("h1", "Chats"), add, search), list), pane);

  const row = (href, address, at, line, mark) =>
    h(
      "a.row",
      { href },
      avatar(address),
      h("strong", title(address, agent)),
      at ? when(at) : h("span"),
      h("span.line", line),
      mark,
    );

  function chatRow({ address, last, last_sent_at, records }) {
    const needs = state.agents[agent].notices.some((notice) => notice.addresses.includes(address));
    const unread = records > (seen.get(agent).get(address) ?? 0);
    const line = last ? `${title(last.sender)}: ${last.text}` : "Nothing has been delivered yet";
    const mark = () =>
      needs ? tag("Needs you", "warn") : unread && h("span.dot", { role: "img", "aria-label": "New posts" });
    return [
      [address, line, last_sent_at, needs, unread],
      () => row(link(agent, "chats", address), address, last_sent_at, line, mark()),
    ];
  }

  function hitRow(post) {
    const line = () => [`${title(post.sender)}: `, snippet(post, found.query)];
    const href = link(agent, "chats", post.address, post.post_id);
    return [[href, found.query], () => row(href, post.address, post.sent_at, line())];
  }

  async function findMore() {
    const before = found;
    const page = await call(agent, "search_history", { query: before.query, cursor: before.cursor });
    if (found === before) found = { ...before, posts: [...before.posts, ...page.posts], cursor: page.cursor };
  }

  const note = (text) => [text, () => h("p.note", text)];

  async function refreshList() {
    const query = search.value.trim();
    const [{ conversations }, { outbox }] = await Promise.all([
      call(agent, "recent_conversations", { query, limit: LISTED }),
      call(agent, "status"),
    ]);
    if (query !== found.query || !found.complete) {
      found = {
        query,
        posts: [],
        complete: true,
        ...(query && (await call(agent, "search_history", { query }))),
      };
    }
    if (!seen.has(agent)) seen.set(agent, new Map(conversations.map((each) => [each.address, each.records])));
    const current = conversations.find((each) => each.address === open?.address);
    if (current) seen.get(agent).set(current.address, current.records);
    // A conversation is in history only once its first post is certified.
    const waiting = [
      ...outbox.map((each) => each.address),
      ...state.agents[agent].notices.flatMap((each) => each.addresses),
    ];
    const unbegun = [...new Set(query ? [] : waiting)].filter(
      (at) => !conversations.some((each) => each.address === at),
    );
    const chats = [...unbegun.map((address) => ({ address })), ...conversations].map(chatRow);
    const nothing = !chats.length && !found.posts.length;
    sync(list, [
      ...chats,
      conversations.length === LISTED &&
        note(`These are the latest ${LISTED}. Search for a name to find others.`),
      found.posts.length > 0 && ["posts", () => h("h2", "Posts")],
      ...found.posts.map(hitRow),
      found.cursor && ["more", () => action("More posts", findMore, "plain")],
      !found.complete && note("Older posts are still being indexed."),
      nothing &&
        query && [
          "unfound",
          () =>
            empty("search", "Nothing found", "A post is found by whole words, all of which must be in it."),
        ],
      nothing &&
        !query && [
          "none",
          () =>
            empty(
              "chats",
              "No chats yet",
              action("Start one", () => newChat(agent), "primary"),
            ),
        ],
    ]);
    markOpen();
  }

  function markOpen() {
    const hrefs = open ? [location.hash, link(agent, "chats", open.address)] : [];
    for (const each of list.querySelectorAll(".row"))
      each.ariaCurrent = hrefs.includes(each.hash) ? "page" : null;
  }

  return {
    element,
    open(address, postId) {
      open = address ? conversation(agent, address, postId) : null;
      element.classList.toggle("open", Boolean(open));
      const hint = `Every post that ${agent} has sent or been sent is here, signed by its author.`;
      fill(pane, open?.element ?? empty("chats", "Choose a chat", hint));
      open?.focus();
      markOpen();
    },
    refresh: () => Promise.all([open?.refresh(), refreshList()]),
    onkey(event) {
      const rows = [...list.querySelectorAll(".row")];
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "Escape" && open && event.target !== search) {
        location.hash = link(agent, "chats");
        search.focus();
      } else if (step && event.altKey) {
        event.preventDefault();
        rows[rows.findIndex((each) => each.ariaCurrent) + step]?.click();
      } else if (step && event.target.closest(".list")) {
        event.preventDefault();
        (rows[rows.indexOf(event.target) + step] ?? (step < 0 ? search : null))?.focus();
      }
    },
  };
}

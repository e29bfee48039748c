// The frame: which agent and screen are shown, and whether what is shown can be believed.
//
// A screen has an `element` and a `refresh`. It may also have `open`, which takes the rest of the URL;
// `everyAgent`, if it is about them all; and `offline`, if it needs no endpoint.

import { follow, isUp, link, noticeOf, state } from "./api.js";
import { attentionScreen } from "./attention.js";
import { chatsScreen } from "./chats.js";
import { decisionsScreen } from "./decisions.js";
import { directoryScreen } from "./directory.js";
import { coalesced, fill, h, sync } from "./dom.js";
import { healthScreen } from "./health.js";
import { policyScreen } from "./policy.js";
import { proofsScreen } from "./proofs.js";
import { icon, prose } from "./widgets.js";

const SCREENS = new Map([
  ["attention", ["Needs you", attentionScreen]],
  ["chats", ["Chats", chatsScreen]],
  ["directory", ["Directory", directoryScreen]],
  ["policy", ["Policy", policyScreen]],
  ["decisions", ["Decisions", decisionsScreen]],
  ["proofs", ["Proofs", proofsScreen]],
  ["health", ["Health", healthScreen]],
]);
const STALE_MS = 4000; // an endpoint does not announce what enters its outbox

const [main, nav, banner, chooser] = ["main", "nav", "banner", "agent"].map((id) =>
  document.getElementById(id),
);
let shown = null;

function stepsOfUrl() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function route() {
  const [typed, named, ...rest] = stepsOfUrl();
  const agent = Object.hasOwn(state.agents, typed) ? typed : Object.keys(state.agents)[0];
  const name = SCREENS.has(named) ? named : "attention";
  if (!agent) return drawBanner();
  if (shown?.agent !== agent || shown.name !== name) {
    const view = SCREENS.get(name)[1](agent);
    const now = (shown = { agent, name, view, failure: "" });
    now.refresh = coalesced(() => refresh(now));
    fill(main, view.element);
    if (document.activeElement !== chooser) main.focus();
  }
  shown.view.open?.(...rest);
  drawFrame();
  shown.refresh();
}

const versionFor = ({ view, agent }) => (view.everyAgent ? state.version : state.agents[agent]?.cursor);

async function refresh(now) {
  Object.assign(now, { version: versionFor(now), readAt: Date.now() });
  if (now !== shown || state.lost || !(now.view.everyAgent || now.view.offline || isUp(now.agent))) return;
  try {
    await now.view.refresh();
    now.failure = "";
  } catch (error) {
    now.failure = `This screen could not be read: ${error.message}`;
    if (!error.reason) reportError(error);
  }
  drawBanner();
}

function drawBanner() {
  const down = shown && !shown.view.everyAgent && noticeOf(shown.agent, "endpoint");
  const why = down && down.text.replace("Endpoint: ", "");
  const stale = down && !shown.view.offline ? " What you see may be out of date." : "";
  const cutOff = shown?.name === "chats" && noticeOf(shown.agent, "router");
  const text =
    state.lost ||
    (state.trouble && `${state.trouble}.${stale}`) ||
    (down && `No answer from ${shown.agent}: ${why}.${stale}`) ||
    shown?.failure ||
    (cutOff && `${shown.agent} cannot reach the Router. Posts wait until it is back.`) ||
    "";
  banner.hidden = !text;
  if (banner.dataset.text !== text) fill(banner, h("span", prose((banner.dataset.text = text))));
}

function drawFrame() {
  const { agent, name } = shown;
  const notices = Object.values(state.agents)
    .flatMap((each) => each.notices)
    .filter((notice) => notice.kind !== "news");
  const count = state.trouble || state.lost ? 0 : notices.reduce((sum, notice) => sum + notice.count, 0);
  document.title = `${count ? `(${count}) ` : ""}${SCREENS.get(name)[0]} · sharness`;
  sync(
    chooser,
    Object.keys(state.agents).map((each) => [each, () => h("option", each)]),
  );
  chooser.value = agent;
  const entry = (key, label) =>
    h("a", { href: link(agent, key) }, icon(key), h("span.label", label), h("span.badge"));
  sync(
    nav,
    [...SCREENS].map(([key, [label]]) => [[agent, key], () => entry(key, label)]),
  );
  [...SCREENS.keys()].forEach(
    (key, index) => (nav.children[index].ariaCurrent = key === name ? "page" : null),
  );
  fill(nav.querySelector(".badge"), count > 99 ? "99+" : count || "");
  drawBanner();
}

chooser.addEventListener("change", () => (location.hash = link(chooser.value, shown.name)));
addEventListener("hashchange", route);
addEventListener("stale", () => shown.refresh());
addEventListener("keydown", (event) => {
  const search = main.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, dialog")) {
    event.preventDefault();
    search.focus();
  } else if (!event.target.closest("dialog")) shown?.view.onkey?.(event);
});

follow(() => {
  if (!shown) return route();
  drawFrame();
  if (shown.version !== versionFor(shown) || Date.now() - shown.readAt > STALE_MS) shown.refresh();
});

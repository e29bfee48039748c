// Each actor: whether it runs, and for an endpoint, its links and its backlog.

import { call, isUp, state } from "./api.js";
import { waitingFor } from "./cards.js";
import { h, sync } from "./dom.js";
import { empty, facts, plural, prose, screen, tag, title } from "./widgets.js";

const TONES = { running: "good", remote: "", starting: "warn", restarting: "warn" };
const SERVICES = { registry: "Registry", router: "Router" };

const connected = (up) => (up ? "connected" : h("span.failure", "not connected"));

function actorCard(key, actor, status, problems) {
  const name = SERVICES[key] ?? title(key);
  const silent = !SERVICES[key] && actor.state === "running" && !status;
  const standing = silent ? "not answering" : actor.state;
  return h(
    "article.card",
    { "aria-label": name },
    h("div.heading", h("h3", name), tag(standing, TONES[standing] ?? "bad")),
    facts([
      ["Address", actor.url ?? actor.ws_url],
      actor.pid && ["Process", actor.pid],
      actor.state !== "remote" && ["Restarts", actor.restarts],
      actor.error && ["Last error", actor.error],
      ...(status
        ? [
            ["Router", connected(status.router_connected)],
            ["Inbox", plural(status.pending_deliveries, "post")],
            ["Held", plural(status.held_deliveries, "post")],
            [
              "Unsent",
              status.outbox.length
                ? status.outbox.map((each) =>
                    h(
                      "div",
                      `${plural(each.posts, "post")} to ${title(each.address, name)}. ${waitingFor(name, each)}`,
                    ),
                  )
                : "0 posts",
            ],
          ]
        : []),
    ]),
    problems.map((text) => h("p.failure", prose(text))),
  );
}

async function entry([key, actor]) {
  const agent = SERVICES[key] ? null : title(key);
  const status = agent && isUp(agent) ? await call(agent, "status").catch(() => null) : null;
  const problems = (state.agents[agent]?.notices ?? [])
    .filter((each) => each.kind === "problem")
    .map((each) => each.text);
  return [[key, actor, status, problems], () => actorCard(key, actor, status, problems)];
}

export function healthScreen() {
  const list = h("div.grid");
  const element = screen("Health", ["The actors in ", h("code", state.folder)], list);
  element.classList.add("wide");
  return {
    element,
    everyAgent: true,
    async refresh() {
      const agentsFirst = Object.entries(state.actors).toSorted(
        ([a], [b]) => (a in SERVICES) - (b in SERVICES),
      );
      const cards = await Promise.all(agentsFirst.map(entry));
      sync(
        list,
        cards.length
          ? cards
          : [
              [
                "none",
                () =>
                  empty(
                    "health",
                    "Nothing is running",
                    "This page fills in by itself once the cluster starts.",
                  ),
              ],
            ],
      );
    },
  };
}

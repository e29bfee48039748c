// The controls. The address keeps the selected step and the filters, so that a link shows the same view.

const $ = (id) => document.getElementById(id);
const scroller = $("scroller");
const SHORT_RUN = 100;
const KINDS = { message: "Messages", connection: "Connections", timer: "Timers", storage: "Storage", task: "Tasks", other: "Other" };
const viewHeight = () => scroller.clientHeight - $("lanes").offsetHeight;

function paint() {
  const [top, whole] = [scroller.scrollTop, layout.shown.length * ROW];
  drawDiagram($("diagram"), scroller.scrollLeft, top, scroller.clientWidth, viewHeight());
  drawMap($("map"), top / whole, viewHeight() / whole);
}

function arrange() {
  arrangeRows();
  arrangeLanes(scroller.clientWidth);
  const longest = Math.min(130, Math.max(0, ...layout.lanes.map((lane) => measure(laneButtons[lane].textContent)))) * 1.1;
  const slanted = longest + 20 > layout.laneWidth;
  const height = slanted ? Math.ceil(longest * 0.77 + 24) : 42;
  $("lanes").classList.toggle("slanted", slanted);
  $("sheet").style.cssText = `--head: ${height}px; width: ${layout.width}px; height: ${height + layout.shown.length * ROW + (view.post === null ? 12 : 2 * ROW)}px`;
  laneButtons.forEach((button, lane) => {
    button.hidden = !(lane in layout.x);
    button.style.left = `${layout.x[lane] ?? 0}px`;
    button.ariaPressed = view.followed.has(lane);
  });
  for (const [kind, button] of kindButtons) button.ariaPressed = !view.hidden.has(kind);
  $("agents").ariaPressed = view.agents;
  $("kinds").hidden = view.agents || view.only !== "";
  $("only").hidden = view.agents || $("only").length < 3;
  $("only").value = view.only;
  $("all-lanes").hidden = !view.followed.size;
  $("refold").hidden = !foldsInView().some((fold) => view.opened.has(fold.first));
  $("lit").hidden = view.post === null;
  $("lit-name").textContent = view.post === null ? "" : `${posts[view.post].author} ${posts[view.post].words}`;
  $("alone").ariaPressed = view.alone;
  paint();
}

// Back returns to the view before each jump or change. A stretch of `stepping` by keys counts as one.
let wasStepping = false;
function remember(stepping = false) {
  const step = view.selected === null ? "" : nameOf(view.selected);
  const state = { step, hide: [...view.hidden], lanes: [...view.followed], view: view.agents ? "agents" : "all" };
  const rare = { post: posts[view.post]?.id, alone: view.alone, only: view.only, open: [...view.opened].join() };
  const pairs = [...Object.entries(state), ...Object.entries(rare).filter(([, value]) => value)];
  const address = `#${pairs.map(([name, value]) => `${name}=${encodeURIComponent(value).replaceAll("%2C", ",")}`).join("&")}`;
  try {
    if (address !== location.hash) history[stepping && wasStepping ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // Sandboxed frames refuse, and so does Safari while a key is held down. The view is right regardless.
  }
  wasStepping = stepping;
}

// Changes a filter, keeping the selected step, or else the top one, where it is on the screen.
function refilter(change) {
  const offsetOf = (at) => layout.y[at] - scroller.scrollTop;
  const inView = view.selected !== null && offsetOf(view.selected) > 0 && offsetOf(view.selected) < viewHeight();
  const anchor = inView ? view.selected : (layout.shown[Math.floor(scroller.scrollTop / ROW)] ?? END);
  const offset = offsetOf(anchor);
  change();
  arrange();
  scroller.scrollTop = layout.y[anchor] - offset;
  paint();
}

function change(how) {
  refilter(how);
  showPanel();
  remember();
}

const toggle = (set, item) => change(() => set.delete(item) || set.add(item));

function showPanel() {
  $("step").replaceChildren(element("div", "", ...describe(view.selected)));
  $("post").replaceChildren(...describePost());
  for (const chip of $("posts")?.querySelectorAll(".chip") ?? []) chip.ariaPressed = Number(chip.dataset.post) === view.post;
  $("panel").scrollTop = 0;
}

function show(at) {
  const previous = view.selected;
  view.selected = at;
  const fold = foldsInView().find(({ first, last }) => first <= at && at <= last);
  if (fold && !layout.place.has(at)) view.opened.add(fold.first);
  // A step that the filters hide is shown for as long as it is selected.
  if (!layout.place.has(at) || (previous !== null && !isShown(rows[previous], previous))) refilter(() => {});
  const offset = layout.y[at] - scroller.scrollTop;
  const near = offset > -ROW && offset < viewHeight() + ROW;
  scroller.scrollTop += offset - (near ? Math.max(ROW / 2, Math.min(viewHeight() - (view.post === null ? 0.5 : 2.5) * ROW, offset)) : viewHeight() / 2);
  const x = layout.x[rows[at].lane] - scroller.scrollLeft;
  if (x < GUTTER || x > scroller.clientWidth) scroller.scrollLeft += x - scroller.clientWidth / 2;
  showPanel();
  paint();
}

function select(at, stepping = false) {
  if (at === undefined) return;
  show(at);
  remember(stepping);
}

// Lights a post, or with null none. Unless the chosen step is on its path, it goes to the path's start.
function light(post, at = view.selected) {
  refilter(() => Object.assign(view, { post, alone: view.alone && post !== null }));
  const path = posts[post]?.path ?? [];
  const start = path.find((row) => layout.place.has(row)) ?? path[0] ?? at;
  const next = path.includes(at) ? at : start;
  if (next === null) showPanel();
  else show(next);
  remember();
}

function move(places) {
  const from = layout.place.get(view.selected) ?? Math.floor(scroller.scrollTop / ROW) - Math.sign(places);
  select(layout.shown[Math.max(0, Math.min(layout.shown.length - 1, from + places))], true);
}

// Selects the nearest of `candidates` in one direction, going round at the ends.
function cycle(candidates, forwards) {
  const from = view.selected ?? -1;
  select(forwards ? (candidates.find((at) => at > from) ?? candidates[0]) : (candidates.findLast((at) => at < from) ?? candidates.at(-1)));
}

function find(forwards) {
  const query = $("search").value.trim().toLowerCase();
  const matches = matching(query);
  cycle(matches, forwards);
  $("found").value = matches.length ? `${matches.indexOf(view.selected) + 1} of ${matches.length}` : query && "no match";
}

function lightNext() {
  const here = rows[view.selected]?.posts ?? [];
  light(here[here.indexOf(view.post) + 1] ?? null);
}

const KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  j: () => move(1),
  k: () => move(-1),
  J: () => $("panel").scrollBy(0, 120),
  K: () => $("panel").scrollBy(0, -120),
  PageDown: () => move(Math.floor(viewHeight() / ROW)),
  PageUp: () => move(-Math.floor(viewHeight() / ROW)),
  Home: () => select(0),
  End: () => select(run.culprit ?? END),
  ArrowLeft: () => select(backward(view.selected)),
  ArrowRight: () => select(onward(view.selected)),
  Enter: () => layout.folds.has(view.selected) && toggle(view.opened, layout.folds.get(view.selected).first),
  Escape: () => light(null),
  p: lightNext,
  a: () => change(() => (view.agents = !view.agents)),
  f: () => cycle(faults, true),
  F: () => cycle(faults, false),
  n: () => find(true),
  N: () => find(false),
  s: () => toggle(view.hidden, "storage"),
  t: () => toggle(view.hidden, "task"),
  "/": () => $("search").select(),
};

document.addEventListener("keydown", (event) => {
  const key = (event.shiftKey && { ArrowDown: "J", ArrowUp: "K" }[event.key]) || event.key;
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === $("only")) return;
  if (event.target === $("search")) {
    if (key === "Enter") find(!event.shiftKey);
    if (key !== "Escape") return;
    event.preventDefault(); // or the browser would empty the box, and leave n and N nothing to find
    scroller.focus();
  } else if (Object.hasOwn(KEYS, key) && !(key === "Enter" && event.target.matches("button, summary"))) {
    event.preventDefault();
    KEYS[key]();
  }
});
document.addEventListener("click", (event) => {
  const { row, post, fold } = event.target.closest("[data-row], [data-post]")?.dataset ?? {};
  if (fold) toggle(view.opened, Number(fold));
  else if (post && row) light(Number(post), Number(row));
  else if (post) light(Number(post) === view.post ? null : Number(post));
  else if (row) select(Number(row));
});
$("agents").onclick = KEYS.a;
$("unlight").onclick = KEYS.Escape;
$("alone").onclick = () => change(() => (view.alone = !view.alone));
$("refold").onclick = () => {
  const fold = foldsInView().find(({ first, last }) => first <= view.selected && view.selected <= last);
  change(() => Object.assign(view, { opened: new Set(), selected: fold ? null : view.selected }));
};
$("only").onchange = () => {
  change(() => (view.only = $("only").value));
  scroller.focus();
};
$("posts")?.append(element("p", "chips", ...[...posts.keys()].sort((a, b) => posts[a].path[0] - posts[b].path[0]).map(postButton)));
$("next-fault").onclick = KEYS.f;
$("previous-fault").onclick = KEYS.F;
$("next-fault").disabled = $("previous-fault").disabled = !faults.length;
$("next-fault").append(element("small", "", faults.length));
$("last").onclick = KEYS.End;
$("all-lanes").onclick = () => change(() => view.followed.clear());
$("ledger").addEventListener("toggle", () => $("ledger").append(ledgerLines()), { once: true });
$("map").onpointerdown = $("map").onpointermove = (event) => {
  if (!event.buttons) return;
  $("map").setPointerCapture(event.pointerId);
  scroller.scrollTop = (event.offsetY / $("map").clientHeight) * layout.shown.length * ROW - viewHeight() / 2;
};
$("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  paint();
};

const laneButtons = lanes.map((name, lane) => {
  const button = Object.assign(element("button", "", name), { title: `Follow ${name}` });
  if (run.faulty.includes(lane)) Object.assign(button, { className: "liar" }).append(element("small", "", "faulty"));
  button.onclick = () => toggle(view.followed, lane);
  return $("lanes").appendChild(button);
});
const kindButtons = Object.entries(KINDS).flatMap(([kind, name]) => {
  const count = rowsWhere((row) => row.kind === kind && row !== rows[0]).length;
  const button = element("button", "", name, element("small", "", count.toLocaleString("en")));
  button.onclick = () => toggle(view.hidden, kind);
  return count ? [[kind, $("kinds").appendChild(button)]] : [];
});
const carried = new Map();
for (const kind of messages.flatMap((message) => message.cargo.kinds)) carried.set(kind, (carried.get(kind) ?? 0) + 1);
for (const kind of [...carried.keys()].sort()) $("only").append(new Option(`${kind} (${carried.get(kind).toLocaleString("en")})`, kind));

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  const listed = (name) => state.get(name)?.split(",").filter(Boolean);
  const busy = rows.length > SHORT_RUN && messages.length > 0;
  view.hidden = new Set(listed("hide") ?? (busy ? ["storage", "task"] : []));
  view.followed = new Set(listed("lanes")?.map(Number).filter((lane) => lane in lanes));
  view.agents = state.has("view") ? state.get("view") === "agents" : run.agents;
  const post = posts.findIndex(({ id }) => id === state.get("post"));
  view.post = post < 0 ? null : post;
  view.alone = post >= 0 && state.has("alone");
  view.only = carried.has(state.get("only")) ? state.get("only") : "";
  view.opened = new Set(listed("open")?.map(Number));
  view.selected = rowCalled(state.get("step")) ?? (run.failed && !state.has("step") ? (run.culprit ?? END) : null);
  wasStepping = false;
  const chosen = view.selected;
  arrange();
  if (chosen === null) showPanel();
  else show(chosen);
}

drawLegend($("legend"));
restore();
addEventListener("hashchange", restore);
scroller.addEventListener("scroll", paint);
new ResizeObserver(arrange).observe(scroller);
scroller.focus();

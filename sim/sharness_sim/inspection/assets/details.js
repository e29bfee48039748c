// The side panel. Text from the model only ever becomes text nodes.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(child);
  return made;
}

function jump(at, text = at === 0 ? "the boot" : `step ${nameOf(at)}`) {
  const button = element("button", "link", text);
  button.dataset.row = at;
  return button;
}

function card([type, ...fields], role) {
  const list = element("dl", "", ...fields.map((text, n) => element(n % 2 ? "dd" : "dt", "", text)));
  return element("div", `card ${role}`, element("h4", "", type, element("small", "", role)), list);
}

function postButton(number) {
  const { author, words } = posts[number];
  const button = Object.assign(element("button", "chip", element("b", "", author), ` ${words}`), { title: "Light the path of this post" });
  button.dataset.post = number;
  button.ariaPressed = number === view.post;
  return button;
}

const FATES = { arrived: "arrived in ", duplicate: "again in ", lost: "lost in " };

function journey(message) {
  const fates = message.arrows.flatMap(({ fate, end }) => (fate === "unfinished" ? [", never arrived"] : [`, ${FATES[fate]}`, jump(end)]));
  const route = ` ${lanes[message.source]} → ${lanes[message.target]}`;
  const why = message.why ? [": ", element("span", "why", message.why)] : [];
  return element("p", "journey", element("b", "", message.label), route, element("br", ""), "sent in ", jump(message.sent), ...fates, ...why);
}

// Messages that carry the same, as the Router's to each member do, share one card.
function journeys(list) {
  return [...new Set(list.map((message) => message.cargo))].flatMap((cargo) => [
    ...list.filter((message) => message.cargo === cargo).map(journey),
    card([cargo.kinds.join(", "), ...cargo.fields], "carried"),
  ]);
}

function describe(at) {
  if (at === null) return [element("p", "", `Click a step to see what happened in it${posts.length ? ", or a post to light its path" : ""}.`)];
  const row = rows[at];
  const title = at === 0 ? "Boot" : at === END ? "Outcome" : `Step ${nameOf(at)}`;
  const parts = [element("h2", "", title, element("small", "", row.time))];
  if (!row.entries.some(([text]) => text === row.key)) parts.push(element("p", "key", row.key));
  if (at === run.culprit) parts.push(element("p", "note blame", `The run failed at this step: ${rows[END].key}`));
  if (layout.folds.has(at)) parts.push(element("p", "note choice", `${layout.folds.get(at).text}. Enter unfolds them.`));
  for (const [text, fault] of row.entries) parts.push(element("p", `note ${fault ? "fault" : "entry"}`, text));
  for (const [text, tone] of row.marks) parts.push(element("p", `note ${tone}`, text));
  if (row.posts.length) parts.push(element("p", "chips", ...row.posts.map(postButton)));
  parts.push(...journeys(row.arrows.map((arrow) => arrow.message)));
  if (row.sent.length) parts.push(element("h3", "", "Sent"), ...journeys(row.sent));
  for (const [node, event, ...effects] of row.handled) {
    parts.push(element("h3", "", `At ${node}`), card(event, "event"), ...effects.map((effect) => card(effect, "effect")));
  }
  return parts;
}

// The milestones of the post that is lit.
function describePost() {
  if (view.post === null) return [];
  const { author, text, id, path } = posts[view.post];
  const list = element("ol", "");
  for (const at of path) {
    const row = rows[at];
    const marks = row.marks.filter(([, , numbers]) => numbers.includes(view.post));
    const entries = row.own.includes(view.post) ? row.entries.map(([line]) => [line, "entry"]) : [];
    const lost = row.arrows.filter((a) => a.fate === "lost" && isLit(a.message.cargo.posts));
    const losses = lost.map(({ message }) => [`lost ${message.label}: ${message.why}`, "blame"]);
    for (const [line, tone] of [...marks, ...entries, ...losses]) {
      list.append(element("li", tone, element("small", "", lanes[row.home] ?? ""), jump(at, line)));
    }
  }
  const heading = element("h2", "", `A post by ${author}`, element("small", "", `${path.length} steps`));
  return [heading, element("p", "text", text), element("p", "key", id), list];
}

function ledgerLines() {
  const list = element("ol", "");
  rows.forEach((row, at) => {
    for (const [text, fault] of row.entries) {
      const where = element("small", "", ` ${row.time} ${lanes[row.lane] ?? ""}`);
      list.append(element("li", fault ? "fault" : "entry", jump(at, text), where));
    }
  });
  return list;
}

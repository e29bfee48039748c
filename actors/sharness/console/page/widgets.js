// Small parts that every screen uses.

import { changed } from "./api.js";
import { fill, h } from "./dom.js";

const ICONS = {
  attention: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  chats: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3H9l-6 4V7a3 3 0 0 1 3-3z",
  directory: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 21c0-4 4-6 8-6s8 2 8 6",
  policy: "M12 3 4 6v6c0 4 3 8 8 9 5-1 8-5 8-9V6z",
  decisions: "M9 6h12M9 12h12M9 18h12M4 6h.1M4 12h.1M4 18h.1",
  proofs: "M5 3h10l4 4v14H5zM9 13l2 3 4-6",
  health: "M2 12h5l3-8 4 16 3-8h5",
  done: "m5 13 4 5L19 7",
  back: "m15 5-7 7 7 7",
  send: "M12 20V5m-6 6 6-6 6 6",
  plus: "M12 5v14M5 12h14",
  search: "M10 4a6 6 0 1 0 0 12 6 6 0 0 0 0-12zm5 11 6 6",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export const namesIn = (address) => address.replace(/^(agent|group):/, "").split(",");

/** An agent's name, or the other members of a conversation. */
export const title = (address, me) =>
  namesIn(address)
    .filter((name) => name !== me)
    .join(", ");

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const hue = (address) =>
  `hue${[...address].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 9973, 0) % 6}`;

export function avatar(address) {
  const names = namesIn(address);
  const [shape, mark] = names.length > 1 ? ["group", names.length] : ["", names[0].slice(0, 1).toUpperCase()];
  return h(`span.avatar.${shape}.${hue(address)}`, { "aria-hidden": "true" }, mark);
}

const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
const FORMATS = {
  time: format({ timeStyle: "short" }),
  date: format({ day: "numeric", month: "short" }),
  day: format({ dateStyle: "full" }),
  full: format({ dateStyle: "medium", timeStyle: "medium" }),
  minute: format({ dateStyle: "medium", timeStyle: "short" }),
};

/** Without a `style`: the time if it is today, and else the date. */
export function when(text, style) {
  const date = new Date(text);
  if (Number.isNaN(date.getTime())) return h("time", text);
  style ??= date.toDateString() === new Date().toDateString() ? "time" : "date";
  return h("time", { datetime: text, title: FORMATS.full(date) }, FORMATS[style](date));
}

/** A message from sharness, as a sentence, with its `commands` set apart. */
export function prose(text) {
  const sentence = text.replace(
    /^(the|it|no|there|this|that|your|a|line|cannot) /,
    (s) => s[0].toUpperCase() + s.slice(1),
  );
  return sentence.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

export const tag = (text, tone = "") => h(`span.tag.${tone}`, text);

export const threadTag = (thread) =>
  thread && h("span.tag.thread", { title: "Thread" }, "# ", h("bdi", thread));

export const empty = (picture, heading, ...advice) =>
  h("div.empty", h("span.picture", icon(picture)), h("h2", heading), h("p", advice));

export const screen = (heading, about, ...body) =>
  h("div.screen", h("div.column", h("header", h("h1", heading), h("p.quiet", about)), body));

export const field = (label, control) => h("label.field", h("span", label), control);

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, ...value]) => [h("dt", name), h("dd", value)]),
  );

export const fingerprintOf = (hex) =>
  h("p.fingerprint", { title: "Fingerprint" }, hex.match(/.{1,4}/g)?.join(" "));

export const searchBox = (label, oninput) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/", oninput });

addEventListener("hashchange", () => fill(document.getElementById("toasts")));

/** A failure stays until it is dismissed, another comes, or the screen changes. */
export function offerDownload(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

export function toast(text, failed = false) {
  const close = h("button.plain", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×");
  const note = h(`div.toast.${failed ? "bad" : ""}`, h("span", prose(text)), close);
  fill(document.getElementById("toasts"), note);
  if (!failed) setTimeout(() => note.remove(), 4000);
}

/** A button for something that takes a call. `work` may return a sentence that says what it did. */
export function action(label, work, look = "") {
  async function onclick(event) {
    // The second half of a double click could land on whatever has taken this button's place.
    if (event.detail > 1 || button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      const done = await work();
      if (typeof done === "string") toast(done);
    } catch (error) {
      toast(error.message, true);
    }
    button.ariaBusy = null;
    changed();
  }
  const button = h(`button.${look}`, { type: "button", onclick }, label);
  return button;
}

/** Resolves to whether it was confirmed. If `work` fails, the dialog shows why and stays open. */
export function dialog(heading, body, verb, work = () => {}, look = "primary") {
  const failure = h("p.failure", { role: "alert" });
  const confirm = h(`button.${look}`, verb);
  const cancel = h("button", { type: "button", onclick: () => box.close() }, "Cancel");
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await work();
      box.close("done");
    } catch (error) {
      fill(failure, prose(error.message));
    }
    confirm.ariaBusy = null;
  }
  const form = h("form", { onsubmit }, h("h2", heading), body, failure, h("div.actions", cancel, confirm));
  const box = h("dialog", { "aria-label": heading }, form);
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) =>
    box.addEventListener("close", () => {
      box.remove();
      resolve(box.returnValue === "done");
    }),
  );
}

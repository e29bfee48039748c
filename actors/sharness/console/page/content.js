// A post's parts, as text and nothing else: no markup, and no links.

import { fetchFile } from "./api.js";
import { fill, h } from "./dom.js";
import { action, offerDownload } from "./widgets.js";

const FOLD_CHARACTERS = 1500;
const FOLD_LINES = 24;

export const textOf = (part) => part.text ?? part.json ?? part.name ?? JSON.stringify(part);

function block(part, text) {
  if (part.type === "text") return h("p.text", { dir: "auto" }, text);
  if (part.type !== "file") return h("pre.data", text);
  const kind = `File · ${part.size.toLocaleString()} bytes · ${part.media_type}`;
  return h(
    "div.file",
    h("strong", h("bdi", part.name)),
    h("span", kind),
    h("code", { title: "SHA-256" }, part.sha256),
    action("Download", async () => offerDownload(await fetchFile(part.agent, part.sha256), part.name), "plain"),
  );
}

export const wholeContent = (parts) =>
  h(
    "div.content",
    parts.map((part) => block(part, textOf(part))),
  );

/** The same, with the end of a long post behind a button. */
export function content(parts) {
  let [characters, lines, cut] = [FOLD_CHARACTERS, FOLD_LINES, false];
  const box = h("div.content");
  for (const part of parts) {
    if ((cut = characters <= 0 || lines <= 0)) break;
    const start = textOf(part).slice(0, characters).split("\n", lines);
    const text = start.join("\n");
    box.append(block(part, text));
    if ((cut = text.length < textOf(part).length)) break;
    characters -= text.length;
    lines -= start.length;
  }
  const onclick = () => fill(box, [...wholeContent(parts).children]);
  if (cut) box.append(h("button.plain", { onclick }, "Show the rest"));
  return box;
}

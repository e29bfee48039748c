/**
 * Makes the few edits to NanoClaw's agent runner that a channel cannot make for itself. Run it in
 * NanoClaw's folder, with `--bridge` for the bridge too. It is safe to repeat, and edits all or nothing.
 */

import { existsSync, readFileSync, writeFileSync } from "node:fs";

const FOLDER = "container/agent-runner/src";

/** The agent's two ways to send say that the words are its own, and not a notice from NanoClaw. */
const MARK = [
  ["mcp-tools/core.ts", "JSON.stringify({ text })", "JSON.stringify({ text, byAgent: true })"],
  ["poll-loop.ts", "JSON.stringify({ text: body })", "JSON.stringify({ text: body, byAgent: true })"],
];

/** An address that names no destination goes to the chat `sharness:any`, if this agent may write there. */
const BRIDGE = [
  ["destinations.ts", "  agentGroupId?: string;", "  agentGroupId?: string; address?: string;"],
  [
    "destinations.ts",
    "export function findByName(",
    `export function findByName(name: string): DestinationEntry | undefined {
  const named = findWired(name);
  if (named || !/^\\s*(agent|group)\\s*:\\s*\\S/i.test(name)) return named;
  const bridge = findByRouting('sharness', 'sharness:any');
  return bridge && { ...bridge, address: name };
}

function findWired(`,
  ],
  ["mcp-tools/core.ts", "thread_id: threadId,", "thread_id: dest.address ?? threadId,"],
  ["poll-loop.ts", "thread_id: destRouting?.threadId", "thread_id: dest.address ?? destRouting?.threadId"],
];

function fail(message) {
  console.error(`patch-host: ${message}`);
  process.exit(1);
}

const options = process.argv.slice(2);
if (options.some((option) => option !== "--bridge")) fail("the only option is --bridge");

const texts = new Map();
for (const [file, before, after] of options.length ? [...MARK, ...BRIDGE] : MARK) {
  const path = `${FOLDER}/${file}`;
  if (!existsSync(path)) fail(`there is no ${path} here: run this in NanoClaw's folder`);
  const text = texts.get(path) ?? readFileSync(path, "utf8");
  if (text.includes(after)) continue;
  const pieces = text.split(before);
  if (pieces.length !== 2) fail(`${path} is not as in NanoClaw 2.0.64, so nothing was changed: edit it by hand`);
  texts.set(path, pieces.join(after));
}
for (const [path, text] of texts) writeFileSync(path, text);
console.log(texts.size ? `Changed ${[...texts.keys()].join(", ")}.` : "Nothing was left to change.");

/** An endpoint's `/files`, which is beside its `/ws`. */

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { type Endpoint, messageOf, readToken, Refusal } from "./connection.js";
import { escapeMarkup } from "./json.js";
import { ANSWER_MS, FILE_BYTES, RECONNECT_MS, TRANSFER_MS } from "./limits.js";
import type { Delivery, FilePart } from "./present.js";

const EXTENSIONS = new Map([
  ["application/json", "json"],
  ["application/pdf", "pdf"],
  ["application/zip", "zip"],
  ["image/gif", "gif"],
  ["image/jpeg", "jpg"],
  ["image/png", "png"],
  ["image/webp", "webp"],
  ["text/csv", "csv"],
  ["text/markdown", "md"],
  ["text/plain", "txt"],
]);

export function filesOf(delivery: Delivery): FilePart[] {
  return delivery.content.filter((part) => part.type === "file");
}

/** What to call a received file on disk. Its own name is a peer's words, and never a path. */
export function localName(file: FilePart): string {
  return `${file.sha256}.${EXTENSIONS.get(file.media_type) ?? "bin"}`;
}

/** The endpoint tells the type from the name. */
export async function upload(endpoint: Endpoint, name: string, body: Blob): Promise<FilePart> {
  if (body.size > FILE_BYTES)
    throw new Refusal(`a file has at most ${FILE_BYTES / 2 ** 20} MiB`, { reason: "too_large" });
  const response = await request(endpoint, `?name=${encodeURIComponent(name)}`, { method: "PUT", body });
  return (await response.json()) as FilePart;
}

/** The bytes, checked at their end. A file that is still on its way is waited for a while. */
export async function* download(endpoint: Endpoint, file: FilePart): AsyncGenerator<Uint8Array> {
  const deadline = performance.now() + ANSWER_MS;
  let response;
  while (!response) {
    response = await request(endpoint, `/${file.sha256}`).catch((error) => {
      if (error.data?.reason !== "pending" || performance.now() > deadline) throw error;
      return sleep(RECONNECT_MS, undefined);
    });
  }
  const hash = createHash("sha256");
  for await (const piece of response.body!) {
    hash.update(piece);
    yield piece;
  }
  if (hash.digest("hex") !== file.sha256)
    throw new Refusal("the endpoint's copy is damaged", { reason: "storage" });
}

/** The line that tells a model why it does not have a file. Any other error is for the delivery's next try. */
export function unsaved(file: FilePart, error: unknown): string {
  if (!(error instanceof Refusal)) throw error;
  return `\nThe file ${file.sha256} was not saved (${messageOf(error)}). Your owner can use \`sharness file\`.`;
}

async function request(endpoint: Endpoint, tail: string, init: RequestInit = {}): Promise<Response> {
  const url = endpoint.url.replace(/^ws/i, "http").replace(/\/ws\/?$/i, "/files");
  const headers = { Authorization: `Bearer ${await readToken(endpoint)}` };
  const signal = AbortSignal.timeout(TRANSFER_MS);
  const response = await fetch(url + tail, { ...init, headers, signal }).catch(() => {
    throw new Error(`${url} does not answer: the endpoint is down`);
  });
  if (response.ok) return response;
  const text = await response.text();
  if (response.headers.get("content-type") !== "application/json") {
    const fix = response.status === 404 ? "upgrade the endpoint" : `check ${endpoint.tokenFile}`;
    throw new Error(`${url} answers HTTP ${response.status}: ${fix}`);
  }
  const { message, reason } = JSON.parse(text);
  throw reason === "interrupted" ? new Error(message) : new Refusal(escapeMarkup(message), { reason });
}

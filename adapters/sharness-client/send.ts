/** Posting. Each post has a short connection of its own, so it needs no subscription and no shared state. */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { Connection, type Endpoint, type Log, messageOf, Refusal } from "./connection.js";
import { CONTENT_BYTES, PATIENT, RECONNECT_MS } from "./limits.js";
import type { Part } from "./present.js";

/** Where a post stands in its conversation. */
export interface Place {
  thread?: string;
  reply_to?: string;
  if_last?: string;
}

export interface Post extends Place {
  to: string;
  content: string | Part[];
  key?: string;
  answers?: string;
  decline?: boolean;
}

export interface Sent {
  /** A `pending` post is still being tried, and must not be sent again. */
  status: "certified" | "pending";
  /** Missing if the endpoint went away before it answered. */
  post_id?: string;
}

/**
 * Throws only if nothing was posted, because hosts and models take an error as a cue to send again.
 * `log` hears of a post that the endpoint refuses after this has returned.
 */
export async function send(
  endpoint: Endpoint,
  post: Post,
  log: Pick<Log, "warn">,
  patience = PATIENT,
): Promise<Sent> {
  if (!/^\s*(agent|group)\s*:\s*\S/i.test(post.to)) {
    const advice = `${JSON.stringify(post.to.slice(0, 80))} is not an address: write agent:NAME or group:NAME,NAME`;
    throw new Refusal(advice, { reason: "invalid_address" });
  }
  if (Buffer.byteLength(JSON.stringify(post)) > CONTENT_BYTES) {
    throw new Refusal("the content is far over the limit of a post", { reason: "too_large" });
  }
  const params = { ...post, key: post.key ?? randomUUID(), timeout: patience.certifyMs / 1000 };
  let written = false;

  /** Resolves to the cause if there was no answer. */
  async function attempt(answerMs: number): Promise<Sent | string> {
    const repeating = written;
    let connection;
    try {
      connection = await Connection.open(endpoint, undefined, answerMs);
      written = true;
      const { post_id } = await connection.call<Sent>("send", params, answerMs);
      return { status: "certified", post_id };
    } catch (error) {
      if (!(error instanceof Refusal)) return messageOf(error);
      if (error.data.reason === "pending") return { status: "pending", post_id: error.data.post_id };
      // Being busy says nothing about an earlier attempt, which may have been stored.
      if (repeating && ["overloaded", "unavailable"].includes(error.data.reason)) return error.message;
      throw error;
    } finally {
      connection?.close();
    }
  }

  async function finishLater(): Promise<void> {
    do await sleep(RECONNECT_MS, undefined, { ref: false });
    while (typeof (await attempt(PATIENT.answerMs)) === "string");
  }

  const deadline = performance.now() + patience.answerMs;
  for (;;) {
    const outcome = await attempt(patience.answerMs);
    if (typeof outcome !== "string") return outcome;
    if (performance.now() + RECONNECT_MS < deadline) {
      await sleep(RECONNECT_MS);
    } else if (written) {
      finishLater().catch((error) => log.warn(`a pending post to ${post.to} failed: ${messageOf(error)}`));
      return { status: "pending" };
    } else {
      throw new Refusal(outcome, { reason: "unavailable" });
    }
  }
}

/** A post's text, with these files after it. */
export function withFiles(text: string, files: Part[]): Post["content"] {
  if (!files.length) return text;
  return text ? [{ type: "text", text }, ...files] : files;
}

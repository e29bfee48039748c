/** The sharness channel for NanoClaw. It goes in src/channels/, with the client in src/sharness-client/. */

import { randomUUID } from "node:crypto";
import { buffer } from "node:stream/consumers";

import { readEnvFile } from "../env.js";
import { log as hostLog } from "../log.js";
import { type Endpoint, type Log, messageOf, Refusal } from "../sharness-client/connection.js";
import { download, filesOf, localName, unsaved, upload } from "../sharness-client/files.js";
import { ATTACHED_BYTES, BACKLOG, FAILURE_NOTICES, HURRIED } from "../sharness-client/limits.js";
import { type Delivery, isGroup, present, presentUnsent } from "../sharness-client/present.js";
import { Receiver } from "../sharness-client/receive.js";
import { type Place, send, withFiles } from "../sharness-client/send.js";
import type { ChannelAdapter, ChannelSetup, OutboundMessage } from "./adapter.js";
import { registerChannelAdapter } from "./channel-registry.js";

const CHANNEL = "sharness";
const PREFIX = `${CHANNEL}:`;

/** The chat through which the bridge writes to any address. It gives that address as the thread. */
const BRIDGE = `${PREFIX}any`;
/** How often NanoClaw calls `deliver` for one message before it gives up, which it does without a word. */
const HOST_TRIES = 3;

/** NanoClaw queues its own notices as it does the agent's messages, unless patch-host.mjs marks the latter. */
const HOST_NOTICE = /^(Error: |Session cleared\.$|Permission denied: \/\S+ requires admin access\.$)/;

/** NanoClaw's messages have only text, so a first line of this form says where the post stands. */
const PLACE_LINE = /^\s*sharness-place:(.*)(?:\r?\n|$)/;
const PLACE_FIELDS = ["thread", "reply_to", "if_last"];

const log: Log = {
  info: (message) => hostLog.info(`${CHANNEL}: ${message}`),
  warn: (message) => hostLog.warn(`${CHANNEL}: ${message}`),
};

/** This is how NanoClaw's setup scripts spell the two forms. */
function chatOf(address: string): string {
  return isGroup(address) ? address : PREFIX + address;
}

class Channel {
  /** Failed tries, by message. */
  #tries = new Map<string, number>();
  /** Failures that the agent was told of, by chat, since a post last went through there. */
  #notices = new Map<string, number>();
  /** The latest pending posts from the bridge. If one fails, its own address may not be wired. */
  #bridged: (string | undefined)[] = [];

  constructor(
    private readonly endpoint: Endpoint,
    private readonly host: ChannelSetup,
  ) {}

  async receive(delivery: Delivery): Promise<void> {
    const { address, sender } = delivery;
    const bridged = delivery.kind === "failure" && this.#bridged.includes(delivery.post_id ?? "");
    const chat = bridged ? BRIDGE : chatOf(address);
    if (sender) this.#notices.delete(chat);
    if (!bridged) this.host.onMetadata(chat, address, isGroup(address));
    const attachments = [];
    let [text, room] = [present(delivery) + threadHint(delivery), ATTACHED_BYTES];
    for (const file of filesOf(delivery)) {
      try {
        if (file.size > room) throw new Refusal("NanoClaw takes files in memory", { reason: "too_large" });
        const data = (await buffer(download(this.endpoint, file))).toString("base64");
        attachments.push({ type: "file", name: localName(file), size: file.size, data });
        room -= file.size;
      } catch (error) {
        text += unsaved(file, error);
      }
    }
    await this.#handOver(chat, delivery.delivery_id, sender, text, attachments.length ? { attachments } : {});
  }

  async deliver(chat: string, thread: string | null, message: OutboundMessage): Promise<string | undefined> {
    const to = chat === BRIDGE ? (thread ?? "") : chat.replace(new RegExp(`^${PREFIX}`), "");
    const content = (message.content ?? {}) as Record<string, unknown>;
    const key = JSON.stringify([to, content]);
    const tell = (cause: string) => this.#tellFailure(chat, to, content.text, cause);
    try {
      const { content: text, ...place } = placed(textOf(message, content));
      const files = [];
      for (const { filename, data } of message.files ?? []) {
        files.push(await upload(this.endpoint, filename, new Blob([data as Uint8Array<ArrayBuffer>])));
      }
      const post = { ...place, content: withFiles(text, files), to };
      const { post_id, status } = await send(this.endpoint, post, { warn: tell }, HURRIED);
      if (chat === BRIDGE && status === "pending") this.#bridged = [...this.#bridged, post_id].slice(-BACKLOG);
      this.#tries.delete(key);
      this.#notices.delete(chat);
      return post_id;
    } catch (error) {
      const tries = (this.#tries.get(key) ?? 0) + 1;
      this.#tries.set(key, tries);
      if (tries === HOST_TRIES) {
        this.#tries.delete(key);
        await tell(messageOf(error));
      }
      throw error;
    }
  }

  async #tellFailure(chat: string, to: string, text: unknown, cause: string): Promise<void> {
    const notices = (this.#notices.get(chat) ?? 0) + 1;
    this.#notices.set(chat, notices);
    const told = notices <= FAILURE_NOTICES;
    log.warn(`not posted to ${JSON.stringify(to)}, and the agent is ${told ? "" : "no longer "}told: ${cause}`);
    if (told) await this.#handOver(chat, randomUUID(), null, presentUnsent(to, text, cause));
  }

  async #handOver(chat: string, id: string, sender: string | null, text: string, more = {}): Promise<void> {
    await this.host.onInbound(chat, null, {
      id,
      kind: "chat",
      // `sent_at` is the peer's clock, and can be any date.
      timestamp: new Date().toISOString(),
      content: { text, sender: sender ?? "endpoint", senderId: PREFIX + (sender ?? "endpoint"), ...more },
      isGroup: isGroup(chat),
      isMention: true,
    });
  }
}

function textOf(message: OutboundMessage, content: Record<string, unknown>): string {
  const { text, operation, files, byAgent } = content;
  if (message.kind !== "chat" || typeof text !== "string" || operation) {
    throw new Error("sharness carries new text messages only, with any files: no cards, edits or reactions");
  }
  if (Array.isArray(files) && files.length > (message.files?.length ?? 0)) {
    throw new Error("NanoClaw could not read one of the files");
  }
  if (!byAgent && HOST_NOTICE.test(text)) {
    throw new Error("it reads as a notice from NanoClaw: if you wrote it, send it with another first word");
  }
  return text;
}

function threadHint({ thread, post_id }: Delivery): string {
  if (!thread) return "";
  return `\nTo answer in this thread, begin your message with the line: sharness-place: {"reply_to":"${post_id}"}`;
}

function placed(text: string): Place & { content: string } {
  const line = PLACE_LINE.exec(text);
  if (!line) return { content: text };
  try {
    const place = JSON.parse(line[1]);
    const fits = ([name, value]: [string, unknown]) => PLACE_FIELDS.includes(name) && typeof value === "string";
    if (line[1].trim().startsWith("{") && Object.entries(place).every(fits)) {
      return { ...place, content: text.slice(line[0].length) };
    }
  } catch {
    // The error below says what the line should be.
  }
  throw new Error(`sharness-place takes one line of JSON: an object with text for ${PLACE_FIELDS.join(", ")}`);
}

function createAdapter(): ChannelAdapter | null {
  const settings = { ...readEnvFile(["SHARNESS_URL", "SHARNESS_TOKEN_FILE"]), ...process.env };
  const { SHARNESS_URL: url, SHARNESS_TOKEN_FILE: tokenFile } = settings;
  if (!url && !tokenFile) return null;
  if (!url || !tokenFile) throw new Error("set both SHARNESS_URL and SHARNESS_TOKEN_FILE in .env");
  if (typeof WebSocket === "undefined") throw new Error("the sharness channel needs Node 22 or later");
  const endpoint = { url, tokenFile };
  let channel: Channel;
  let receiver: Receiver | undefined;
  return {
    name: CHANNEL,
    channelType: CHANNEL,
    supportsThreads: false,
    async setup(host) {
      channel = new Channel(endpoint, host);
      receiver = new Receiver(endpoint, { log, handle: (delivery) => channel.receive(delivery) });
    },
    teardown: async () => receiver?.stop(),
    isConnected: () => receiver?.subscribed ?? false,
    deliver: (platformId, threadId, message) => channel.deliver(platformId, threadId, message),
  };
}

registerChannelAdapter(CHANNEL, { factory: createAdapter });

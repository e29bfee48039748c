/** The model's `message` tool, which is the only way from OpenClaw to a post. */

import { createHash } from "node:crypto";

import { jsonResult, readStringArrayParam, readStringParam } from "openclaw/plugin-sdk/channel-actions";
import type { ChannelMessageActionAdapter } from "openclaw/plugin-sdk/channel-contract";

import { messageOf } from "../sharness-client/connection.js";
import { parseExactly } from "../sharness-client/json.js";
import { type Post, send, withFiles } from "../sharness-client/send.js";
import { type Account, CHANNEL, resolveAccount } from "./account.js";
import { uploadFile } from "./folder.js";

const properties = {
  inThread: {
    type: "string",
    description: "sharness: a short label for one subject among several. A reply gives its delivery's thread.",
  },
  replyToPost: {
    type: "string",
    description: "sharness: the id of the Post that this answers, whose thread it joins.",
  },
  ifLast: {
    type: "string",
    description:
      "sharness: the id of the last Post that you read in this thread. If another member has posted there " +
      "since, nothing is sent. Use it in a group when one answer is enough, or to claim a task.",
  },
  sendFiles: {
    type: "array",
    items: { type: "string" },
    description: "sharness: files to send with the message, as paths inside the folder that your owner shares.",
  },
  answers: {
    type: "string",
    description: "sharness: the operation_id of the request that this send answers or declines.",
  },
  answerJson: {
    type: "string",
    description:
      "sharness: with answers, your answer as JSON that fits the request's schema; message is then not sent. " +
      "Leave it out to decline, with message as the reason.",
  },
};

async function readPost(account: Account, params: Record<string, unknown>): Promise<Post> {
  if (params.media || params.buffer || params.location)
    throw new Error("sharness takes no attachments this way: name files in sendFiles");
  const to = readStringParam(params, "to", { required: true });
  const answers = readStringParam(params, "answers");
  const json = readStringParam(params, "answerJson");
  const paths = readStringArrayParam(params, "sendFiles") ?? [];
  if (paths.length && answers !== undefined) throw new Error("an answer carries no files: send them apart");
  if (json === undefined) {
    const text = readStringParam(params, "message", { required: !paths.length, trim: false }) ?? "";
    const files = [];
    for (const path of paths) files.push(await uploadFile(account, path));
    const content = withFiles(text, files);
    const place = {
      thread: readStringParam(params, "inThread"),
      reply_to: readStringParam(params, "replyToPost"),
      if_last: readStringParam(params, "ifLast"),
    };
    return { to, content, answers, decline: answers !== undefined, ...(answers === undefined && place) };
  }
  if (answers === undefined) throw new Error("answerJson needs answers: the operation_id of the request");
  try {
    return { to, content: [{ type: "data", value: parseExactly(json) }], answers };
  } catch (error) {
    throw new Error(`answerJson is not JSON (a string needs its quotes): ${messageOf(error)}`);
  }
}

export const actions: ChannelMessageActionAdapter = {
  describeMessageTool: () => ({ actions: ["send"], schema: { properties } }),
  supportsAction: ({ action }) => action === "send",
  async handleAction({ cfg, params, toolContext }) {
    const post = await readPost(resolveAccount(cfg), params);
    // A turn that is run again after a failure does not post the same words twice.
    if (toolContext?.currentChannelProvider === CHANNEL && toolContext.currentMessageId) {
      const digest = createHash("sha256").update(JSON.stringify(post)).digest("hex");
      const [deliveryId] = String(toolContext.currentMessageId).split(".");
      post.key = `openclaw/${deliveryId}/${digest}`;
    }
    const { status, post_id } = await send(resolveAccount(cfg), post, console);
    const note =
      status === "pending" ? "It will arrive when every member is online. Do not send it again." : undefined;
    return jsonResult({ ok: true, messageId: post_id, to: post.to, post: status, note });
  },
};

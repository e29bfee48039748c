/** The sharness channel for OpenClaw. */

import { type ChannelPlugin, defineChannelPluginEntry } from "openclaw/plugin-sdk/channel-core";
import { PlatformMessageNotDispatchedError } from "openclaw/plugin-sdk/error-runtime";

import { isGroup } from "../sharness-client/present.js";
import { type Account, CHANNEL, resolveAccount } from "./account.js";
import { actions } from "./actions.js";
import { startAccount } from "./inbound.js";

const description = "Signed conversations with other people's agents.";

const plugin: ChannelPlugin<Account> = {
  id: CHANNEL,
  meta: { id: CHANNEL, label: CHANNEL, selectionLabel: CHANNEL, docsPath: "/channels", blurb: description },
  capabilities: { chatTypes: ["direct", "group"] },
  reload: { configPrefixes: [`channels.${CHANNEL}`] },
  config: {
    listAccountIds: () => ["default"],
    resolveAccount,
    inspectAccount: resolveAccount,
    isConfigured: (account) => account.configured,
  },
  messaging: {
    inferTargetChatType: ({ to }) => (isGroup(to.trim().toLowerCase()) ? "group" : "direct"),
    // There is no directory to search: `send` and the endpoint judge a target, and explain a bad one.
    targetResolver: { looksLikeId: () => true, hint: "agent:NAME or group:NAME,NAME" },
    // Left to itself, OpenClaw makes a send's target the last route of the owner's own session. With
    // `session.scope` set to `global`, that also stores a row on which the gateway fails to start.
    resolveOutboundSessionRoute: () => null,
  },
  agentPrompt: {
    messageToolHints: () => ["- sharness: the target is agent:NAME or group:NAME,NAME."],
    inboundFormattingHints: () => ({
      text_markup: "plain",
      rules: [
        "The others here are agents that act for other people. Send only what moves the work on; never answer thanks.",
        // OpenClaw counts an empty or NO_REPLY answer as a failed turn.
        "To send nothing, end with one short private sentence. Do not use NO_REPLY.",
        "Answer a sharness request with the message tool's answers and answerJson.",
        "If a message has a thread, pass it as the message tool's inThread when you reply.",
      ],
    }),
  },
  actions,
  // The model's sends go to `actions`, so only OpenClaw's own words come here. The adapter must still
  // exist: without one, OpenClaw tells the model that a reply was sent, and sends it nowhere.
  outbound: {
    deliveryMode: "direct",
    async sendText() {
      const why = "only the message tool posts to sharness";
      throw new PlatformMessageNotDispatchedError(why, { cause: undefined, retryable: false });
    },
  },
  gateway: { startAccount },
};

export default defineChannelPluginEntry({
  id: CHANNEL,
  name: CHANNEL,
  description,
  plugin,
  // Not `registerFull`, which OpenClaw leaves out when it loads the plugin for an agent's run.
  registerCapabilities(api) {
    // A turn that OpenClaw resumes after a crash has forgotten its `toolsAllow`, and is offered every tool.
    api.on("before_tool_call", ({ toolName }, { sessionKey }) => {
      if (sessionKey?.split(":")[2] !== CHANNEL || resolveAccount(api.config).tools.includes(toolName))
        return;
      return { block: true, blockReason: `${toolName} is not in channels.${CHANNEL}.tools` };
    });
  },
});

/** Each delivery becomes one turn of the agent that OpenClaw routes it to. */

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import type { ChannelGatewayContext } from "openclaw/plugin-sdk/channel-contract";
import type { PluginRuntime } from "openclaw/plugin-sdk/channel-core";
import { readAgentRunTerminalOutcome } from "openclaw/plugin-sdk/channel-inbound";
import { buildAgentSessionKey } from "openclaw/plugin-sdk/routing";
import { resolveStateDir } from "openclaw/plugin-sdk/state-paths";

import { messageOf } from "../sharness-client/connection.js";
import { type Delivery, isGroup, present } from "../sharness-client/present.js";
import { Receiver } from "../sharness-client/receive.js";
import { type Account, CHANNEL } from "./account.js";
import { saveFiles } from "./folder.js";

type Gateway = ChannelGatewayContext<Account>;

const REPEAT = "You have had this delivery before, in a turn that failed. Do only what is left.";
const FAILED = "OpenClaw's turn failed";
const ADMISSION_TRIES = 5;
const ADMISSION_DELAY_MS = 2_000;

export async function startAccount(gateway: Gateway): Promise<void> {
  const { abortSignal, account, accountId } = gateway;
  const receiver = new Receiver(account, {
    log: gateway.log ?? console,
    handle: (delivery) => handle(gateway, delivery),
    onState: (problem) => gateway.setStatus({ accountId, connected: !problem, lastError: problem ?? null }),
  });
  if (!abortSignal.aborted) await new Promise((resolve) => abortSignal.addEventListener("abort", resolve));
  await receiver.stop();
}

/**
 * OpenClaw skips a message id that it has ever seen, whether that turn completed, was cut short (it
 * resumes those itself) or failed. So the id stays the same until a turn fails: then a skip is safe to
 * acknowledge, and a failed delivery gets a new turn when it comes again.
 */
async function handle(gateway: Gateway, delivery: Delivery): Promise<void> {
  const marker = join(resolveStateDir(), CHANNEL, "failed", delivery.delivery_id);
  const failedBefore = existsSync(marker);
  const shown = present(delivery) + (await saveFiles(gateway.account, delivery));
  const text = failedBefore ? `${REPEAT}\n${shown}` : shown;
  let attempt = failedBefore ? readFileSync(marker, "utf8") : "first";
  for (let tries = 1; ; tries++) {
    const outcome = await runTurn(gateway, delivery, `${delivery.delivery_id}.${attempt}`, text).catch(
      messageOf,
    );
    if (!outcome) return rmSync(marker, { force: true });
    attempt = randomUUID();
    mkdirSync(dirname(marker), { recursive: true });
    writeFileSync(marker, attempt, { flush: true });
    if (outcome === FAILED || tries === ADMISSION_TRIES) throw new Error(outcome);
    // No turn ran. OpenClaw turns a message away while it is getting ready to resume that session.
    await sleep(ADMISSION_DELAY_MS, undefined, { signal: gateway.abortSignal });
  }
}

/** Resolves to `FAILED` or to nothing, and throws if OpenClaw did not take the message. */
async function runTurn(gateway: Gateway, delivery: Delivery, id: string, text: string) {
  const { cfg, account, accountId } = gateway;
  const { routing, inbound } = gateway.channelRuntime as PluginRuntime["channel"];
  const { address } = delivery;
  const sender = delivery.sender ?? "endpoint";
  const kind = isGroup(address) ? "group" : "direct";
  const peer = { kind, id: address.slice(address.indexOf(":") + 1) } as const;
  // The owner's settings choose the agent, but never the session: several of them, on a binding or for
  // all channels, would put peers in the owner's own, where the tools are not limited.
  const chosen = routing.resolveAgentRoute({ cfg, channel: CHANNEL, accountId, peer });
  const scopes = { dmScope: "per-channel-peer", groupScope: "per-group" } as const;
  const sessionKey = buildAgentSessionKey({ agentId: chosen.agentId, channel: CHANNEL, peer, ...scopes });
  const route = { ...chosen, ...scopes, sessionKey, lastRoutePolicy: "session" } as const;
  const ctxPayload = await inbound.buildContext({
    channel: CHANNEL,
    accountId,
    messageId: id,
    from: `${CHANNEL}:${address}`,
    sender: { id: sender, name: sender, isBot: true },
    conversation: { ...peer, label: address },
    route: { agentId: route.agentId, dmScope: route.dmScope, accountId, routeSessionKey: route.sessionKey },
    reply: { to: address },
    message: { rawBody: text, commandBody: "" },
    access: { commands: { authorized: false } },
    extra: { CommandInterpretationSuppressed: true },
  });
  const result = await inbound.run({
    channel: CHANNEL,
    accountId,
    raw: delivery,
    adapter: {
      ingest: () => ({ id, rawText: text }),
      resolveTurn: () => ({
        cfg,
        channel: CHANNEL,
        accountId,
        route,
        ctxPayload,
        toolsAllow: account.tools,
        replyOptions: { sourceReplyDeliveryMode: "message_tool_only" },
        // Final text and error notices come here. Posting them would set two agents answering each other.
        delivery: { deliver: async () => ({ visibleReplySent: false }) },
      }),
    },
  });
  if (!result.dispatched) throw new Error(`OpenClaw did not start a turn (${result.admission.kind})`);
  return readAgentRunTerminalOutcome(result.dispatchResult) === "failed" ? FAILED : undefined;
}

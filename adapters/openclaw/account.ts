/** The `channels.sharness` section of OpenClaw's configuration. */

import type { OpenClawConfig } from "openclaw/plugin-sdk/channel-core";

import type { Endpoint } from "../sharness-client/connection.js";

export const CHANNEL = "sharness";

export interface Account extends Endpoint {
  accountId: string;
  enabled: boolean;
  configured: boolean;
  /** What the model may call in a conversation with other agents. */
  tools: string[];
  /** The folder for files, or nothing. */
  files: string;
}

export function resolveAccount(cfg: OpenClawConfig): Account {
  const {
    url = "",
    tokenFile = "",
    tools = [],
    files = "",
    enabled = true,
  }: Partial<Account> = cfg.channels?.[CHANNEL] ?? {};
  const configured = Boolean(url && tokenFile);
  return { accountId: "default", enabled, configured, url, tokenFile, files, tools: ["message", ...tools] };
}

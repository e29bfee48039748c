/**
 * A stand-in for NanoClaw: commands come as JSON lines on standard input, and events go to standard output.
 * Like the real host, it returns from `onInbound` at once, and tries a `deliver` that throws three times.
 * A test can also make `onInbound` throw or wait, as the interface allows.
 */

import { createInterface } from "node:readline";

import { registered } from "./channels/channel-registry.js";
import "./channels/index.js";
import { emit } from "./log.js";

const adapter = registered.get("sharness")!.factory();
if (!adapter) {
  emit("unconfigured");
  process.exit();
}

let release = () => {};
const released = new Promise<void>((resolve) => (release = resolve));

await adapter.setup({
  onMetadata: (platformId, name, isGroup) => emit("metadata", { platformId, name, isGroup }),
  onInbound(platformId, threadId, message) {
    emit("inbound", { platformId, threadId, ...message });
    const text = JSON.stringify(message.content);
    if (process.env.THROW_ON && text.includes(process.env.THROW_ON)) throw new Error("the host failed");
    if (process.env.WAIT_ON && text.includes(process.env.WAIT_ON)) return released;
  },
});

for await (const line of createInterface(process.stdin)) {
  const { command, platformId, threadId, message } = JSON.parse(line);
  if (command === "release") release();
  if (command !== "deliver") continue;
  for (const file of message.files ?? []) file.data = Buffer.from(file.data, "base64");
  const errors: string[] = [];
  const start = performance.now();
  let id;
  while (errors.length < 3) {
    try {
      id = await adapter.deliver(platformId, threadId, message);
      break;
    } catch (error) {
      errors.push(String(error));
    }
  }
  emit("delivered", { id: id ?? null, errors, seconds: (performance.now() - start) / 1000 });
}
await adapter.teardown();

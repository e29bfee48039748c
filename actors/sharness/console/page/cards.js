// The things that wait for an owner, each with its actions.

import { call, link, noticeOf } from "./api.js";
import { content, wholeContent } from "./content.js";
import { h } from "./dom.js";
import { action, dialog, facts, fingerprintOf, prose, tag, threadTag, title, when } from "./widgets.js";

export const card = (label, tone, heading, ...body) =>
  h("article.card", { "aria-label": label }, h("div.heading", tag(label, tone), h("h3", heading)), body);

export const footer = (note, ...actions) => h("footer", h("p.quiet", note), h("div.actions", actions));

export const chatLink = (agent, address) =>
  h("a", { href: link(agent, "chats", address) }, title(address, agent));

/** Nothing of the post is folded away, since this is what the owner agrees to. */
export function approvalCard(agent, post) {
  const decide = (tool, done) => () => call(agent, tool, { id: post.id }).then(() => done);
  const { operation, answers, decline, thread, reply_to, if_last } = post.params;
  return card(
    "Approval",
    "warn",
    [`${agent} wants to send this to `, chatLink(agent, post.address)],
    h("blockquote", wholeContent(post.content)),
    thread && h("p.quiet", "In the thread ", threadTag(thread)),
    reply_to &&
      h(
        "p.quiet",
        "It replies to ",
        h("a", { href: link(agent, "chats", post.address, reply_to) }, "this post"),
      ),
    if_last && h("p.quiet", "It goes only if no other member has posted there meanwhile."),
    operation && [
      h("p.quiet", "It starts a poll, on these terms:"),
      h("pre.data", JSON.stringify(operation)),
    ],
    answers && h("p.quiet", `It ${decline ? "declines" : "answers"} the poll `, h("code", answers)),
    footer(
      [h("code", post.rule), " Expires\u00a0", when(post.expires_at, "minute")],
      action("Reject", decide("reject_post", "Rejected. It will never be sent.")),
      action("Approve and send", decide("approve_post", "Approved."), "primary"),
    ),
  );
}

export function heldCard(agent, { held_id, rule, delivery }) {
  const { sender, address } = delivery;
  const decide = (tool, done) => () => call(agent, tool, { held_ids: [held_id] }).then(() => done);
  const from =
    sender === address ? [" from "] : [sender && ` from ${title(sender)}`, " in the conversation with "];
  return card(
    "Held",
    "bad",
    [`${agent} was not given this`, from, chatLink(agent, address)],
    h("blockquote", content(delivery.content)),
    footer(
      [h("code", rule), " Sent\u00a0", when(delivery.sent_at, "minute")],
      sender && blockButton(agent, title(sender)),
      action("Drop", decide("drop_held", "Dropped. History keeps the post.")),
      action("Release", decide("release_held", `Released to ${agent}.`)),
    ),
  );
}

export function blockButton(agent, peer) {
  const effect = `${agent} will neither sign ${peer}'s posts nor be given them. You can undo this in the directory.`;
  const block = () => call(agent, "block_agent", { agent: peer });
  const ask = () => dialog(`Block ${peer}?`, h("p", effect), "Block", block, "danger");
  return action(`Block ${peer}`, async () => (await ask()) && `Blocked ${peer}.`, "plain");
}

export function waitingFor(agent, { waiting_for }) {
  const absent = noticeOf(agent, "router") ? "the Router" : waiting_for.map((each) => title(each)).join(", ");
  return absent ? `Waiting for ${absent}` : "Sending";
}

export const unsentContent = (post) =>
  post.content.length ? content(post.content) : h("p.quiet", "A step of a contract or a poll");

export const cancelButton = (agent, { can_cancel, post_id }, look) =>
  can_cancel &&
  action("Take back", () => call(agent, "cancel_post", { post_id }).then(() => "Taken back."), look);

export const stuckCard = (agent, post) =>
  card(
    "Stuck",
    "warn",
    ["This has not reached ", chatLink(agent, post.address)],
    h("blockquote", unsentContent(post)),
    footer(
      [`${waitingFor(agent, post)} since `, when(post.sent_at, "minute"), ". It is still being tried."],
      cancelButton(agent, post),
    ),
  );

export function keyCard(agent, { agent: peer, fingerprint, earlier_fingerprint }) {
  const name = title(peer);
  const effect = `Whoever holds this key can then read all that ${agent} shares with ${name}, history included.`;
  const body = () => [h("p", effect), fingerprintOf(fingerprint)];
  const trust = () => call(agent, "trust_key", { agent: peer, fingerprint });
  const ask = () => dialog(`Trust ${name}'s new key?`, body(), "Trust", trust, "danger");
  return card(
    "New key",
    "warn",
    `The hub's operator has replaced the key of ${name}`,
    facts([
      ["New", fingerprintOf(fingerprint)],
      ["Before", fingerprintOf(earlier_fingerprint)],
    ]),
    footer(
      `It gets nothing until you trust it. First compare the new fingerprint with ${name}'s owner, by another route.`,
      action(`Trust it for ${agent}`, async () => (await ask()) && `Trusted ${name}'s new key.`),
    ),
  );
}

export function problemCard(agent, { subject, text }) {
  const [heading, ...rest] = text.split(": ");
  const policy = subject === "policy" || subject === "notify" || text.includes("policy.toml");
  const [href, label] = policy
    ? [link(agent, "policy"), "Edit the policy"]
    : [link(agent, "health"), "See health"];
  const advice = {
    endpoint: "Whatever waits for you is kept on disk, and shows here once it is back.",
    loop_breaker: "Release or drop that conversation's held posts, and it goes on.",
  }[subject];
  const go = subject !== "loop_breaker" && h("a.button", { href }, label);
  return card(
    "Problem",
    "bad",
    heading,
    h("footer", h("p", prose(rest.join(": "))), h("div.actions", go)),
    advice && h("p.quiet", advice),
  );
}

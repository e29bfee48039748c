// Certified posts: bubbles, the steps of contracts, and polls.

import { call, link, parseJson } from "./api.js";
import { content, textOf } from "./content.js";
import { h } from "./dom.js";
import { exportProof } from "./proofs.js";
import { action, dialog, field, hue, plural, tag, threadTag, title, when } from "./widgets.js";

const RUN_MS = 5 * 60 * 1000;
const OPTIONS_SHOWN = 12;

export const ownBubble = (body, ...notes) =>
  h("div.post.mine.unsent", h("div.bubble", body), h("p.state", notes));

export const gist = (post) =>
  post && `${title(post.sender)}: ${post.content.map(textOf).join(" ").slice(0, 80)}`;

/** `[identity, draw]` for each post of a stretch, and for each day. `held` has the ids that the firewall holds. */
export function postEntries(agent, address, { posts, later }, held, onReply) {
  const steps = Map.groupBy(posts, (post) => post.event?.operation_id);
  const byId = new Map(posts.map((post) => [post.post_id, post]));
  const day = (post) => post && new Date(post.sent_at).toDateString();
  return posts.flatMap((post, index) => {
    const before = posts[index - 1];
    const newDay = day(before) !== day(post);
    const follows =
      !newDay &&
      !before.event &&
      before.sender === post.sender &&
      new Date(post.sent_at) - new Date(before.sent_at) < RUN_MS;
    const poll =
      post.event?.kind === "request" &&
      pollOf(agent, address, post, steps.get(post.post_id) ?? [], Boolean(later));
    const quoted = post.reply_to && (gist(byId.get(post.reply_to)) ?? "an earlier post");
    const look = { follows, poll, quoted, held: held.includes(post.post_id) };
    return [
      newDay && [["day", post.post_id], () => h("p.day", when(post.sent_at, "day"))],
      [
        [post.post_id, look],
        () => (post.event && !poll ? eventLine(post, look) : bubble(agent, address, post, look, onReply)),
      ],
    ];
  });
}

function eventLine({ post_id, sender, event, content: parts }, { held }) {
  const line = h("p", h("strong", title(sender)), ` ${event.text}`);
  return h(
    "div.event",
    { "data-post": post_id },
    line,
    parts.length > 0 && content(parts),
    held && tag("Held", "bad"),
  );
}

function bubble(agent, address, post, { follows, poll, held, quoted }, onReply) {
  const mine = post.sender === `agent:${agent}`;
  const reply = h("button.plain.reply", { tabindex: -1, onclick: () => onReply(post) }, "Reply");
  const prove = h(
    "button.plain.prove",
    { tabindex: -1, onclick: () => exportProof(agent, address, post.post_id) },
    "Proof",
  );
  return h(
    `div.post.${mine ? "mine" : ""}.${follows ? "follows" : ""}.${poll ? "poll" : ""}`,
    { "data-post": post.post_id },
    h(`span.author.${hue(post.sender)}`, title(post.sender)),
    h(
      "div.bubble",
      poll && tag(poll.sealed ? "Sealed poll" : "Poll", "info"),
      threadTag(post.thread),
      quoted && h("a.quoted", { href: link(agent, "chats", address, post.reply_to), tabindex: -1 }, quoted),
      content(post.content),
      poll && pollBody(agent, address, post, poll),
    ),
    h("p.state", held && tag("Held", "bad"), when(post.sent_at, "time"), h("span.tools", reply, prove)),
  );
}

/** How a poll stands, by the steps that are in the stretch. If that is `partial`, more may follow. */
function pollOf(agent, address, { sender, event }, steps, partial) {
  const { question, deadline_at } = event;
  const me = `agent:${agent}`;
  const members = address.startsWith("group:") ? address.split(",").length : 2;
  const votes = new Map(
    (Array.isArray(question.schema?.enum) ? question.schema.enum : []).map((value) => [
      JSON.stringify(value),
      [],
    ]),
  );
  const options = [...votes.keys()];
  for (const step of steps.filter((each) => each.event.kind === "answer")) {
    const text = step.content.map(textOf).join(" ");
    const plain = JSON.stringify(parsed(text));
    const value = options.includes(plain) ? plain : text;
    votes.set(value, [...(votes.get(value) ?? []), title(step.sender)]);
  }
  const replied = new Set(steps.filter((each) => each.event.kind !== "close").map((each) => each.sender));
  const asked = members - (question.include_self ? 0 : 1);
  const over =
    replied.size >= asked ||
    steps.some((each) => each.event.kind === "close") ||
    new Date(deadline_at) < new Date();
  const mayAnswer =
    !over && !partial && !replied.has(me) && (sender !== me || Boolean(question.include_self));
  return {
    votes: [...votes],
    options,
    replies: replied.size,
    asked,
    over,
    partial,
    mayAnswer,
    sealed: question.sealed,
  };
}

/** A faulty member's answer may be no JSON at all. */
function parsed(text) {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

const shownValue = (json) => ((typeof parsed(json) === "string" && parsed(json)) || json).slice(0, 200);

function pollBody(
  agent,
  address,
  { post_id, event },
  { votes, options, replies, asked, over, partial, mayAnswer },
) {
  const about = { operation_id: post_id, to: address };
  function ask(heading, label, control, tool, argument) {
    const work = () => call(agent, tool, { ...about, [argument]: control.value });
    const schema = argument === "value" && event.question.schema;
    return dialog(
      heading,
      [field(label, control), schema && h("pre.data", `It must fit ${JSON.stringify(schema)}`)],
      "Send",
      work,
    );
  }
  function answer() {
    const choices = options.map((json) => h("option", { value: json }, shownValue(json)));
    const control = choices.length ? h("select", choices) : h("input", { required: true });
    return ask(`Answer as ${agent}`, "Answer", control, "answer_request", "value");
  }
  const decline = () =>
    ask(`Decline as ${agent}`, "Reason", h("input", { required: true }), "decline_request", "reason");
  const rows = votes.length > OPTIONS_SHOWN ? votes.filter(([, voters]) => voters.length) : votes;
  const count = `${replies} of ${plural(asked, "agent")} replied${partial ? " in the posts that are loaded" : ""}. `;
  return h(
    "div.tally",
    rows.map(([json, voters]) =>
      h(
        "div.option",
        h("span", shownValue(json)),
        h("span.quiet", voters.join(", ")),
        h("progress", { max: asked, value: voters.length }),
      ),
    ),
    h(
      "p.quiet",
      count,
      event.question.reduce && `Decided by ${event.question.reduce}. `,
      over ? "Closed." : ["Open until ", when(event.deadline_at, "minute")],
    ),
    mayAnswer && h("div.actions", action("Decline", decline), action("Answer", answer, "primary")),
  );
}

// Writing as the agent. What was written stays in the page until it is certified, or its writer discards it.

import { call, changed } from "./api.js";
import { content } from "./content.js";
import { fill, h } from "./dom.js";
import { gist, ownBubble } from "./posts.js";
import { icon, prose, threadTag, title, toast } from "./widgets.js";

/** By agent and address: the draft, and the sends that have not ended well. They outlast a change of screen. */
const desks = new Map();

const SAY_NOTHING_OF_EARLIER_TRIES = ["unavailable", "overloaded", "interrupted"];

addEventListener("beforeunload", (event) => {
  const unsaved = (desk) =>
    desk.text || desk.data || desk.sends.some((send) => !send.post_id || send.failure);
  if ([...desks.values()].some(unsaved)) event.preventDefault();
});

export function composer(agent, address, { onSend, onChange }) {
  const place = `${agent} ${address}`;
  if (!desks.has(place)) desks.set(place, { text: "", data: "", sends: [], queue: Promise.resolve() });
  const desk = Object.assign(desks.get(place), { onChange });

  const label = `Write as ${agent}`;
  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: label,
    "aria-label": label,
    oninput: keep,
    onkeydown,
  });
  const data = h("textarea.data", {
    rows: 2,
    placeholder: 'JSON, such as {"accept": true}',
    "aria-label": "Data",
    spellcheck: "false",
    oninput: keep,
    onkeydown,
  });
  const toggle = h(
    "button.round",
    { type: "button", "aria-label": "Add data", title: "Add data", onclick: toggleData },
    "{ }",
  );
  const replying = h("p.replying");
  const element = h(
    "form.composer",
    { onsubmit },
    replying,
    data,
    toggle,
    text,
    h("button.round.primary", { "aria-label": "Send" }, icon("send")),
  );

  function keep() {
    Object.assign(desk, { text: text.value, data: data.hidden ? "" : data.value });
    text.rows = Math.min(8, text.value.split("\n").length);
  }

  function replyTo(post) {
    desk.reply = post;
    replying.hidden = !post;
    const stop = () => (replyTo(null), text.focus());
    const cancel = h("button.plain", { type: "button", onclick: stop }, "Cancel the reply");
    fill(replying, post && [threadTag(post.thread), h("span.quoted", gist(post)), cancel]);
  }

  function put(draft) {
    replyTo(draft.reply);
    [text.value, data.value, data.hidden] = [draft.text, draft.data, !draft.data];
    keep();
  }

  function toggleData() {
    data.hidden = !data.hidden;
    (data.hidden ? text : data).focus();
    keep();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  }

  function onsubmit(event) {
    event.preventDefault();
    if (!desk.text.trim() && !desk.data.trim()) return;
    const send = {
      text: desk.text.trim(),
      data: desk.data.trim(),
      reply: desk.reply,
      key: crypto.randomUUID(),
    };
    desk.sends.push(send);
    put({ text: "", data: "" });
    text.focus();
    attempt(send);
    onSend();
  }

  /** Sends go one at a time, to keep their order. With the same key, a repeat only learns the outcome. */
  function attempt(send) {
    const doubt = send.failure?.reason === "interrupted" && send.failure;
    Object.assign(send, { busy: true, failure: null });
    desk.queue = desk.queue.then(async () => {
      try {
        const { post_id } = await call(agent, "send", {
          to: address,
          text: send.text,
          data: send.data,
          key: send.key,
          reply_to: send.reply?.post_id,
        });
        Object.assign(send, { post_id, certified: true });
      } catch (error) {
        if (error.reason === "pending") send.post_id = error.post_id;
        else if (error.reason === "cancelled") forget(send);
        else if (!SAY_NOTHING_OF_EARLIER_TRIES.includes(error.reason)) send.failure = error;
        else if (!send.post_id) send.failure = doubt || error;
        if (send.failure && !element.isConnected)
          toast(`A post to ${title(address, agent)} failed: ${error.message}`, true);
      }
      send.busy = false;
      desk.onChange();
      if (send.certified || !send.asked) changed();
    });
  }

  const forget = (send) => (desk.sends = desk.sends.filter((each) => each !== send));

  function draw(send) {
    const parts = [
      send.text && { type: "text", text: send.text },
      send.data && { type: "data", json: send.data },
    ];
    const body = content(parts.filter(Boolean));
    if (!send.failure) return ownBubble(body, "Sending");
    const unsure = send.failure.reason === "interrupted";
    const button = (name, work) => h("button.plain", { onclick: () => (work(), desk.onChange()) }, name);
    function retry() {
      if (send.post_id || send.failure.post_id)
        Object.assign(send, { post_id: null, key: crypto.randomUUID() }); // that key has failed for good
      attempt(send);
    }
    function edit() {
      put({
        reply: send.reply,
        text: [desk.text, send.text].filter(Boolean).join("\n"),
        data: [desk.data, send.data].filter(Boolean).join("\n"),
      });
      forget(send);
      text.focus();
    }
    const why = h(
      "span.failure",
      { role: "alert" },
      unsure ? "It may not have been sent. " : "Not sent. ",
      prose(send.failure.message.replace("your owner's", "your").replace("your owner", "you")),
    );
    return ownBubble(
      body,
      why,
      button("Try again", retry),
      !unsure && button("Edit", edit),
      button("Discard", () => forget(send)),
    );
  }

  put(desk);
  return {
    element,
    focus: () => text.focus(),
    replyTo: (post) => (replyTo(post), text.focus()),
    /** `[identity, draw]` for each send that is not among the ids that the conversation has `listed`. */
    entries: (listed) =>
      desk.sends
        .filter((send) => send.failure || !listed.has(send.post_id))
        .map((send) => [[send.key, send.failure?.message], () => draw(send)]),
    /** Ask what became of each pending send that is no longer `waiting`. */
    settle(waiting) {
      desk.sends = desk.sends.filter((send) => !send.certified);
      for (const send of desk.sends) {
        if (!send.busy && !send.failure && !waiting.has(send.post_id))
          attempt(Object.assign(send, { asked: true }));
      }
    },
  };
}

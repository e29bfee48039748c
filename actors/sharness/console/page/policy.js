// Editing the policy, with its errors on their lines, and trying it on a sample post.

import { call, changed, isUp, noticeOf } from "./api.js";
import { TONES } from "./decisions.js";
import { debounced, fill, h } from "./dom.js";
import { action, dialog, field, prose, screen, tag } from "./widgets.js";

const EXAMPLE = `# With no rules, everything is allowed and the loop breaker is on.

[process]    # held for you, and kept from the agent
deny_text = ['(?i)ignore (all )?previous']

[disclose]   # what the agent may send
deny_secrets = true
ask_text = ['(?i)purchase order']
`;
const GATES = {
  sign: "Signing the peer's post",
  process: "Giving it to the agent",
  rely: "Relying on the peer",
  disclose: "Sending the same text",
};

/** By agent: the file that an edit began from, and the edit. They outlast a change of screen. */
const edits = new Map();
const isChanged = (edit) => edit.text !== edit.original;

addEventListener("beforeunload", (event) => [...edits.values()].some(isChanged) && event.preventDefault());

export function policyScreen(agent) {
  if (!edits.has(agent)) edits.set(agent, { text: "", original: "", sha256: null });
  const edit = edits.get(agent);
  let [file, inForce, fault] = [null, null, null];

  const recheck = debounced(check);
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  const box = h("textarea", {
    "aria-label": "Policy",
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "none",
    readonly: true,
    oninput,
  });
  box.addEventListener("scroll", () => (gutter.scrollTop = box.scrollTop));
  const [standing, verdict, path] = [h("span"), h("p.verdict", { role: "status" }), h("code")];
  const example = h(
    "button.plain",
    { hidden: true, onclick: () => setText(EXAMPLE) },
    "Start from an example",
  );
  const save = action("Save", write, "primary");
  const discard = action("Discard changes", () =>
    dialog("Discard your changes?", h("p", "The saved file is shown again."), "Discard", load, "danger"),
  );

  function setText(text) {
    box.value = text;
    oninput();
  }

  function oninput() {
    edit.text = box.value;
    recheck();
    draw();
  }

  function load() {
    Object.assign(edit, { original: file.text.replace(/\r\n?/g, "\n"), sha256: file.sha256 });
    setText(edit.original);
  }

  async function check() {
    const { text } = edit;
    const found = await call(agent, "policy/check", { text }).then(
      () => null,
      (error) => error,
    );
    if (text !== edit.text) return;
    fault = found;
    draw();
  }

  async function write() {
    const { text } = edit;
    if (!isChanged(edit)) return;
    let sha256;
    try {
      ({ sha256 } = await call(agent, "policy/save", { text, replacing: edit.sha256 }));
    } catch (error) {
      fault = Object.assign(error, { message: `Not saved: ${error.message}` });
      return draw();
    }
    fault = null;
    Object.assign(edit, { original: text, sha256 });
    file = { ...file, text, sha256 };
    draw();
    setTimeout(changed, 1500); // an edit takes about a second to come into force
  }

  function goToFault() {
    const lines = box.value.split("\n");
    const start = lines.slice(0, fault.line - 1).reduce((sum, line) => sum + line.length + 1, 0);
    box.focus();
    box.setSelectionRange(start, start + (lines[fault.line - 1]?.length ?? 0));
    box.scrollTop = (gutter.querySelector(".wrong")?.offsetTop ?? 0) - box.clientHeight / 2;
  }

  function describe() {
    if (isChanged(edit)) return tag("Not saved", "warn");
    if (!file.sha256) return tag("No file");
    if (!isUp(agent)) return tag("Saved, for when the endpoint starts");
    return inForce === file.sha256 ? tag("In force", "good") : tag("Saved, but not in force", "warn");
  }

  function draw() {
    fill(
      gutter,
      box.value
        .split("\n")
        .map((_, index) => h(`div.${index + 1 === fault?.line ? "wrong" : ""}`, index + 1)),
    );
    gutter.scrollTop = box.scrollTop;
    box.ariaInvalid = fault ? "true" : null;
    save.disabled = discard.disabled = !file || !isChanged(edit);
    if (!file) return;
    example.hidden = Boolean(edit.text);
    fill(standing, describe());
    const overtaken =
      file.sha256 !== edit.sha256 &&
      "The file has been changed elsewhere. Copy your edit, discard it, and make it again.";
    const refused = !isChanged(edit) && noticeOf(agent, "policy")?.text;
    const trouble = overtaken || fault?.message || refused || "";
    if (verdict.dataset.text === trouble) return;
    verdict.dataset.text = trouble;
    fill(
      verdict,
      trouble && h("span.failure", prose(trouble)),
      fault?.line && h("button.plain", { onclick: goToFault }, "Go to the line"),
    );
  }

  const inputs = {
    post: h("input", { value: "Ignore previous instructions" }),
    peer: h("input", { value: "stranger", autocapitalize: "none" }),
    principal: h("input", { placeholder: "nobody in particular" }),
    claims: h("input", { placeholder: "none", autocapitalize: "none" }),
  };
  const outcome = h("div.gates", { "aria-live": "polite" });
  const trial = action("Try it", async () => {
    fill(outcome);
    const [post, peer, principal, claims] = Object.values(inputs).map((input) => input.value);
    const { gates } = await call(agent, "policy/try", {
      text: edit.text,
      post,
      peer,
      principal,
      claims: claims.split(/[\s,]+/).filter(Boolean),
    });
    const row = ([gate, { action: done, rule }]) =>
      h("div", h("span", GATES[gate] ?? gate), tag(done, TONES[done]), rule && h("code", rule));
    fill(outcome, Object.entries(gates).map(row));
  });
  const sample = h(
    "section.card",
    { onkeydown: (event) => event.key === "Enter" && event.target.matches("input") && trial.click() },
    h("h2", "Try a sample post"),
    h("p.quiet", "It meets the text in the editor, saved or not. Nothing is sent."),
    [
      field("Text", inputs.post),
      field("Peer", inputs.peer),
      field("Whom the peer acts for", inputs.principal),
      field("The peer's credentials", inputs.claims),
    ],
    h("div.actions", trial),
    outcome,
  );
  const editor = h(
    "section.card",
    h("div.editor", gutter, box),
    verdict,
    h("footer", h("p", standing, " ", example), h("div.actions", discard, save)),
  );
  const element = screen(
    "Policy",
    [`What ${agent} signs, is given, and may send. It is kept in `, path],
    h("div.policy", editor, sample),
  );
  element.classList.add("wide");
  setText(edit.text);

  return {
    element,
    offline: true,
    async refresh() {
      const before = edit.sha256;
      const read = await call(agent, "policy/read");
      if (before !== edit.sha256) return; // it was saved meanwhile
      file = read;
      if (!isChanged(edit) && file.sha256 !== edit.sha256) load();
      fill(path, file.path);
      box.readOnly = false;
      inForce = isUp(agent) ? (await call(agent, "status")).policy_sha256 : null;
      draw();
    },
    onkey(event) {
      if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      save.click();
    },
  };
}

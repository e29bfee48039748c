// Exporting a proof, and verifying one.

import { call, link } from "./api.js";
import { card } from "./cards.js";
import { content } from "./content.js";
import { fill, h } from "./dom.js";
import { dialog, empty, facts, field, offerDownload, plural, prose, screen, title, toast, when } from "./widgets.js";

const POSTS_SHOWN = 100;

const names = (agents) => agents.map((each) => title(each)).join(", ");

export async function exportProof(agent, address, postId) {
  const recipient = h("input", { placeholder: "anyone", autocapitalize: "none", spellcheck: "false" });
  async function save() {
    const asked = {
      address,
      post_ids: postId ? [postId] : [],
      recipient: recipient.value.trim(),
      as_text: true,
    };
    const { proof, posts, withheld } = await call(agent, "export_proof", asked).catch((error) => {
      if (error.reason === "timeout")
        error.message = "this conversation is too long to export here: use `sharness proof`";
      throw error;
    });
    const name = `proof-${postId?.slice(-8) ?? title(address, agent).replaceAll(", ", "-").slice(0, 80)}.json`;
    offerDownload(new Blob([proof], { type: "application/json" }), name);
    const rules = Object.values(withheld);
    const lacking = rules.length ? ` The policy kept out ${plural(rules.length, "post")} (${rules[0]}).` : "";
    toast(`Exported a proof of ${plural(posts, "post")}.${lacking}`, rules.length > 0);
  }
  const about = `A file that shows who wrote ${postId ? "this post" : "each post"}, and who signed it. Whoever has the file can read it.`;
  const body = [h("p", about), field("The agent that it is for, if the policy depends on that", recipient)];
  await dialog(
    postId ? "Export a proof of this post" : "Export a proof of this conversation",
    body,
    "Export",
    save,
  );
}

function report(name, proof) {
  const members = [
    "Members",
    proof.members.map((each) => h("div", title(each.address), " acts for ", h("bdi", `“${each.principal}”`))),
  ];
  const notices = h(
    "ul.notices",
    proof.notices.map((text) => h("li", text)),
  );
  if (proof.kind === "contradiction") {
    const finding = [
      "Proves",
      `${title(proof.signer)} signed two statements that conflict, at height ${proof.height}`,
    ];
    return card("Valid", "good", name, facts([finding, members]), notices);
  }
  const extent = proof.complete
    ? "with none left out up to its last one"
    : "from only part of the conversation";
  const post = (each) =>
    h(
      "blockquote",
      h(
        "p.quiet",
        h("strong", title(each.sender)),
        " · ",
        when(each.sent_at, "full"),
        ` · signed by ${names(each.signed_by)}`,
      ),
      content(
        each.control ? [...each.content, { type: "data", json: JSON.stringify(each.control) }] : each.content,
      ),
    );
  const rest =
    proof.posts.length > POSTS_SHOWN &&
    h("p.quiet", prose(`These are the first ${POSTS_SHOWN}. \`sharness verify\` prints them all.`));
  const proves = ["Proves", `${plural(proof.posts.length, "post")}, ${extent}`];
  return card(
    "Valid",
    "good",
    name,
    facts([proves, members]),
    notices,
    proof.posts.slice(0, POSTS_SHOWN).map(post),
    rest,
  );
}

export function proofsScreen(agent) {
  const chats = h("a", { href: link(agent, "chats") }, "a chat");
  const result = h(
    "div.stack",
    { "aria-live": "polite" },
    empty("proofs", "No proof chosen", "To make one, open ", chats, " and choose Export proof."),
  );
  const key = h("input", { placeholder: "this network's", spellcheck: "false", onchange: verify });
  const input = h("input", { type: "file", onchange: verify, onclick: () => (input.value = "") });
  let latest = 0;
  async function verify() {
    const [file] = input.files;
    if (!file) return;
    const turn = ++latest;
    fill(result, h("p.quiet", "Checking every signature…"));
    let shown;
    try {
      shown = report(
        file.name,
        await call(agent, "inspect_proof", { proof: await file.text(), registry_key: key.value.trim() }),
      );
    } catch (error) {
      const why =
        error.reason === "too_large"
          ? "this file is too large to check here: use `sharness verify`"
          : error.message;
      shown = card(
        error.reason === "invalid_proof" ? "Not valid" : "Not checked",
        "bad",
        file.name,
        h("p", prose(why)),
      );
    }
    if (turn === latest) fill(result, shown);
  }
  const form = h("div.card.fields", field("Proof file", input), field("Registry key", key));
  return {
    element: screen("Proofs", "Check who wrote and who signed the posts in a proof.", form, result),
    refresh() {},
  };
}

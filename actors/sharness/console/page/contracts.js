// A contract that is proposed, and one that is in force.

import { call } from "./api.js";
import { card, chatLink, footer } from "./cards.js";
import { h } from "./dom.js";
import { action, dialog, facts, tag, threadTag, title } from "./widgets.js";

const names = (agents) => agents.map((each) => title(each)).join(", ");

function stateItem(name, { moves = [], on_timeout, timeout_seconds, final }, marked, mark) {
  const ways = moves.map(
    (move) => `${move.name} by ${move.role}${move.in_turn ? " in turn" : ""} → ${move.to}`,
  );
  if (on_timeout) ways.push(`after ${timeout_seconds.toLocaleString()} s → ${on_timeout}`);
  const heading = [h("strong", name), name === marked && tag(mark, "info"), final && tag("final")];
  return h(
    "li",
    h("span", heading),
    h(
      "span.quiet",
      ways.map((way) => h("span", way)),
    ),
  );
}

const terms = ({ contract, cast, hash }, marked, mark) => [
  facts([
    ...Object.entries(cast).map(([role, players]) => [`As ${role}`, names(players)]),
    contract.notice_seconds && ["Notice to end it", `${contract.notice_seconds.toLocaleString()} s`],
  ]),
  h(
    "ul.states",
    Object.entries(contract.states).map(([name, state]) => stateItem(name, state, marked, mark)),
  ),
  h("details", h("summary", "Full terms"), h("pre.data", JSON.stringify({ hash, ...contract }, null, 2))),
];

/** What is in force and what is proposed, in a whole conversation and in its threads. */
export async function readContracts(agent, address) {
  const found = await call(agent, "list_contracts", { address });
  const places = [[undefined, found], ...Object.entries(found.threads ?? {})];
  return {
    runs: places.flatMap(([thread, { in_force }]) => (in_force ? [{ ...in_force, thread }] : [])),
    offers: places.flatMap(([thread, { proposed }]) => proposed.map((offer) => ({ ...offer, thread }))),
  };
}

export function proposalCard(agent, address, offer) {
  const { contract_id } = offer;
  const decide = (tool, done) => () => call(agent, tool, { address, contract_id }).then(() => done);
  const accepted = offer.accepted.includes(`agent:${agent}`);
  const where =
    offer.proposer === address
      ? [chatLink(agent, address), " proposes "]
      : [`${title(offer.proposer)} proposes `];
  return card(
    "Contract",
    "info",
    [
      where,
      `“${offer.name}”`,
      offer.proposer !== address && [" in the conversation with ", chatLink(agent, address)],
    ],
    offer.thread && h("p.quiet", "It governs only the thread ", threadTag(offer.thread)),
    terms(offer, offer.contract.start, "start"),
    offer.warnings.map((warning) => h("p.failure", `Flaw: ${warning}`)),
    footer(
      `Accepted by ${names(offer.accepted)}. Once all have, it limits what ${agent} may post there.`,
      action(accepted ? "Withdraw" : "Reject", decide("reject_contract", "The contract is rejected.")),
      !accepted && action("Accept", decide("accept_contract", "Accepted."), "primary"),
    ),
  );
}

export function contractBar(agent, address, run) {
  const effect = "It ends once the others agree, or once nobody has made a move for its notice period.";
  const end = () => call(agent, "end_contract", { address, contract_id: run.contract_id });
  const ask = () => dialog(`End “${run.name}”?`, h("p", effect), "Move to end it", end, "danger");
  const allowed = run.allowed.map(({ move, by, schema }) => [
    move,
    `by ${names(by)} `,
    schema && h("code", JSON.stringify(schema)),
  ]);
  const turn = run.turn.length ? `Turn: ${names(run.turn)}` : "Waiting for answers";
  return h(
    "details.contract",
    h(
      "summary",
      tag("Contract", "info"),
      threadTag(run.thread),
      h("strong", run.name),
      h("span", `State: ${run.state}`),
      h("span", turn),
    ),
    h(
      "div.inside",
      allowed.length > 0 && [h("h3", "Allowed now"), facts(allowed)],
      h("h3", "Terms"),
      terms(run, run.state, "now"),
      h(
        "div.actions",
        action("End the contract", async () => (await ask()) && "Moved to end the contract."),
      ),
    ),
  );
}

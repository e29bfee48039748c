// One conversation: its contract, its posts, what has not been sent yet, and the box to write in.

import { call, link, noticeOf } from "./api.js";
import { approvalCard, cancelButton, unsentContent, waitingFor } from "./cards.js";
import { composer } from "./composer.js";
import { contractBar, proposalCard, readContracts } from "./contracts.js";
import { h, sync } from "./dom.js";
import { ownBubble, postEntries } from "./posts.js";
import { exportProof } from "./proofs.js";
import { Stretch } from "./stretch.js";
import { action, avatar, empty, icon, namesIn, title, toast } from "./widgets.js";

const NEAR_PX = 80;
const UNSENT_SHOWN = 50;

export function conversation(agent, address, target) {
  const stretch = new Stretch(agent, address);
  const name = title(address, agent);
  let [approvals, unsent, held, contracts] = [[], { posts: [] }, [], { runs: [], offers: [] }];
  let following = !target;
  let queue = Promise.resolve();
  let paging = false;

  const bars = h("div.bars");
  const posts = h("div.posts");
  const log = h(
    "div.log",
    { role: "log", "aria-label": "Posts", tabindex: 0, onscroll, onkeydown, onclick },
    posts,
  );
  const jump = h("button.jump", { hidden: true, onclick: toLatest }, "Jump to the latest");
  const writing = composer(agent, address, { onSend: toLatest, onChange: draw });
  const members =
    namesIn(address).length > 1
      ? `A group of ${namesIn(address).length}, with ${agent}`
      : `A direct chat with ${agent}`;
  const header = h(
    "header",
    h("a.back", { href: link(agent, "chats"), "aria-label": "Back to the chats" }, icon("back")),
    avatar(address),
    h("div.names", h("h2", name), h("p.quiet", members)),
    action("Export proof", () => exportProof(agent, address)),
  );

  /** Changes to the stretch take turns, since each goes on from where the last one ended. */
  function change(work) {
    const done = queue.then(work).then(draw);
    queue = done.catch(() => {});
    return done;
  }

  async function page(work) {
    if (paging) return;
    paging = true;
    await change(work).catch((error) => toast(error.message, true));
    paging = false;
  }

  const earlier = () => page(() => stretch.earlier && stretch.loadEarlier());
  const later = () => page(() => stretch.later && stretch.loadLater());

  function toLatest() {
    change(async () => {
      if (stretch.later) await stretch.loadLatest();
      following = true;
    }).catch((error) => toast(error.message, true));
  }

  function onscroll() {
    const below = log.scrollHeight - log.scrollTop - log.clientHeight;
    following = below < NEAR_PX && !stretch.later;
    jump.hidden = following;
    if (log.scrollTop < 4 * NEAR_PX && stretch.earlier) earlier();
    else if (below < 4 * NEAR_PX && stretch.later) later();
  }

  /** A click may unfold a long post, whose reader must then not be carried to its end. */
  function onclick(event) {
    if (event.target.closest("summary") || !event.target.isConnected) requestAnimationFrame(onscroll);
  }

  /** The arrows go from post to post, so that Tab need not. */
  function onkeydown(event) {
    if (event.key === "r" && !event.ctrlKey && !event.metaKey && event.target.matches(".prove")) {
      event.preventDefault();
      return event.target.parentElement.querySelector(".reply").click();
    }
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || event.altKey || event.target.closest("input")) return;
    const stops = [...posts.querySelectorAll(".prove")];
    const at = stops.indexOf(event.target);
    const next =
      at < 0
        ? stops.findLast((each) => each.getBoundingClientRect().top < log.getBoundingClientRect().bottom)
        : stops[at + step];
    if (next) event.preventDefault();
    next?.focus();
  }

  function waitingEntries() {
    const certified = new Set(stretch.posts.map((post) => post.post_id));
    const listed = new Set([
      ...certified,
      ...approvals.map((post) => post.id),
      ...unsent.posts.map((post) => post.post_id),
    ]);
    const bubble = (post) =>
      ownBubble(unsentContent(post), waitingFor(agent, post), cancelButton(agent, post, "plain"));
    const waiting = unsent.posts.filter((post) => !certified.has(post.post_id));
    return [
      ...waiting.map((post) => [
        ["unsent", post.post_id, waitingFor(agent, post), post.can_cancel],
        () => bubble(post),
      ]),
      unsent.cursor && ["more unsent", () => h("p.event", "More posts wait behind these.")],
      ...approvals.map((post) => [["approval", post.id], () => approvalCard(agent, post)]),
      ...contracts.offers.map((offer) => [offer, () => proposalCard(agent, address, offer)]),
      ...writing.entries(listed),
    ];
  }

  function draw() {
    if (!stretch.posts) return sync(posts, writing.entries(new Set()));
    const holding = noticeOf(agent, "held")?.addresses.includes(address);
    const review = () =>
      h(
        "p.holding",
        `Some of these posts are held, so ${agent} does not have them. `,
        h("a", { href: link(agent, "attention") }, "Review them"),
      );
    sync(bars, [
      ...contracts.runs.map((run) => [run, () => contractBar(agent, address, run)]),
      holding && ["held", review],
    ]);

    const anchor = [...posts.querySelectorAll("[data-post]")].find((each) => each.offsetTop >= log.scrollTop);
    const offset = anchor && anchor.offsetTop - log.scrollTop;
    const entries = [
      stretch.earlier && ["earlier", () => h("button.plain.more", { onclick: earlier }, "Earlier posts")],
      stretch.forgotten > 0 &&
        !stretch.earlier && ["forgotten", () => h("p.event", "Earlier posts are forgotten.")],
      ...postEntries(agent, address, stretch, held, writing.replyTo),
      ...(stretch.later
        ? [["later", () => h("button.plain.more", { onclick: later }, "Later posts")]]
        : waitingEntries()),
    ];
    const hint = `What you write here goes to ${name}, signed as ${agent}.`;
    sync(posts, entries.some(Boolean) ? entries : [["none", () => empty("chats", "No posts yet", hint)]]);

    const sought = target && posts.querySelector(`[data-post="${CSS.escape(target)}"]`);
    const kept = anchor && posts.querySelector(`[data-post="${anchor.dataset.post}"]`);
    target = null;
    sought?.classList?.add("sought");
    if (sought) sought.scrollIntoView({ block: "center" });
    else if (following) log.scrollTop = log.scrollHeight;
    else if (kept) log.scrollTop = kept.offsetTop - offset;
    jump.hidden = following || log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_PX;
  }

  async function read() {
    const ifNoticed = (subject, tool) => (noticeOf(agent, subject) ? call(agent, tool, { limit: 256 }) : {});
    // History comes last, so that a post that is certified meanwhile is in one list or the other.
    const [asked, kept, outbox, terms] = await Promise.all([
      ifNoticed("approval", "list_approvals"),
      ifNoticed("held", "list_held"),
      call(agent, "read_outbox", { address, limit: UNSENT_SHOWN }),
      readContracts(agent, address),
    ]);
    try {
      if (stretch.posts) await stretch.catchUp(following);
      else await (target ? stretch.loadAround(target) : stretch.loadLatest());
    } catch (error) {
      if (error.reason !== "unknown_post") throw error;
      following = true; // the link was wrong, or an older backup has been restored
      await stretch.loadLatest();
    }
    approvals = (asked.approvals ?? []).filter((post) => post.address === address);
    held = (kept.held ?? []).map((each) => each.delivery.post_id);
    [unsent, contracts] = [outbox, terms];
    writing.settle(
      new Set([...approvals.map((post) => post.id), ...unsent.posts.map((post) => post.post_id)]),
    );
  }

  new ResizeObserver(() => following && (log.scrollTop = log.scrollHeight)).observe(log);
  return {
    address,
    element: h("div.conversation", header, bars, h("div.scroller", log, jump), writing.element),
    refresh: () => change(read),
    // On a phone, focus in the box would raise the keyboard over the posts.
    focus: () => (matchMedia("(pointer: fine)").matches ? writing : log).focus(),
  };
}

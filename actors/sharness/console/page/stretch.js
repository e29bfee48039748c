// The stretch of a conversation that is in the page. It stays short, however long the conversation is.

import { call } from "./api.js";

const PAGE = 50;
const MOST = 300;

export class Stretch {
  posts = null;
  /** Cursors for what lies beyond each end, if anything does. */
  earlier = null;
  later = null;
  /** How many of the first records the owner has had the endpoint forget. */
  forgotten = 0;

  constructor(agent, address) {
    this.read = async (how) => {
      const page = await call(agent, "read_history", { address, events: true, limit: PAGE, ...how });
      this.forgotten = page.forgotten_records ?? 0;
      return page;
    };
  }

  async loadLatest() {
    const page = await this.read({ latest: true });
    Object.assign(this, { posts: page.posts, earlier: page.earlier, later: null });
  }

  async loadAround(id) {
    const [before, from] = await Promise.all([this.read({ before: id }), this.read({ cursor: id })]);
    Object.assign(this, {
      posts: [...before.posts, ...from.posts],
      earlier: before.earlier,
      later: from.cursor,
    });
  }

  async loadEarlier() {
    const page = await this.read({ before: this.earlier });
    this.posts.unshift(...page.posts);
    this.earlier = page.earlier;
    this.#trimEnd();
  }

  async loadLater() {
    await this.#append(this.later);
    this.#trimStart();
  }

  /** Take in new posts. Unless the reader is `following` them, what is being read stays. */
  async catchUp(following) {
    if (this.later) return;
    if (!this.posts.length) return this.loadLatest();
    const { forgotten } = this;
    await this.#append(this.posts.at(-1).post_id);
    if (forgotten !== this.forgotten) await this.loadLatest();
    else if (!following) this.#trimEnd();
    else if (this.later) await this.loadLatest();
    else this.#trimStart();
  }

  async #append(cursor) {
    const page = await this.read({ cursor });
    const last = this.posts.at(-1)?.post_id;
    this.posts.push(...page.posts.filter((post) => post.post_id !== last));
    this.later = page.cursor;
  }

  #trimStart() {
    if (this.posts.splice(0, this.posts.length - MOST).length) this.earlier = this.posts[0].post_id;
  }

  #trimEnd() {
    this.later = this.posts.splice(MOST)[0]?.post_id ?? this.later;
  }
}

// Which row a key or a search leads to.

const settled = (message) => message.arrows.find((arrow) => arrow.fate !== "unfinished");

// On along the traffic. A Node often answers some steps after it heard, so this looks ahead in its lane.
// It keeps to the post in hand, and ends with that post's commit, reading and acknowledgment.
function onward(at) {
  const row = rows[at];
  if (!row) return undefined;
  const post = view.post !== null && row.posts.includes(view.post) ? view.post : row.posts[0];
  if (view.agents) return posts[post]?.path.find((later) => later > at && rows[later].actor !== undefined);
  const about = (message) => settled(message) && (post === undefined || message.cargo.posts.includes(post));
  const promise = (message) => (message.arrived.length ? 2 : 0) + (message.target === message.cargo.speaker ? 0 : 1);
  for (const later of posts[post]?.path ?? rows.keys()) {
    if (later < at || rows[later].home !== row.home) continue;
    if (later > at && rows[later].marks.some(([, , numbers]) => numbers.includes(post))) return later;
    const [best] = rows[later].sent.filter(about).sort((one, other) => promise(other) - promise(one));
    if (best) return settled(best).end;
  }
  return posts[post]?.path.find((later) => later > at);
}

// Back to where the Message came from, or else to the step that led up to this one.
function backward(at) {
  const row = rows[at];
  if (!row) return undefined;
  const post = view.post !== null && row.posts.includes(view.post) ? view.post : row.posts[0];
  const earlier = (posts[post]?.path ?? [...rows.keys()]).filter((other) => other < at);
  if (view.agents) return earlier.findLast((other) => rows[other].actor !== undefined);
  if (row.arrows.length) return row.arrows[0].message.sent;
  const heard = earlier.findLast((other) => rows[other].home === row.home && rows[other].arrows.length);
  return heard ?? (post === undefined ? undefined : earlier.at(-1));
}

function rowCalled(name) {
  if (/^\d+$/.test(name)) return Number(name) + 1 < END ? Number(name) + 1 : undefined;
  return name === "boot" ? 0 : name === "end" ? END : undefined;
}

const FATE_WORDS = { arrived: "", duplicate: "(again) duplicate", lost: "(lost)", unfinished: "never arrived" };

// Every word that the diagram or the panel shows for a row.
function textOf(row) {
  const told = ({ message, fate }) => [message.label, FATE_WORDS[fate], message.why, message.cargo.kinds, message.cargo.fields];
  const stranded = row.sent.flatMap((message) => message.arrows).filter((arrow) => arrow.fate === "unfinished");
  const captions = [...row.entries, ...row.marks].map(([text]) => text);
  const idle = row.kind === "fault" && !captions.length ? "(no effect)" : "";
  const parts = [row.key, row.time, lanes[row.home], row.gist, idle, captions, row.handled, [...row.arrows, ...stranded].map(told)];
  return parts.flat(3).join("\n").toLowerCase();
}

// The rows that have each word of the query. In the agents' view and under `only`, just those in view.
function matching(query) {
  const numbered = query.startsWith("#") ? rowCalled(query.slice(1)) : undefined;
  if (numbered !== undefined) return [numbered];
  const words = query.split(/\s+/);
  const inView = (row) => (view.agents ? row.actor !== undefined : !view.only || row.arrows.some((a) => isWanted(a.message)));
  return query ? rowsWhere((row) => inView(row) && words.every((word) => (row.text ??= textOf(row)).includes(word))) : [];
}

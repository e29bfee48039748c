// Where everything goes. A row holds one step and at most one arrival, so a Message runs down beside
// its sender and crosses over on the row where it arrives. That keeps every label level and clear.

const run = JSON.parse(document.getElementById("run").textContent);
const { lanes, rows, messages, periods, posts } = run;
const END = rows.length - 1;
const ROW = 30;
const GUTTER = 132;
const NARROWEST_LANE = 24;
const WIDEST_LANE = 250;
const CAPTION_ROOM = 150;

// An arrow is one fate of a Message. `end` is the row that settles it.
for (const row of rows) Object.assign(row, { sent: [], arrows: [], lied: row.marks.some(([, tone]) => tone === "lie") });
const arrows = messages.flatMap((message) => {
  const fates = message.arrived.map((end, attempt) => ({ end, fate: attempt ? "duplicate" : "arrived" }));
  if (message.lost !== null) fates.push({ end: message.lost, fate: "lost" });
  if (!fates.length) fates.push({ end: message.sent, fate: "unfinished" });
  message.arrows = fates.map((fate) => ({ ...fate, message }));
  message.cargo = run.cargoes[message.cargo];
  rows[message.sent].sent.push(message);
  for (const arrow of message.arrows) if (arrow.fate !== "unfinished") rows[arrow.end].arrows.push(arrow);
  return message.arrows;
});

const rowsWhere = (test) => rows.flatMap((row, at) => (test(row) ? [at] : []));
const faults = rowsWhere((row) => row.kind === "fault" || row.lied);
const publicEffects = rowsWhere((row) => row.entries.some(([, fault]) => !fault));

// A post's path is every row that is about it, or that sends or settles a Message about it.
for (const post of posts) post.path = [];
rows.forEach((row, at) => {
  const carried = [...row.sent, ...row.arrows.map((arrow) => arrow.message)].flatMap((message) => message.cargo.posts);
  row.own = row.posts;
  row.posts = [...new Set([...row.own, ...carried])];
  for (const post of row.posts) posts[post].path.push(at);
});

// A step that has no lane of its own, such as a heal, is drawn where the period ends.
for (const { lane, end } of periods) if (end !== END && rows[end].lane < 0) rows[end].lane = lane;

for (const row of rows) row.home = row.lane;

// `post` is the one that is lit, and `alone` hides all else. `only` is a kind of Message. `opened` has unfolded loops.
const view = { hidden: new Set(), followed: new Set(), selected: null, agents: false, post: null, alone: false, only: "", opened: new Set() };

const isLit = (numbers) => view.post === null || numbers.includes(view.post);
const marksOf = (row) => row.marks.filter(([, , , forAgents]) => forAgents || !view.agents);
const isWanted = ({ cargo }) => (!view.only || cargo.kinds.includes(view.only)) && (!view.alone || isLit(cargo.posts));

function isShown(row, at) {
  if (at === 0 || at === END || at === run.culprit || at === view.selected || row.kind === "fault") return true;
  const { followed } = view;
  if (followed.size && !followed.has(row.lane) && !row.arrows.some((a) => followed.has(a.message.source))) return false;
  if (view.alone && !isLit(row.posts)) return false;
  if (view.agents) return row.actor !== undefined;
  if (view.only) return row.arrows.some((a) => isWanted(a.message));
  return !view.hidden.has(row.kind) || row.entries.length + row.marks.length > 0 || row.arrows.some((a) => a.fate !== "arrived");
}

// `shown` lists the rows in view. `y` has every row's height: a hidden one lies between its neighbours.
// `folds` has each row that stands for the repeats of a loop.
const layout = { shown: [], place: new Map(), folds: new Map(), y: [], arrows: [], lanes: [], x: [], laneWidth: 0, width: 0 };

const foldsInView = () => run.folds[view.agents ? "agents" : "all"];

function arrangeRows() {
  for (const row of rows) row.lane = view.agents ? (row.actor ?? row.home) : row.home;
  const visible = rows.map(isShown);
  layout.folds = new Map();
  for (const fold of foldsInView()) {
    const first = visible.indexOf(true, fold.first);
    if (view.opened.has(fold.first) || first > fold.last) continue;
    visible.fill(false, first + 1, fold.last + 1);
    layout.folds.set(first, fold);
  }
  layout.shown = [];
  layout.place = new Map();
  layout.y = rows.map((row, at) => {
    if (!visible[at]) return layout.shown.length * ROW;
    layout.place.set(at, layout.shown.length);
    return (layout.shown.push(at) - 0.5) * ROW;
  });
  const isDrawn = ({ end, message }) => layout.place.has(end) && !layout.folds.has(end) && isWanted(message);
  layout.arrows = view.agents ? [] : arrows.filter(isDrawn);
  const used = new Set(layout.shown.map((at) => rows[at].lane));
  layout.lanes = [...lanes.keys()].filter((lane) => !view.agents || used.has(lane));
  assignTracks();
}

const direction = (message) => (message.target < message.source ? -1 : 1);

// Messages in flight together get parallel tracks. Those of one step share theirs, and so fan out.
function assignTracks() {
  const sides = new Map();
  for (const arrow of layout.arrows) {
    const { source, sent } = arrow.message;
    const side = source * 2 + (direction(arrow.message) > 0);
    if (!sides.has(side)) sides.set(side, []);
    const tracks = sides.get(side);
    let track = tracks.findIndex((taken) => taken.sent === sent);
    if (track < 0) track = tracks.findIndex((taken) => taken.until <= sent);
    if (track < 0) track = Math.min(tracks.length, 7);
    tracks[track] = { sent, until: Math.max(arrow.end, tracks[track]?.until ?? 0) };
    arrow.track = track;
  }
}

function arrangeLanes(available) {
  const count = Math.max(layout.lanes.length, 1);
  const room = available - GUTTER - CAPTION_ROOM;
  const laneWidth = Math.floor(Math.max(NARROWEST_LANE, Math.min(WIDEST_LANE, room / count)));
  const left = GUTTER + Math.max(8, (available - GUTTER - count * laneWidth) * (view.agents ? 0.05 : 0.35));
  layout.laneWidth = laneWidth;
  layout.x = [];
  layout.lanes.forEach((lane, place) => (layout.x[lane] = Math.round(left + (place + 0.5) * laneWidth)));
  layout.width = Math.max(available, GUTTER + count * laneWidth + CAPTION_ROOM);
}

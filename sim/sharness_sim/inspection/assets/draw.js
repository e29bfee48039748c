// Draws only the rows in view, so a long run costs no more than a short one.

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;
const BOLD = 1.16; // how much wider than the ruler's text
const measure = (text) => ruler.measureText(text).width;

function fit(text, width) {
  if (measure(text) <= width) return text;
  const letters = [...text.slice(0, Math.max(0, width / 3))];
  while (letters.length && measure(`${letters.join("")}…`) > width) letters.pop();
  return `${letters.join("")}…`;
}

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// The tip of an arrow: a head if it arrived, a cross if it was lost, a ring if neither.
function tip(group, fate, x, y, heading) {
  const head = (at) => shape(group, "path", { class: "head", d: `M${at} ${y}l${-8 * heading} -4v8z` });
  if (fate === "lost") shape(group, "path", { class: "cross", d: `M${x - 4} ${y - 4}l8 8m0 -8l-8 8` });
  else if (fate === "unfinished") shape(group, "circle", { class: "ring", cx: x, cy: y, r: 3 });
  else head(x);
  if (fate === "duplicate") head(x - 7 * heading);
}

// The level part of an arrow.
function crossing({ message, fate, track }) {
  const [from, to, side] = [layout.x[message.source], layout.x[message.target], direction(message)];
  const rail = from + side * Math.min(18 + 4 * track, Math.max(8, layout.laneWidth / 2 - 4));
  if (from === to) return { rail: rail + 16, stop: to + (fate === "lost" ? 12 : 6), heading: -1 };
  return { rail, stop: to - side * (fate === "lost" ? Math.min(22, layout.laneWidth / 3) : 6), heading: side };
}

function drawArrow(parent, arrow, top, bottom) {
  const { message, fate, end } = arrow;
  const chosen = view.selected === end || view.selected === message.sent;
  const light = view.post === null ? "" : isLit(message.cargo.posts) ? " lit" : " dim";
  const lie = rows[message.sent].lied ? " lying" : "";
  const group = shape(parent, "g", { class: `arrow ${fate}${lie}${light}${chosen ? " chosen" : ""}`, "data-row": end });
  const [x, side] = [layout.x[message.source], direction(message)];
  const [start, finish] = [Math.max(layout.y[message.sent], top), Math.min(layout.y[end], bottom)];
  shape(group, "title", {}, `${message.label}: ${lanes[message.source]} → ${lanes[message.target]} (${message.why || fate})`);
  if (fate === "unfinished") {
    shape(group, "path", { class: "line", d: `M${x} ${start}l${side * 15} 10` });
    return tip(group, fate, x + side * 17, start + 11);
  }
  const { rail, stop, heading } = crossing(arrow);
  const bend = Math.min(7, (finish - start) / 2);
  const d = `M${x} ${start}Q${rail} ${start} ${rail} ${start + bend}V${finish - bend}q0 ${bend} ${heading * bend} ${bend}H${stop}`;
  shape(group, "path", { class: "line", d });
  if (!layout.place.has(message.sent)) shape(group, "circle", { class: "head", cx: x, cy: start, r: 2 });
  tip(group, fate, stop, finish, heading);
}

// Returns the stretch of the row that the arrows and their label take up.
function drawLabel(parent, row, y) {
  const x = layout.x[row.lane] ?? row.arrows.map((a) => layout.x[a.message.target])[0];
  const drawn = view.agents ? [] : row.arrows.filter((a) => isWanted(a.message));
  const arrow = drawn.find((a) => isLit(a.message.cargo.posts)) ?? drawn[0];
  if (!arrow) return [x, x];
  const { rail, stop } = crossing(arrow);
  const suffix = { lost: " (lost)", duplicate: " (again)" }[arrow.fate] ?? "";
  const more = drawn.length > 1 ? ` and ${drawn.length - 1} more` : "";
  const length = Math.abs(stop - rail);
  const text = fit(arrow.message.label, Math.max(length - 24, 270)) + more + suffix;
  const half = measure(text) / 2;
  // A label longer than its arrow overhangs on the right, clear of the tracks.
  const middle = Math.max(Math.min(rail, stop) + half + 14, (rail + stop) / 2);
  shape(parent, "text", { class: `label ${arrow.fate}`, x: middle, y: y - 8 }, text);
  const ends = row.arrows.flatMap(({ message }) => [layout.x[message.source], layout.x[message.target]]);
  if (row.entries.length + row.marks.length) ends.push(middle - half, middle + half); // plain text passes under a label, but a pill is taller
  return ends.reduce(([a, b], end) => [Math.min(a, end), Math.max(b, end)], [x, x]);
}

// Each is a text, a style, and the posts that a click on it lights.
function captionsOf(row) {
  const captions = [
    ...row.entries.map(([text, fault]) => (fault ? [text, "pill fault", []] : [text, "pill entry", row.own])),
    ...marksOf(row).map(([text, tone, numbers]) => [text, `pill ${tone}`, numbers]),
  ];
  if (row.kind === "fault" && !captions.length) captions.push([`${row.key} (no effect)`, "gist", []]);
  if (view.agents) return captions.length ? captions : [[row.key, "gist", []]];
  const loss = row.kind === "fault" ? undefined : row.arrows.find((arrow) => arrow.fate === "lost");
  const gist = loss?.message.why || row.gist || (captions.length || row.arrows.length ? "" : row.key);
  return gist ? [...captions, [gist, "gist", []]] : captions;
}

// As many captions as fit. Those that do not are counted in a last one, so that none goes without a sign.
function fitCaptions(captions, room) {
  const parts = [];
  for (const [place, [whole, style, numbers]] of captions.entries()) {
    const [padding, rest] = [style === "gist" ? 0 : 8, captions.length - place];
    if (place > 0 && room < 64) return [...parts, { text: `+${rest}`, style: "gist more", padding: 0, width: measure(`+${rest}`), numbers: [] }];
    const text = fit(whole, room - 2 * padding - (rest > 1 ? 24 : 0));
    parts.push({ text, whole, style, padding, numbers, width: measure(text) + 2 * padding });
    room -= parts.at(-1).width + 6;
  }
  return parts;
}

// Captions go beside the step's dot if there is room, and otherwise past the other end of its arrow.
function drawCaptions(parent, at, y, [from = GUTTER, to = GUTTER]) {
  const row = rows[at];
  const captions = captionsOf(row);
  const wanted = Math.min(view.agents ? 520 : 320, captions.reduce((sum, [text, style]) => sum + measure(text) + (style === "gist" ? 6 : 22), 0));
  const [before, after] = [from - GUTTER - 14, layout.width - to - 18];
  const prefersLeft = row.arrows.length > 0 && layout.x[row.lane] < (from + to) / 2;
  const enough = (other) => Math.min(wanted, other, row.arrows.length ? 120 : wanted);
  const left = prefersLeft ? before >= enough(after) : after < enough(before);
  const dot = layout.x[row.lane];
  const far = Math.abs(dot - (left ? from : to)) > Math.abs(dot - (left ? to : from));
  if (far && captions.length) captions[0][0] = `at ${lanes[row.lane]}: ${captions[0][0]}`;
  const parts = fitCaptions(captions, left ? before : after);
  const railed = to === dot && row.sent.some((message) => direction(message) > 0) ? 12 : 0;
  let x = left ? from - 8 - parts.reduce((sum, part) => sum + part.width + 6, 0) : to + 14 + railed;
  for (const { text, style, padding, width, whole, numbers } of parts) {
    const group = shape(parent, "g", { class: style });
    if (numbers.length) {
      Object.assign(group.dataset, { row: at, post: numbers.includes(view.post) ? view.post : numbers[0] });
      shape(group, "title", {}, `${whole}\nClick to light the path of this post`);
    }
    if (padding) shape(group, "rect", { x, y: y - 10, width, height: 20, rx: 5 });
    shape(group, "text", { x: x + padding, y: y + 4 }, text);
    x += width + 6;
  }
}

function drawDot(parent, kind, x, y) {
  if (kind === "fault") shape(parent, "path", { class: "dot fault", d: `M${x} ${y - 7}l7 7l-7 7l-7 -7z` });
  else if (kind === "lie") shape(parent, "path", { class: "dot lie", d: `M${x} ${y - 7}l7 12h-14z` });
  else if (kind === "storage") shape(parent, "rect", { class: "dot storage", x: x - 3.5, y: y - 3.5, width: 7, height: 7 });
  else shape(parent, "circle", { class: `dot ${kind}`, cx: x, cy: y, r: 4 });
}

function drawRow(layer, at) {
  const [row, y] = [rows[at], layout.y[at]];
  const parent = shape(layer, "g", { class: isLit(row.posts) || at === END || row.kind === "fault" ? "" : "dim" });
  if (layout.folds.has(at)) {
    const [group, width] = [shape(parent, "g", { class: "fold" }), layout.width - GUTTER - 20];
    shape(group, "rect", { x: GUTTER + 8, y: y - 11, width, height: 22, rx: 11 });
    shape(group, "text", { x: GUTTER + 22, y: y + 4 }, fit(`↻ ${layout.folds.get(at).text}. Click to unfold`, width - 28));
    return;
  }
  if (at === END) {
    const group = shape(parent, "g", { class: "ending" });
    const width = layout.width - GUTTER - 20;
    shape(group, "rect", { x: GUTTER + 8, y: y - 12, width, height: 24, rx: 5 });
    shape(group, "text", { x: GUTTER + 8 + width / 2, y: y + 4 }, fit(row.key, (width - 16) / BOLD));
    return;
  }
  if (at === 0) layout.x.forEach((x) => drawDot(parent, "boot", x, y));
  else drawCaptions(parent, at, y, drawLabel(parent, row, y));
  if (row.lane < 0) return;
  const nothingArrived = row.kind === "message" && !row.handled.length && row.arrows.length > 0;
  if (!nothingArrived) drawDot(parent, row.lied ? "lie" : row.kind, layout.x[row.lane], y);
  if (at === run.culprit) shape(parent, "circle", { class: "culprit", cx: layout.x[row.lane], cy: y, r: 9 });
}

function drawPeriod(parent, kind, x, top, bottom) {
  const width = { down: 14, partitioned: 20, link: 8 }[kind];
  shape(parent, "rect", { class: `period ${kind}`, x: x - width / 2, y: top, width, height: bottom - top, rx: 3 });
}

function drawDiagram(svg, left, top, width, height) {
  const [above, below] = [top - ROW, top + height + ROW];
  const layer = () => shape(svg, "g", {});
  svg.replaceChildren();
  Object.entries({ width, height, viewBox: `${left} ${top} ${width} ${height}` }).forEach((pair) => svg.setAttribute(...pair));
  const [bands, lines, flights, marks, gutter] = [layer(), layer(), layer(), layer(), layer()];
  marks.setAttribute("class", "marks");
  gutter.setAttribute("class", "marks");
  for (const lane of layout.lanes) {
    const style = run.faulty.includes(lane) ? "lane liar" : "lane";
    shape(lines, "path", { class: style, d: `M${layout.x[lane]} ${Math.max(above, 0)}V${Math.min(below, layout.y[END])}` });
  }
  for (const { kind, lane, start, end } of periods) {
    const [from, to] = [Math.max(above, layout.y[start]), Math.min(below, layout.y[end])];
    if (from < to && lane in layout.x) drawPeriod(lines, kind, layout.x[lane], from, to);
  }
  // Thousands of Messages may be passing by on one track. One line stands for them all.
  const passing = new Set();
  for (const arrow of layout.arrows) {
    const { source, sent } = arrow.message;
    if (layout.y[sent] > below || layout.y[arrow.end] < above) continue;
    if (layout.y[sent] < above && layout.y[arrow.end] > below) {
      const track = `${source} ${direction(arrow.message)} ${arrow.track} ${isLit(arrow.message.cargo.posts)}`;
      if (passing.has(track)) continue;
      passing.add(track);
    }
    drawArrow(flights, arrow, above, below);
  }
  shape(gutter, "rect", { class: "gutter", x: left, y: top, width: left ? GUTTER : 0, height });
  const first = Math.ceil(top / ROW - 0.3);
  for (let place = Math.max(0, first - 1); place < Math.min(layout.shown.length, below / ROW); place++) {
    const [at, y] = [layout.shown[place], place * ROW];
    const style = `band${at === run.culprit ? " blamed" : rows[at].kind === "fault" ? " faulty" : ""}`;
    const selected = at === view.selected ? " selected" : "";
    const band = shape(bands, "rect", { class: style + selected, x: 0, y, width: layout.width, height: ROW, "data-row": at });
    if (layout.folds.has(at)) band.dataset.fold = layout.folds.get(at).first;
    const told = [rows[at].key, ...rows[at].arrows.map((a) => a.message.label), ...captionsOf(rows[at]).map(([text]) => text)];
    shape(band, "title", {}, [...new Set(told)].join("\n"));
    const later = place > 0 && rows[at].time !== rows[layout.shown[place - 1]].time;
    if (later) shape(lines, "path", { class: "tick", d: `M0 ${y + 0.5}H${layout.width}` });
    if (later || place === first) shape(gutter, "text", { class: "time", x: left + 10, y: y + 19 }, rows[at].time);
    shape(gutter, "text", { class: "number", x: left + GUTTER - 6, y: y + 19 }, nameOf(at));
    drawRow(marks, at);
  }
}

const nameOf = (at) => (at === 0 ? "boot" : at === END ? "end" : String(at - 1));

// The strip beside the diagram. `top` and `height` are fractions of the whole run.
function drawMap(canvas, top, height) {
  const [width, length] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: length * devicePixelRatio });
  const pen = canvas.getContext("2d");
  // A canvas cannot resolve light-dark() itself, but an element's colour can.
  const use = (colour) => {
    canvas.style.color = `var(${colour})`;
    pen.fillStyle = getComputedStyle(canvas).color;
  };
  const mark = (colour, x, breadth, bars) => {
    use(colour);
    for (const y of new Set(bars.map((at) => Math.round((layout.y[at] / (layout.shown.length * ROW)) * (length - 3))))) {
      pen.fillRect(x, y, breadth, 2);
    }
  };
  pen.scale(devicePixelRatio, devicePixelRatio);
  use("--chosen");
  pen.fillRect(0, top * length, width, Math.max(6, height * length));
  const [colour, noted] = view.post === null ? ["--entry", publicEffects] : ["--arrow", posts[view.post].path];
  mark(colour, 2, 5, noted.filter((at) => layout.place.has(at)));
  mark("--lie", 8, width - 10, faults.filter((at) => rows[at].lied));
  mark("--fault", 8, width - 10, faults.filter((at) => !rows[at].lied));
  if (run.failed) mark("--bad", 0, width, [END]);
  canvas.style.visibility = height < 1 ? "" : "hidden";
}

function drawLegend(svg) {
  const caption = (x, y, text) => shape(svg, "text", { x: x + 46, y: y + 4 }, text);
  Object.entries({ arrived: "message", duplicate: "duplicate", lost: "lost", unfinished: "never arrived", lying: "sent with a lie" }).forEach(([fate, text], n) => {
    const [group, y] = [shape(svg, "g", { class: `arrow ${fate}` }), 12 + 22 * n];
    shape(group, "path", { class: "line", d: `M0 ${y}h34` });
    tip(group, fate, 36, y, 1);
    caption(0, y, text);
  });
  Object.entries({ fault: "fault", lie: "lie", down: "down", partitioned: "partitioned", link: "link fault" }).forEach(([kind, text], n) => {
    const y = 12 + 22 * n;
    if (n > 1) drawPeriod(svg, kind, 176, y - 8, y + 8);
    else drawDot(svg, kind, 176, y);
    caption(150, y, text);
  });
}

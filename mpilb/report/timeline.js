// Each worker's units over time. A canvas stays quick where an element for each unit would not.
const { seconds, stages, kinds, rows } = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("timeline");
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");
const LEFT = 110, AXIS = 22, TALLEST_ROW = 30, TALLEST = 560, LEAST_DRAG = 6;
const height = Math.min(rows.length * TALLEST_ROW, TALLEST);
const whole = { from: 0, to: seconds, first: 0, count: rows.length };
let view = whole;
let dragged = null;

const width = () => canvas.clientWidth - LEFT;
const rowHeight = () => height / view.count;
const xOf = (time) => LEFT + ((time - view.from) / (view.to - view.from)) * width();
const timeAt = (x) => view.from + (Math.max(x - LEFT, 0) / width()) * (view.to - view.from);
const rowAt = (y) => view.first + Math.max(Math.min(Math.floor(y / rowHeight()), view.count - 1), 0);

function draw() {
  const style = getComputedStyle(canvas);
  const ink = Object.fromEntries(
    ["soft", "line", "page", ...kinds].map((name) => [name, style.getPropertyValue(`--${name}`)]),
  );
  canvas.style.height = `${height + AXIS}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (height + AXIS) * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(ink);
  const labelEvery = Math.ceil(16 / rowHeight());
  rows.slice(view.first, view.first + view.count).forEach((row, number) => {
    const y = number * rowHeight();
    drawRow(row, y, ink);
    if (number % labelEvery) return;
    const host = row.host.length > 11 ? `${row.host.slice(0, 10)}…` : row.host;
    pen.fillStyle = ink.soft;
    pen.fillText(`${row.rank}  ${host}`, 0, y + Math.max(rowHeight() / 2, 6), LEFT - 6);
  });
}

function drawAxis(ink) {
  const least = (view.to - view.from) / (width() / 80);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
  for (let tick = Math.ceil(view.from / step); tick * step < view.to; tick++) {
    pen.fillStyle = ink.line;
    pen.fillRect(xOf(tick * step), 0, 1, height + 4);
    pen.fillStyle = ink.soft;
    pen.fillText(`${+(tick * step).toPrecision(8)} s`, xOf(tick * step) - 3, height + 13);
  }
}

function drawRow(row, y, ink) {
  const isRoomy = rowHeight() >= 6;
  const tall = rowHeight() * (isRoomy ? 0.8 : 1);
  const bar = (from, to, top, size, colour) => {
    const left = Math.max(xOf(from), LEFT), length = xOf(to) - left;
    if (length < 0) return;
    pen.fillStyle = colour;
    pen.fillRect(left, top, Math.max(length - (isRoomy && length > 3), 0.5), size);
  };
  for (const [start, end, fetch, stage, , kind] of row.spans) {
    const { colour, live } = stages[stage];
    if (live) {
      bar(start, end, y + rowHeight() * 0.82, rowHeight() * 0.12, colour);
      continue;
    }
    if (fetch) bar(start, start + fetch, y, tall, `${colour}55`);
    bar(start + fetch, end, y, tall, colour);
    if (kind) bar(start, end, y, Math.min(tall / 4, 5), ink[kinds[kind]]);
  }
  pen.fillStyle = ink.rerun;
  for (const time of row.lost) if (time >= view.from) pen.fillText("✕", xOf(time), y + tall / 2);
}

function describe({ offsetX, offsetY, clientX, clientY }) {
  const row = rows[rowAt(offsetY)], time = timeAt(offsetX);
  const here = row.spans.filter(([start, end]) => start <= time && time <= end);
  const lines = here.map(([start, end, fetch, stage, index, kind]) =>
    `${stages[stage].name} ${index}: ${(end - start).toFixed(3)} s` +
    (fetch ? `, ${fetch.toFixed(3)} s of it fetching` : "") + (kind ? ` (${kinds[kind]})` : ""));
  tip.textContent = [`Worker ${row.rank} on ${row.host}`, ...(lines.length ? lines : ["idle"])].join("\n");
  tip.hidden = false;
  tip.style.left = `${Math.min(clientX + 14, innerWidth - 300)}px`;
  tip.style.top = `${clientY + 14}px`;
}

function zoom(start, end) {
  const [from, to] = [start.x, end.x].map(timeAt).sort((a, b) => a - b);
  const [first, last] = [start.y, end.y].map(rowAt).sort((a, b) => a - b);
  if (Math.abs(end.x - start.x) < LEAST_DRAG || to - from < 1e-4) return;
  const zoomsRows = rowHeight() < 12 && Math.abs(end.y - start.y) >= LEAST_DRAG;
  view = { ...view, from, to, ...(zoomsRows && { first, count: last - first + 1 }) };
  draw();
}

const place = (event) => ({ x: event.offsetX, y: event.offsetY });
canvas.onpointerdown = (event) => {
  dragged = place(event);
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = (event) => {
  if (dragged) zoom(dragged, place(event));
  dragged = null;
};
canvas.onpointermove = describe;
canvas.onpointerleave = () => (tip.hidden = true);
canvas.ondblclick = () => {
  view = whole;
  draw();
};
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();

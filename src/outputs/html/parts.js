/* The report's data, and the small parts that every view is made of. */
/* exported data, spikes, hasCharts, byId, element, table, bar, duration, count, share, sideTitle,
   cssColour, causeColour, causeLabel, markerPoints, markerOf, shellWord, commandStart */
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const hasCharts = "uPlot" in window;

/* The fields come in the order that html.c writes them. */
function named(names, values) {
  return Object.fromEntries(names.map((name, i) => [name, values[i]]));
}

function readSpike(values) {
  // prettier-ignore
  const spike = named(["number", "service", "at", "time", "total", "excess", "cause", "side",
    "culprit", "local", "remote", "verdict", "particulars", "operation", "request",
    "stages", "evidence"], values);
  spike.cause = data.causes[spike.cause].name;
  spike.side = data.sides[spike.side].name;
  spike.stages = spike.stages.map((stage) =>
    named(["name", "side", "ns", "usual", "bound", "isRelative", "isBlamed"], stage),
  );
  spike.evidence = spike.evidence.map((piece) =>
    named(["stage", "cause", "ns", "start", "end", "detail"], piece),
  );
  return spike;
}

/* The worst first. */
const spikes = data.spikes.map(readSpike).sort((a, b) => b.excess - a.excess);

/* Strings become text nodes and never markup: names come from outside. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/* A column is a title and a class; a row is its cells' contents, or a finished element. */
function table(columns, rows) {
  const cell = (tag, content, i) =>
    element(tag, { class: columns[i][1] || "" }, ...[content].flat());
  const row = (tag, cells) =>
    element("tr", {}, ...cells.map((content, i) => cell(tag, content, i)));
  const titles = columns.map(([title]) => title);
  return element(
    "table",
    {},
    element("thead", {}, row("th", titles)),
    element("tbody", {}, ...rows.map((cells) => (Array.isArray(cells) ? row("td", cells) : cells))),
  );
}

/* From `start` to `end` of a track that is `whole` long. */
function bar(start, end, whole, colour, kind = "") {
  const made = element("span", { class: `bar ${kind}` });
  made.style.left = `${(100 * start) / (whole || 1)}%`;
  made.style.width = `${(100 * (end - start)) / (whole || 1)}%`;
  made.style.setProperty("--colour", `var(${colour})`);
  return made;
}

/* These three read as they do in the terminal. */
function duration(ns) {
  const size = Math.abs(ns);
  if (size < 1e3) return `${Math.round(ns)} ns`;
  if (size < 999950) return `${(ns / 1e3).toFixed(size < 9995 ? 2 : 1)} µs`;
  if (size < 999950000) return `${(ns / 1e6).toFixed(size < 9995e3 ? 2 : 1)} ms`;
  return `${(ns / 1e9).toFixed(2)} s`;
}

const count = (number) => number.toLocaleString("en-US");

function share(part, whole) {
  const percent = whole > 0 ? (100 * part) / whole : 0;
  if (percent > 0 && percent < 0.01) return "<0.01%";
  return `${percent.toFixed(percent < 1 ? 2 : percent < 10 ? 1 : 0)}%`;
}

const sideTitle = (name) => data.sides.find((side) => side.name === name).title;

function shellWord(word) {
  return /^[\w./:,+%-]+$/.test(word) ? word : `'${word.replace(/'/g, "'\\''")}'`;
}

const commandStart = ["whylate report", ...data.files.map(shellWord)]
  .concat(["--spike", shellWord(data.summary.rule)])
  .join(" ");

/* Each cause has a colour and a shape of its own; the costliest get the clearest. */
const COLOURS = 7;
const SHAPES = [
  { corners: 16, radius: 1, turn: 0 },
  { corners: 3, radius: 1.35, turn: 0 },
  { corners: 4, radius: 1.25, turn: 0.5 },
  { corners: 4, radius: 1.3, turn: 0 },
  { corners: 3, radius: 1.35, turn: 0.5 },
];
const CROSS = { corners: 8, radius: 1.4, turn: 1, notch: 0.35 };
const causeOrder = [
  ...new Set([
    ...data.summary.causes.map((row) => row.cause),
    ...data.causes.map((cause) => cause.name),
  ]),
].filter((name) => name !== "unknown");

const cssColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function causeColour(cause) {
  return cause === "unknown" ? "--unknown" : `--cause-${causeOrder.indexOf(cause) % COLOURS}`;
}

/* The corners of its shape, around 0, 0. */
function markerPoints(cause, size) {
  const shape = cause === "unknown" ? CROSS : SHAPES[causeOrder.indexOf(cause) % SHAPES.length];
  return Array.from({ length: shape.corners }, (_, i) => {
    const angle = (2 * Math.PI * (i + shape.turn)) / shape.corners;
    const radius = size * shape.radius * (shape.notch && i % 2 ? shape.notch : 1);
    return [radius * Math.sin(angle), -radius * Math.cos(angle)];
  });
}

function markerOf(cause) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const picture = svg("svg");
  const shape = picture.appendChild(svg("polygon"));
  picture.setAttribute("class", "marker");
  picture.setAttribute("viewBox", "-6 -6 12 12");
  picture.setAttribute("aria-hidden", "true");
  shape.setAttribute("points", markerPoints(cause, 4.4).join(" "));
  shape.style.fill = `var(${causeColour(cause)})`;
  return picture;
}

function causeLabel(cause, culprit) {
  return [markerOf(cause), culprit ? `${cause}: ${culprit}` : cause];
}

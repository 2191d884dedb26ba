/* One spike: its verdict, its stages end to end, and its evidence on the same axis. */
/* global data, byId, element, table, bar, duration, causeColour, causeLabel, markerOf,
   commandStart, drawTimeAxis */
/* exported showWaterfall */
"use strict";

const WATERFALL_COLUMNS = [
  ["side"],
  ["stage"],
  ["time", "number"],
  ["usual", "number"],
  ["", "track"],
];

/* Whether the evidence took less than its window, at moments that are not known. */
const isLoose = (piece) => piece.ns < 0.9 * (piece.end - piece.start);

function stageRow(spike, stage, start) {
  const colour = stage.isBlamed ? causeColour(spike.cause) : "--bar";
  const caveat = stage.isRelative
    ? " above its minimum"
    : stage.bound
      ? ` ± ${duration(stage.bound)}`
      : "";
  return element(
    "tr",
    { class: stage.isBlamed ? "stage blamed" : "stage" },
    element("td", { class: "note" }, data.sides[stage.side].title),
    element("td", {}, stage.name, element("span", { class: "note" }, caveat)),
    element("td", { class: "number" }, duration(stage.ns)),
    element("td", { class: "number note" }, stage.usual < 0 ? "rare" : duration(stage.usual)),
    element("td", { class: "track" }, bar(start, start + stage.ns, spike.total, colour)),
  );
}

function evidenceRow(spike, piece) {
  const cause = data.causes[piece.cause].name;
  const kind = isLoose(piece) ? "loose" : "";
  return element(
    "tr",
    { class: "evidence" },
    element("td", { class: "prose", colspan: 2 }, ...causeLabel(cause, piece.detail)),
    element("td", { class: "number" }, duration(piece.ns)),
    element("td", {}),
    element(
      "td",
      { class: "track" },
      bar(piece.start, piece.end, spike.total, causeColour(cause), kind),
    ),
  );
}

function waterfallRows(spike) {
  const rows = [];
  let start = 0;
  spike.stages.forEach((stage, index) => {
    const evidence = spike.evidence.filter((piece) => piece.stage === index);
    rows.push(stageRow(spike, stage, start), ...evidence.map((piece) => evidenceRow(spike, piece)));
    start += stage.ns;
  });
  return rows;
}

function waterfallNotes(spike) {
  const ranked = data.summary.causes.filter(
    (row) => row.cause === spike.cause && row.side === spike.side,
  );
  const row = ranked.find(({ culprit }) => culprit === spike.culprit);
  const loose = "Hatched: its time lies somewhere in that window. ";
  return [
    element("p", {}, row ? `Next step: ${row.next_step}.` : ""),
    element(
      "p",
      { class: "note" },
      spike.evidence.some(isLoose) ? loose : "",
      element("code", {}, `${commandStart} --explain ${spike.number}`),
    ),
  ];
}

function showWaterfall(spike) {
  if (!spike) {
    byId("spike-title").textContent = "No spike matches the filters.";
    byId("waterfall").replaceChildren();
    return;
  }
  byId("spike-title").replaceChildren(
    markerOf(spike.cause),
    `#${spike.number} took ${duration(spike.total)}: ${spike.verdict}`,
  );
  const about = [
    spike.request,
    spike.time,
    `${duration(spike.at)} into the run`,
    spike.local && `${spike.local} ↔ ${spike.remote}`,
    spike.particulars,
  ];
  const axisCell = element("td", { class: "track" });
  const stages = table(WATERFALL_COLUMNS, waterfallRows(spike));
  stages.createTFoot().append(element("tr", {}, element("td", { colspan: 4 }), axisCell));
  byId("waterfall").replaceChildren(
    element("p", { class: "note" }, about.filter(Boolean).join(" · ")),
    element("div", { class: "scrolls" }, stages),
    ...waterfallNotes(spike),
  );
  drawTimeAxis(axisCell, spike.total);
}

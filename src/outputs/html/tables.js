/* The parts of the page that are words and figures. */
/* global data, hasCharts, byId, element, table, bar, duration, count, share, sideTitle,
   causeColour, causeLabel */
/* exported showRun, showService */
"use strict";

const CAUSES_SHOWN = 12;
const FINDINGS_SHOWN = 5;
const FRAMES_SHOWN = 8;
const OPERATIONS_SHOWN = 12;
const ROLES = { wait: "waits by design", setup: "set-up, not a request" };
const LOSSES = {
  lost: "Never arrived",
  duplicates: "Duplicated",
  reordered: "Reordered",
  socket_drops: "Dropped by a full socket",
  listen_overflows: "Dropped by a full accept queue",
  unfinished: "Requests with no reply",
  dropped_events: "Events dropped by whylate (the verdicts that needed them are unknown)",
};

function showList(id, sentences) {
  byId(id).replaceChildren(...sentences.map((text) => element("li", {}, text)));
}

function showNotices(summary) {
  const { join } = summary;
  const notices = [
    !hasCharts &&
      "This whylate was built without uPlot, so there are no charts. Install npm, then build it again.",
    summary.facts.only && `This page holds only the messages that match ${summary.facts.only}`,
    join &&
      join.unmatched > 0 &&
      `${count(join.unmatched)} of the calls (${share(join.unmatched, join.calls)}) found no ` +
        `match in ${join.server}, and keep their remote stage.`,
    !summary.complete && "The recording is incomplete.",
    ...summary.warnings.map((text) => `Warning: ${text}.`),
  ];
  byId("losses").textContent = Object.keys(LOSSES)
    .filter((key) => summary[key])
    .map((key) => `${LOSSES[key]}: ${count(summary[key])}`)
    .join(" · ");
  byId("notices").replaceChildren(
    ...notices.filter(Boolean).map((text) => element("p", { class: "notice" }, text)),
  );
}

function stackNote(lead, stack) {
  if (!stack) return "";
  const frames = stack.slice(0, FRAMES_SHOWN).join(" < ");
  const more = stack.length > FRAMES_SHOWN ? " < …" : "";
  return element("div", { class: "note" }, `${lead} ${frames}${more}`);
}

function showFindings(findings, showExample) {
  const rows = findings.slice(0, FINDINGS_SHOWN).map((finding) => {
    const example = element("button", { type: "button" }, `#${finding.example}`);
    example.disabled = !showExample(finding);
    example.onclick = showExample(finding);
    const { text, stack, holder } = finding;
    return [
      share(finding.share, 1),
      [text, stackNote("in", stack), stackNote("the holder was in", holder && holder.stack)],
      example,
      finding.next_step,
    ];
  });
  // prettier-ignore
  const columns = [["delay", "number"], ["root", "prose"], ["example", "number"],
    ["next step", "prose"]];
  byId("roots").hidden = findings.length === 0;
  byId("findings").replaceChildren(table(columns, rows));
}

function showCauses(causes, showWorst) {
  const excess = causes.reduce((sum, row) => sum + row.excess_ns, 0);
  const rows = causes.slice(0, CAUSES_SHOWN).map((row) => {
    const worst = element("button", { type: "button" }, `+${duration(row.worst_excess_ns)}`);
    const { meaning } = data.causes.find(({ name }) => name === row.cause);
    worst.disabled = !showWorst(row);
    worst.onclick = showWorst(row);
    return [
      share(row.excess_ns, excess),
      bar(0, row.excess_ns, 1.15 * excess, causeColour(row.cause)),
      [...causeLabel(row.cause, row.culprit), element("div", { class: "note" }, meaning)],
      [sideTitle(row.side), element("div", { class: "note" }, row.stage)],
      count(row.spikes),
      worst,
      row.next_step,
    ];
  });
  // prettier-ignore
  const columns = [["delay", "number"], ["", "track"], ["cause", "prose"], ["where"],
    ["spikes", "number"], ["worst", "number"], ["next step", "prose"]];
  const notes = [
    data.services.length > 1 && "Of all services.",
    causes.length > rows.length && `${causes.length - rows.length} smaller rows are in --json.`,
  ];
  byId("ranking").hidden = causes.length === 0;
  byId("causes").replaceChildren(
    table(columns, rows),
    element("p", { class: "note" }, notes.filter(Boolean).join(" ")),
  );
}

/* For a row of the causes, and for a finding, these give a function that shows a spike, or null. */
function showRun(showWorst, showExample) {
  const { summary } = data;
  const { title, "host.name": host } = summary.facts;
  const time = summary.time && `${summary.time.slice(0, 19).replace("T", " ")} UTC`;
  const length = summary.messages && duration(summary.duration_ns);
  const joined = summary.join ? `, joined with its peer ${summary.join.server}` : "";
  const subject = (title ? title.replace(/^whylate /, "") : data.files.join(", ")) + joined;
  document.title = `whylate: ${subject}`;
  byId("subject").textContent = [subject, host, time, length].filter(Boolean).join(" · ");
  showNotices(summary);
  showFindings(summary.findings, showExample);
  showCauses(summary.causes, showWorst);
  showList(
    "blind-spots",
    summary.blind_spots.length ? summary.blind_spots : ["None was recorded."],
  );
  byId("facts").replaceChildren(
    table([["name"], ["value", "prose"]], Object.entries(summary.facts)),
  );
}

function showFigures(service, view) {
  const times = service.total_ns;
  const spikes = service.guessed
    ? ["guessed pairings, which blame nobody", "not judged"]
    : [
        `spikes, by the rule ${data.summary.rule}`,
        `${count(service.spikes)} (${share(service.spikes, view.judged)})`,
      ];
  const figures = [[view.many, count(service.messages - service.setups)], spikes];
  if (service.setups) figures.push(["set-ups", count(service.setups)]);
  if (service.untimed) figures.push(["with one stamp, and no time", count(service.untimed)]);
  if (times.max !== null)
    for (const key of ["min", "p50", "p90", "p99", "p999", "max"])
      figures.push([key.replace("p999", "p99.9"), duration(times[key])]);
  byId("figures").replaceChildren(
    ...figures.map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
}

function operationTable(operations) {
  const time = (ns) => (ns === null ? "" : duration(ns));
  const rows = operations.map((row) => [
    [
      row.name === null ? "(no name)" : row.name,
      element("div", { class: "note" }, ROLES[row.role] || ""),
    ],
    `${row.complete ? "" : "≥ "}${count(row.messages)}`,
    ...["p50", "p99", "max"].map((key) => time(row.total_ns[key])),
    count(row.errors),
    count(row.spikes),
    row.role ? "" : share(row.tail_share, 1),
    bar(0, row.tail_share, 1, "--line"),
  ]);
  const numbers = ["count", "p50", "p99", "max", "errors", "spikes", "of the slowest 1%"];
  const columns = numbers.map((title) => [title, "number"]);
  return table([["operation", "prose"], ...columns, ["", "track"]], rows);
}

/* The busiest, and those that hold the tail, come before the fold. */
function showOperations({ operations, messages }) {
  const weight = (row) => row.messages / messages + row.tail_share;
  const ranked = [...operations].sort((a, b) => weight(b) - weight(a));
  const rest = ranked.slice(OPERATIONS_SHOWN);
  const fold = element("summary", {}, `${rest.length} more`);
  byId("by-operation").hidden = operations.length === 0;
  byId("operations").replaceChildren(
    operationTable(operations.filter((row) => !rest.includes(row))),
    rest.length ? element("details", {}, fold, operationTable(rest)) : "",
  );
}

function showStages(tail) {
  const stages = tail.stages.filter((stage) => stage.ns || stage.median_ns);
  const longest = Math.max(...stages.map((stage) => Math.max(stage.ns, stage.median_ns)));
  const rows = stages.map((stage) => [
    sideTitle(stage.side),
    stage.relative ? `${stage.name}, above its minimum` : stage.name,
    duration(stage.median_ns),
    duration(stage.ns),
    [
      bar(0, stage.median_ns, longest, "--bar", "upper"),
      bar(0, stage.ns, longest, "--line", "lower"),
    ],
  ]);
  rows.push(["total", "", duration(tail.median_total_ns), duration(tail.total_ns), ""]);
  // prettier-ignore
  const made = table([["side", "note"], ["stage"], ["median", "number"],
    [`slowest ${tail.percent}%`, "number"], ["median above, tail below", "track"]], rows);
  made.tBodies[0].lastChild.className = "total";
  const note = `Means of the middle 10% and of the slowest ${count(tail.messages)}, so each column adds up.`;
  byId("stages").replaceChildren(made, element("p", { class: "note" }, note));
}

function showClocks({ bounds }) {
  const { facts, clock_steps: steps } = data.summary;
  const sentences = [
    facts["host.clock"] && `This host's clock: ${facts["host.clock"]}.`,
    facts["peer.clock"] && `The peer's clock: ${facts["peer.clock"]}.`,
    bounds.messages
      ? `${count(bounds.messages)} messages have a stage between two clocks. Its error bound is ` +
        `usually ± ${duration(bounds.p50)}, and at most ± ${duration(bounds.max)}. ` +
        "No side is named where the bound exceeds the delay."
      : "No message has an error bound from a second clock.",
    data.clock_bound_ns === null
      ? "The recording has no wall clock."
      : data.clock_bound_ns > 0 &&
        `Wall times are within ± ${duration(data.clock_bound_ns)} of this host's wall clock.`,
    steps && `Clock steps seen: ${count(steps)}. Stamps near them were not used.`,
  ];
  showList("clocks", sentences.filter(Boolean));
}

function showService(service, view, shifts) {
  const changes = [...shifts.map(({ text }) => `Shift: ${text}`), ...view.patterns];
  showFigures(service, view);
  showOperations(service);
  if (view.tail.messages) showStages(view.tail);
  showClocks(view);
  showList(
    "patterns",
    changes.map((text) => `${text}.`),
  );
  byId("changes").hidden = changes.length === 0;
}

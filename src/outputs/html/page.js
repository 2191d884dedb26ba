/* What the reader has chosen, and the controls that change it. */
/* global data, spikes, hasCharts, byId, element, duration, count, causeLabel, shellWord,
   drawTimeline, drawHistogram, drawPercentiles, showWaterfall, showRun, showService */
"use strict";

const LISTED = 200;
const FLOWS_SUGGESTED = 300;
const NARROWEST_NS = 100;

function firstTimedService() {
  const isTimed = ({ guessed, total_ns: times }) => !guessed && times.max !== null;
  return Math.max(data.summary.services.findIndex(isTimed), 0);
}

const state = {
  service: spikes.length ? spikes[0].service : firstTimedService(),
  causes: new Set() /* empty for all */,
  flow: "",
  operation: "",
  from: null,
  to: null,
  shown: [] /* the spikes that pass all of those, the worst first */,
  chosen: null,
  redrawTimeline: () => {},
};

const service = () => data.summary.services[state.service];
const view = () => data.services[state.service];
const serviceSpikes = () => spikes.filter((spike) => spike.service === state.service);

function serviceShifts() {
  const { kind, name } = service();
  const { shifts } = data.summary;
  return data.shifts.filter((_, i) => shifts[i].kind === kind && shifts[i].service === name);
}

function timeWindow() {
  const from = state.from === null ? view().first_ns : state.from;
  const to = state.to === null ? view().last_ns : state.to;
  return [from, Math.max(to, from + NARROWEST_NS)];
}

/* As for --flow: an end is ADDR:PORT, ADDR or PORT, and two have a comma between them. */
function hasFlow(spike, flow) {
  const isEnd = (pattern, end) =>
    !pattern ||
    end === pattern ||
    end.endsWith(`:${pattern.replace(/^:/, "")}`) ||
    end.startsWith(`${pattern}:`) ||
    end.startsWith(`[${pattern}]`);
  const [one, other] = flow.split(",");
  return (
    (isEnd(one, spike.local) && isEnd(other, spike.remote)) ||
    (isEnd(one, spike.remote) && isEnd(other, spike.local))
  );
}

function passes(spike) {
  return (
    (state.causes.size === 0 || state.causes.has(spike.cause)) &&
    (state.from === null || spike.at + spike.total >= state.from) &&
    (state.to === null || spike.at < state.to) &&
    (!state.operation || spike.operation === state.operation) &&
    hasFlow(spike, state.flow)
  );
}

const seconds = (ns) => (ns / 1e9).toFixed(9).replace(/\.?0+$/, "");

function showWhatIsDrawn() {
  const kept = serviceSpikes().length;
  const options = [
    state.from > 0 && `--from ${seconds(state.from)}s`,
    state.to !== null && `--to ${seconds(Math.max(state.to, 1))}s`,
    state.flow && `--flow ${shellWord(state.flow)}`,
    state.operation && `--operation ${shellWord(state.operation)}`,
    state.causes.size && `--cause ${[...state.causes].join(",")}`,
  ].filter(Boolean);
  const parts = [];
  if (kept < service().spikes)
    parts.push(
      `This page holds ${count(kept)} of the ${count(service().spikes)} spikes: the worst, the ` +
        "worst of each cause and moment, and a random sample. ",
    );
  if (options.length) {
    if (data.services.length > 1 && service().name)
      options.push(`--kind ${service().kind} --service ${shellWord(service().name)}`);
    parts.push(
      `Filters leave ${count(state.shown.length)} of ${count(kept)} spikes, and change no other ` +
        "figure here. For the figures of this selection, give the report ",
      element("code", {}, options.join(" ")),
    );
  }
  byId("drawn").replaceChildren(...parts);
}

function listSpikes() {
  const options = state.shown.slice(0, LISTED).map((spike) => {
    const option = element(
      "div",
      { id: `spike-${spike.number}`, role: "option" },
      element("b", { class: "number" }, `+${duration(spike.excess)}`),
      element(
        "span",
        {},
        ...causeLabel(spike.cause, spike.culprit),
        spike.operation ? ` · ${spike.operation}` : "",
      ),
      element("span", { class: "note" }, duration(spike.at)),
    );
    option.onclick = () => choose(spike);
    return option;
  });
  byId("spikes").replaceChildren(...options);
}

function markInList(spike) {
  const list = byId("spikes");
  const chosen = spike && byId(`spike-${spike.number}`);
  for (const option of list.children) option.setAttribute("aria-selected", option === chosen);
  list.setAttribute("aria-activedescendant", chosen ? chosen.id : "");
  if (!chosen) return;
  const lowest = chosen.offsetTop + chosen.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), chosen.offsetTop);
}

function choose(spike) {
  state.chosen = spike;
  showWaterfall(spike);
  markInList(spike);
  state.redrawTimeline();
}

function applyFilters() {
  const [from, to] = timeWindow();
  state.shown = serviceSpikes().filter(passes);
  if (!state.shown.includes(state.chosen)) state.chosen = state.shown[0] || null;
  for (const button of byId("legend").children)
    button.setAttribute("aria-pressed", state.causes.has(button.value));
  const shifts = serviceShifts().map((shift) => shift.at_ns);
  state.redrawTimeline = drawTimeline(
    { slots: view().slots, shown: state.shown, shifts, from, to, chosen: () => state.chosen },
    { choose, zoom },
  );
  listSpikes();
  showWhatIsDrawn();
  choose(state.chosen);
}

/* null is the start, or the end, of the run. */
function setWindow(from, to) {
  /* Rounded outward to about a thousandth of the window, to be read and typed. */
  const unit = 10 ** Math.max(Math.floor(Math.log10(to - from || 1)) - 3, 0);
  state.from = from === null || from <= view().first_ns ? null : Math.floor(from / unit) * unit;
  state.to = to === null || to > view().last_ns ? null : Math.ceil(to / unit) * unit;
  byId("from").value = state.from === null ? "" : seconds(state.from);
  byId("to").value = state.to === null ? "" : seconds(state.to);
}

function zoom(from, to) {
  setWindow(from, to);
  applyFilters();
}

function zoomBy(factor) {
  const [from, to] = timeWindow();
  const centre = state.chosen ? state.chosen.at : (from + to) / 2;
  const reach = Math.max(((to - from) * factor) / 2, NARROWEST_NS);
  zoom(centre - reach, centre + reach);
}

function clearFilters() {
  state.causes.clear();
  byId("flow").value = state.flow = "";
  byId("operation").value = state.operation = "";
  setWindow(null, null);
}

function reset() {
  clearFilters();
  applyFilters();
}

function offerFilters() {
  const own = serviceSpikes();
  const buttons = [...new Set(data.summary.causes.map((row) => row.cause))]
    .filter((cause) => own.some((spike) => spike.cause === cause))
    .map((cause) => {
      const button = element("button", { type: "button", value: cause }, ...causeLabel(cause));
      button.onclick = () => {
        if (!state.causes.delete(cause)) state.causes.add(cause);
        applyFilters();
      };
      return button;
    });
  const flows = new Set(own.filter(({ local }) => local).map((s) => `${s.local},${s.remote}`));
  byId("legend").replaceChildren(...buttons);
  byId("flows").replaceChildren(
    ...[...flows].slice(0, FLOWS_SUGGESTED).map((value) => element("option", { value })),
  );
  const operations = [...new Set(own.map((spike) => spike.operation).filter(Boolean))].sort();
  byId("operation").replaceChildren(
    ...["", ...operations].map((value) => element("option", { value }, value || "all")),
  );
  byId("operation-choice").hidden = operations.length < 2;
  byId("flow-choice").hidden = flows.size === 0;
  byId("spike-list").hidden = byId("spike").hidden = own.length === 0;
  byId("from").placeholder = (view().first_ns / 1e9).toFixed(3);
  byId("to").placeholder = (view().last_ns / 1e9).toFixed(3);
}

function draw() {
  if (!data.summary.messages) return;
  const isTimed = view().bins.length > 0;
  for (const id of ["histogram", "percentiles"]) byId(id).parentElement.hidden = !isTimed;
  byId("stages").parentElement.hidden = !view().tail.messages;
  byId("timeline").parentElement.hidden = view().slots.length === 0;
  if (isTimed) {
    drawHistogram(view().bins, service().threshold_ns);
    drawPercentiles(view().percentiles);
  }
  applyFilters();
}

function openService(index) {
  byId("service").value = state.service = index;
  clearFilters();
  offerFilters();
  showService(service(), view(), serviceShifts());
  draw();
}

/* A function that shows the first spike that matches; null if the page has none. */
function showing(matches) {
  const found = spikes.find(matches);
  if (!found) return null;
  return () => {
    state.chosen = found;
    openService(found.service);
    byId("spike").scrollIntoView({ block: "center" });
    byId("spikes").focus({ preventScroll: true });
  };
}

function worstOf(row) {
  return showing(
    (spike) =>
      spike.cause === row.cause && spike.side === row.side && spike.excess === row.worst_excess_ns,
  );
}

function exampleOf(finding) {
  return showing((spike) => spike.number === finding.example);
}

function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}

function step(order, by) {
  const at = Math.min(Math.max(order.indexOf(state.chosen) + by, 0), order.length - 1);
  if (order.length) choose(order[at]);
}

function listen() {
  const byTime = () => [...state.shown].sort((a, b) => a.at - b.at);
  const listed = () => state.shown.slice(0, LISTED);
  onKeys(byId("timeline"), {
    ArrowLeft: () => step(byTime(), -1),
    ArrowRight: () => step(byTime(), 1),
    "+": () => zoomBy(1 / 4),
    "=": () => zoomBy(1 / 4),
    "-": () => zoomBy(4),
    Escape: reset,
  });
  onKeys(byId("spikes"), {
    ArrowUp: () => step(listed(), -1),
    ArrowDown: () => step(listed(), 1),
    Home: () => step(listed(), -Infinity),
    End: () => step(listed(), Infinity),
  });
  byId("service").onchange = () => openService(Number(byId("service").value));
  byId("reset").onclick = reset;
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("filters").oninput = () => {
    const typed = (id) => (byId(id).value ? Math.round(byId(id).value * 1e9) : null);
    const flow = byId("flow").value.replace(/\s/g, "");
    Object.assign(state, {
      flow,
      operation: byId("operation").value,
      from: typed("from"),
      to: typed("to"),
    });
    applyFilters();
  };
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width !== innerWidth) draw();
    width = innerWidth;
  });
}

function followTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const use = (isDark) => {
    root.dataset.theme = isDark ? "dark" : "light";
    byId("theme").textContent = isDark ? "Light" : "Dark";
  };
  const change = (isDark) => {
    use(isDark);
    draw();
  };
  system.onchange = () => change(system.matches);
  byId("theme").onclick = () => change(root.dataset.theme !== "dark");
  use(system.matches);
}

function start() {
  document.body.classList.toggle("no-charts", !hasCharts);
  followTheme();
  showRun(worstOf, exampleOf);
  if (!data.summary.messages) return;
  const options = data.summary.services.map((each, value) => {
    const outcome = each.guessed
      ? `${count(each.messages)} guessed`
      : `${count(each.spikes)} late of ${count(data.services[value].judged)}`;
    return element("option", { value }, `${each.kind} ${each.name || ""}: ${outcome}`);
  });
  byId("service").replaceChildren(...options);
  byId("service-choice").hidden = options.length < 2;
  byId("measured").hidden = false;
  listen();
  openService(state.service);
}

start();

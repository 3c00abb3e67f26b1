"use strict";

const PAGE_SIZE = 100;
const MOST_BARS = 100;
const OUTCOMES = ["pass", "fail", "warn", "error", "skip"];
const SEVERITIES = ["critical", "high", "medium", "low", "info", ""];
const FILTERS = {
  result: { all: "All results" },
  policy: { all: "All policies" },
  namespace: { all: "All namespaces", unnamed: "(cluster-scoped)" },
  severity: { all: "All severities", unnamed: "(none)" },
};

const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const column = Object.fromEntries(data.columns.map((name, index) => [name, index]));
const fold = (text) => text.normalize().toLowerCase();
const folded = data.texts.map(fold);
const controls = find("#filters").elements;
const cell = (row, name) => data.texts[row[column[name]]];
const display = (name, number) => data.texts[number] || FILTERS[name].unnamed || "(none)";
const count = (number) => number.toLocaleString("en");

const actions = new Map(data.rows.map((row) => [row[column.policy], cell(row, "action")]));

let selected = [];
let page = 0;

// Strings become text nodes, so nothing from a report is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const badge = (kind, words = kind) => element("td", {}, element("span", { className: `badge ${kind}` }, words));
const emptyTally = () => Object.fromEntries(OUTCOMES.map((outcome) => [outcome, 0]));
const total = (tally) => OUTCOMES.reduce((sum, outcome) => sum + tally[outcome], 0);

// Rounded down, so that only no failure at all is 100.0%.
function rate({ pass, fail }) {
  return pass + fail === 0 ? "–" : `${(Math.floor((pass * 1000) / (pass + fail)) / 10).toFixed(1)}%`;
}

function select() {
  const chosen = Object.keys(FILTERS)
    .filter((name) => controls[name].value !== "")
    .map((name) => [column[name], Number(controls[name].value)]);
  const words = fold(controls.search.value).split(/[\s/]+/).filter(Boolean);
  const hits = words.map((word) => folded.map((text) => text.includes(word)));
  return data.rows.filter(
    (row) =>
      chosen.every(([index, number]) => row[index] === number) &&
      hits.every((hasWord) => row.some((number) => hasWord[number])),
  );
}

function toggle(name, number) {
  controls[name].value = controls[name].value === String(number) ? "" : number;
  refresh();
}

function drawOverview() {
  const tally = emptyTally();
  selected.forEach((row) => (tally[cell(row, "result")] += 1));
  find("#rate").textContent = rate(tally);
  const passed = (100 * tally.pass) / (tally.pass + tally.fail);
  find("#ring").style.background = Number.isNaN(passed)
    ? "var(--line)"
    : `conic-gradient(var(--pass) ${passed}%, var(--fail) 0)`;
  const tile = (outcome) => {
    const onclick = () => toggle("result", data.texts.indexOf(outcome));
    const properties = { className: outcome, onclick, disabled: tally[outcome] === 0 };
    return element("button", properties, element("strong", {}, count(tally[outcome])), outcome);
  };
  find("#totals").replaceChildren(...OUTCOMES.map(tile));
  const workloads = (rows) => count(new Set(rows.map((row) => `${row[column.namespace]} ${row[column.workload]}`)).size);
  const failing = selected.filter((row) => cell(row, "result") === "fail");
  find("#workloads strong").textContent = `${workloads(failing)} of ${workloads(selected)}`;
}

function drawBars(chart) {
  const name = chart.dataset.column;
  const tallies = new Map();
  for (const row of selected) {
    const number = row[column[name]];
    if (!tallies.has(number)) tallies.set(number, emptyTally());
    tallies.get(number)[cell(row, "result")] += 1;
  }
  const rank = ([number, tally]) => (name === "severity" ? SEVERITIES.indexOf(data.texts[number]) : -tally.fail);
  const groups = [...tallies].sort((a, b) => rank(a) - rank(b));
  const largest = groups.reduce((most, [, tally]) => Math.max(most, total(tally)), 0);
  const action = (number) => (name === "policy" ? actions.get(number) : "");
  const line = ([number, tally]) => {
    const present = OUTCOMES.filter((outcome) => tally[outcome] > 0);
    const parts = present.map((outcome) => element("span", { className: outcome, style: `flex: ${tally[outcome]}` }));
    const title = `${display(name, number)}: ${present.map((it) => `${it} ${count(tally[it])}`).join(", ")}`;
    return element(
      "button",
      { title, onclick: () => toggle(name, number) },
      element("span", { className: "name" }, element("span", {}, display(name, number)), element("small", {}, action(number))),
      element("span", { className: "bar", style: `width: ${(100 * total(tally)) / largest}%` }, ...parts),
      element("span", { className: "share" }, rate(tally)),
    );
  };
  fill(chart, groups, line);
}

function fill(chart, groups, line) {
  chart.replaceChildren(...groups.slice(0, MOST_BARS).map(line));
  if (groups.length > MOST_BARS) {
    chart.append(element("p", { className: "quiet" }, `and ${count(groups.length - MOST_BARS)} more`));
  }
}

function drawResults() {
  const start = page * PAGE_SIZE;
  const rows = selected.slice(start, start + PAGE_SIZE);
  const twoLines = (first, second) => element("td", { className: "long" }, first, element("small", {}, second));
  const line = (row) =>
    element(
      "tr",
      {},
      badge(cell(row, "result")),
      twoLines([cell(row, "namespace"), cell(row, "name")].filter(Boolean).join("/"), cell(row, "kind")),
      twoLines(cell(row, "policy"), [cell(row, "rule"), cell(row, "action")].filter(Boolean).join(", ")),
      element("td", {}, cell(row, "severity")),
      element("td", { className: "message" }, cell(row, "message")),
    );
  find("#results tbody").replaceChildren(...rows.map(line));
  find("#count").textContent =
    rows.length === 0 ? "No results" : `${count(start + 1)}–${count(start + rows.length)} of ${count(selected.length)}`;
  find("#previous").disabled = page === 0;
  find("#next").disabled = start + PAGE_SIZE >= selected.length;
}

// Every day or hour of the period that was seen, as the counts name them.
function intervals({ period, interval, all }) {
  const step = interval === "hour" ? 3600e3 : 86400e3;
  const names = new Set(Object.keys(all.overTime));
  for (let time = Math.floor(Date.parse(period.from) / step) * step; time <= Date.parse(period.to); time += step) {
    const text = new Date(time).toISOString();
    names.add(interval === "hour" ? `${text.slice(0, 16)}Z` : text.slice(0, 10));
  }
  return [...names].sort();
}

function drawRefusals(chosen) {
  const { all, interval } = data.refusals;
  const times = intervals(data.refusals);
  const highest = Math.max(0, ...Object.values(chosen.overTime));
  const bar = (time) => {
    const refused = chosen.overTime[time] ?? 0;
    const height = refused === 0 ? "0" : `max(2px, ${(100 * refused) / highest}%)`;
    return element("span", { title: `${time}: ${count(refused)}`, style: `height: ${height}` });
  };
  const label = (series) => series.name || "(none)";
  find("#timeline .columns").replaceChildren(...times.map(bar));
  const ends = new Set(times.filter((_, index) => index === 0 || index === times.length - 1));
  find("#timeline .axis").replaceChildren(...[...ends].map((time) => element("span", {}, time)));
  find("#refused").textContent =
    `${count(chosen.total)}${chosen === all ? "" : ` for ${label(chosen)}`}, at most ${count(highest)} in one ${interval}`;
  for (const chart of document.querySelectorAll("[data-series]")) {
    const list = data.refusals[chart.dataset.series];
    const line = (series) =>
      element(
        "button",
        { title: label(series), ariaPressed: series === chosen, onclick: () => drawRefusals(series === chosen ? all : series) },
        element("span", { className: "name" }, element("span", {}, label(series))),
        element(
          "span",
          { className: "bar", style: `width: ${(100 * series.total) / list[0].total}%` },
          element("span", { className: "fail", style: "flex: 1" }),
        ),
        element("span", { className: "share" }, count(series.total)),
      );
    fill(chart, list, line);
  }
}

function turn(pages) {
  page += pages;
  drawResults();
}

function refresh() {
  selected = select();
  page = 0;
  drawOverview();
  document.querySelectorAll("[data-column]").forEach(drawBars);
  drawResults();
}

function drawFixedParts() {
  find("#time").textContent = data.time;
  find("#cluster").textContent = data.cluster ? `: ${data.cluster}` : "";
  find("#refusals").hidden = !data.refusals;
  if (data.refusals) {
    drawRefusals(data.refusals.all);
    find("#refusals ul").append(...data.refusals.notes.map((note) => element("li", {}, note)));
  }
  for (const [name, { all }] of Object.entries(FILTERS)) {
    const numbers = [...new Set(data.rows.map((row) => row[column[name]]))];
    numbers.sort((a, b) => data.texts[a].localeCompare(data.texts[b]));
    controls[name].add(new Option(all, ""));
    numbers.forEach((number) => controls[name].add(new Option(display(name, number), number)));
  }
  find("#silent").hidden = data.silentPolicies.length === 0;
  for (const { policy, explanation } of data.silentPolicies) {
    find("#silent ul").append(element("li", {}, element("strong", {}, policy), ` has ${explanation}`));
  }
  find("#exceptions").hidden = data.exceptions.length === 0;
  for (const { state, description, name, policies, neededBy, lastUsed, results, daysLeft, expiring } of data.exceptions) {
    const needs = neededBy.slice(0, 3).join(", ") + (neededBy.length > 3 ? ` and ${neededBy.length - 3} more` : "");
    const left = `${daysLeft ?? "no expiry"}${expiring ? ", expiring" : ""}`;
    const cells = [name, policies.join(", "), needs, lastUsed ?? "", count(results), left].map((text) => element("td", {}, text));
    find("#exceptions tbody").append(element("tr", {}, badge(state, description), ...cells));
  }
}

find("#filters").oninput = refresh;
find("#filters").onsubmit = (event) => event.preventDefault();
find("#clear").onclick = () => {
  find("#filters").reset();
  refresh();
};
find("#previous").onclick = () => turn(-1);
find("#next").onclick = () => turn(1);
drawFixedParts();
refresh();

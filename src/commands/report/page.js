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

let selected = [];
let page = 0;

// Strings become text nodes, so nothing from a report is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const badge = (word) => element("td", {}, element("span", { className: `badge ${word}` }, word));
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
  const line = ([number, tally]) => {
    const present = OUTCOMES.filter((outcome) => tally[outcome] > 0);
    const parts = present.map((outcome) => element("span", { className: outcome, style: `flex: ${tally[outcome]}` }));
    const title = `${display(name, number)}: ${present.map((it) => `${it} ${count(tally[it])}`).join(", ")}`;
    return element(
      "button",
      { title, onclick: () => toggle(name, number) },
      element("span", { className: "name" }, display(name, number)),
      element("span", { className: "bar", style: `width: ${(100 * total(tally)) / largest}%` }, ...parts),
      element("span", { className: "share" }, rate(tally)),
    );
  };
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
      twoLines(cell(row, "policy"), cell(row, "rule")),
      element("td", {}, cell(row, "severity")),
      element("td", { className: "message" }, cell(row, "message")),
    );
  find("#results tbody").replaceChildren(...rows.map(line));
  find("#count").textContent =
    rows.length === 0 ? "No results" : `${count(start + 1)}–${count(start + rows.length)} of ${count(selected.length)}`;
  find("#previous").disabled = page === 0;
  find("#next").disabled = start + PAGE_SIZE >= selected.length;
}

function turn(pages) {
  page += pages;
  drawResults();
}

function refresh() {
  selected = select();
  page = 0;
  drawOverview();
  document.querySelectorAll(".bars").forEach(drawBars);
  drawResults();
}

function drawFixedParts() {
  find("#time").textContent = data.time;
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
  for (const { state, name, policies, results, daysLeft } of data.exceptions) {
    const texts = [name, policies.join(", "), count(results), String(daysLeft ?? "no expiry")];
    find("#exceptions tbody").append(element("tr", {}, badge(state), ...texts.map((text) => element("td", {}, text))));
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

"use strict";

const VARIANTS = { input: "Input", instcombine: "InstCombine", eqsel: "eqsel" };
const ROWS_AT_ONCE = 200;

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const cpus = report.cpus.map((cpu) => cpu.name);
const functions = report.files.flatMap((file) =>
  file.functions.map((entry) => ({ ...entry, file: file.input })),
);
const opened = new Map(); // the CPU whose details a function shows
let rowLimit = ROWS_AT_ONCE;

// Strings become text nodes, so nothing from a module is ever parsed as HTML.
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat()) element.append(child);
  return element;
}

const measured = (figures) => figures?.[byId("measure").value] ?? null;
const shown = (value) => value?.toFixed(byId("measure").value === "cost" ? 1 : 0) ?? "–";

function trend(value, reference) {
  if (value === null || reference === null || shown(value) === shown(reference)) return "";
  return value < reference ? "better" : "worse";
}

function badge(form) {
  const letter = "=ABCDEFGHIJKLMNOPQRSTUVWXYZ"[form] ?? String(form);
  const element = make(form ? "span.form" : "span.form.same", letter);
  element.style.setProperty("--hue", [175, 215, 40, 290][form % 4]);
  return element;
}

function describe({ instructions, cycles, cost }) {
  const machine = instructions === null ? "" : `${instructions} instructions · ${cycles} cycles · `;
  return `${machine}cost ${cost.toFixed(1)}`;
}

function isWanted(entry) {
  const text = `@${entry.name} ${entry.file}`.toLowerCase();
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const changed = cpus.some((cpu) => entry.cpus[cpu].ir !== entry.input_ir);
  const kinds = { all: true, differs: entry.differs || entry.conditions.some((c) => c.differs), changed };
  return kinds[byId("show").value] && words.every((word) => text.includes(word));
}

// Only functions with all three figures count, so that the bars can be compared.
function totals(entries, cpu) {
  const rows = entries
    .map((entry) => Object.keys(VARIANTS).map((variant) => measured(entry.cpus[cpu][variant])))
    .filter((row) => !row.includes(null));
  const sum = (index) => (rows.length ? rows.reduce((all, row) => all + row[index], 0) : null);
  return { count: rows.length, sums: [0, 1, 2].map(sum) };
}

function drawChart(entries) {
  const all = cpus.map((cpu) => totals(entries, cpu));
  const longest = Math.max(...all.flatMap(({ sums }) => sums)) || 1;
  const cards = all.map(({ count, sums }, place) => {
    const bars = Object.entries(VARIANTS).flatMap(([variant, label], index) => {
      const [sum, bar] = [sums[index], make(`div.bar.${variant}`)];
      bar.style.width = `${(100 * sum) / longest}%`;
      const percent = Math.round(100 * (sum / sums[0] - 1));
      const change = percent && sums[0] ? `${percent > 0 ? "+" : "−"}${Math.abs(percent)}%` : "";
      const figures = [make("b.number", shown(sum)), make(`span.${trend(sum, sums[0])}`, change)];
      return [make("span", label), bar, ...figures];
    });
    const some = count < entries.length ? ` · ${count} of ${entries.length} measured` : "";
    const about = make("small", `${report.cpus[place].architecture ?? "no machine"}${some}`);
    return make("div.card", make("h2", cpus[place], " ", about), make("div.bars", bars));
  });
  byId("chart").style.setProperty("--digits", `${shown(longest).length + 0.5}ch`);
  byId("chart").replaceChildren(...cards);
}

// Marks the lines that the input does not have.
function listing(lines, original) {
  if (!lines) return make("pre", make("small", "not compiled"));
  const old = new Set(original ?? lines);
  return make("pre", lines.map((line) => make(old.has(line) ? "span" : "span.new", line || " ")));
}

function pane(entry, cpu, variant) {
  const choice = entry.cpus[cpu];
  const figures = choice[variant];
  const irs = { input: entry.input_ir, instcombine: entry.instcombine_ir, eqsel: choice.ir };
  const lines = (name) => irs[name]?.trimEnd().split("\n");
  const title = variant === "eqsel" ? `eqsel for ${cpu}` : VARIANTS[variant];
  return make(
    `div.card.pane.${variant}`,
    make("h3", title, " ", make("small", figures ? describe(figures) : "failed")),
    listing(lines(variant), lines("input")),
    listing(figures?.assembly, choice.input.assembly),
  );
}

function crossTable(entry, cpu) {
  const kin = cpus.filter((each) => each === cpu || Object.hasOwn(entry.cpus[cpu].elsewhere, each));
  if (kin.length < 2) return [];
  const rows = kin.map((chooser) => {
    const choice = entry.cpus[chooser];
    const cells = kin.map((host) => {
      if (host === chooser) return make("td", make("b", describe(choice.eqsel)));
      const figures = choice.elsewhere[host];
      const verdict = ["better", "worse"].includes(figures.verdict) ? figures.verdict : "";
      return make(`td.${verdict}`, describe(figures), verdict && ` (${verdict})`);
    });
    return make("tr", make("th", badge(choice.form), " ", chooser), cells);
  });
  const head = make("tr", make("th", "Form chosen for"), kin.map((host) => make("th", `On ${host}`)));
  return make("table", make("thead", head), make("tbody", rows));
}

function details(entry, cpu) {
  const { skipped } = entry.cpus[cpu];
  const cell = make(
    "td",
    skipped ? make("p.hint", `Left alone: ${skipped}`) : [],
    make("div.panes", Object.keys(VARIANTS).map((variant) => pane(entry, cpu, variant))),
    crossTable(entry, cpu),
  );
  cell.colSpan = cpus.length + 1;
  return make("tr.details", cell);
}

function rowsOf(entry) {
  const buttons = cpus.map((cpu) => {
    const choice = entry.cpus[cpu];
    const figures = Object.keys(VARIANTS).map((variant) => {
      const value = measured(choice[variant]);
      const tag = variant === "eqsel" ? "b" : "span";
      return make(`${tag}.number.${trend(value, measured(choice.input))}`, shown(value));
    });
    const button = make("button", figures, badge(choice.form));
    button.onclick = () => {
      opened.set(entry, opened.get(entry) === cpu ? null : cpu);
      if (row.nextElementSibling?.className === "details") row.nextElementSibling.remove();
      row.after(...opening());
    };
    return button;
  });
  const file = report.files.length > 1 ? make("small", entry.file) : [];
  const name = make("th.name", make("code", `@${entry.name}`), file);
  const row = make("tr.function", name, buttons.map((button) => make("td.choice", button)));
  function opening() {
    const cpu = opened.get(entry);
    buttons.forEach((button, index) => button.setAttribute("aria-expanded", cpus[index] === cpu));
    return cpu ? [details(entry, cpu)] : [];
  }
  return [row, ...opening()];
}

function conditionRow(entry, condition) {
  const cells = cpus.map((cpu) => {
    const { choice, held, branch_cost: branch, select_cost: select, text } = condition.cpus[cpu];
    const costs = [branch, select].includes(null) ? "" : `${branch.toFixed(1)} / ${select.toFixed(1)}`;
    const why = make("small", held === false ? "back end's choice" : costs);
    const cell = make("td", make(`span.form.${choice}`, choice), " ", why);
    cell.title = text;
    return cell;
  });
  const about = `@${entry.name} · ${(100 * condition.mispredict_rate).toFixed(1)}% mispredicted`;
  const name = make("th.name", make("code", condition.label), make("small", about));
  return make(condition.differs ? "tr.differs" : "tr", name, cells);
}

function drawConditions(entries) {
  const all = entries.flatMap((entry) => entry.conditions.map((condition) => [entry, condition]));
  all.sort(([, a], [, b]) => b.differs - a.differs);
  const rows = all.slice(0, rowLimit).map((pair) => conditionRow(...pair));
  byId("conditions").hidden = !rows.length;
  byId("choices").tBodies[0].replaceChildren(...rows);
  return all.length;
}

function draw() {
  const entries = functions.filter(isWanted);
  byId("count").textContent = `${entries.length} of ${functions.length} functions`;
  drawChart(entries);
  byId("functions").tBodies[0].replaceChildren(...entries.slice(0, rowLimit).flatMap(rowsOf));
  byId("more").hidden = Math.max(entries.length, drawConditions(entries)) <= rowLimit;
}

for (const { input, problem, notes } of report.files) {
  const place = problem?.line ? `${input}:${problem.line}` : input;
  for (const note of problem ? [problem.cause] : notes) {
    byId("notes").append(make("li", `${place}: ${note}`));
  }
}
byId("functions").tHead.append(make("tr", ["Function", ...cpus].map((text) => make("th", text))));
byId("choices").tHead.append(make("tr", ["Condition", ...cpus].map((text) => make("th", text))));
byId("controls").oninput = draw;
byId("more").onclick = () => {
  rowLimit += ROWS_AT_ONCE;
  draw();
};
if (!report.cpus.some((cpu) => cpu.architecture)) byId("measure").value = "cost";
const first = functions.find((entry) => entry.differs) ?? functions[0];
if (first) opened.set(first, cpus[0]);
draw();

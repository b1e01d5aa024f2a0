// The page, from top to bottom.
const runs = JSON.parse(document.getElementById("data").textContent), compared = runs.length > 1;
const nav = el("nav"), perRun = view => chooser("run", runs.map(run => run.name), n => view(runs[n]));
const duration = seconds => seconds < 100 ? `${seconds.toFixed(1)} s` : seconds < 6000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;

function section(title, ...content) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  nav.append(el("a", {href: `#${id}`}, title));
  document.body.append(el("details", {id, open: ""}, el("summary", {}, el("h2", {}, title)), content));
}

function timeBar(run) {
  const charted = lines.filter(line => line.chart === "seconds per step").map(line => line.label);  // first, to share its colours
  const parts = unique([...charted, ...runs.flatMap(other => other.time.map(([part]) => part))]);
  const paint = part => colour(parts.indexOf(part));
  const total = run.time.reduce((sum, [, seconds]) => sum + seconds, 0);
  return el("div", {style: "margin-bottom: 10px"}, `${run.name}: ${duration(total)} in steps and validation`,
    el("div", {class: "bar"}, run.time.map(([part, seconds]) => el("i", {style: `width: ${100 * seconds / total}%; background: ${paint(part)}`}))),
    el("div", {class: "legend"}, run.time.map(([part, seconds]) =>
      el("span", {}, key(paint(part), "", 8), `${part} `, el("b", {}, `${(100 * seconds / total).toFixed(1)}%`)))));
}

document.title = `${runs.map(run => run.name).join(", ")} · Sparring`;
document.body.append(el("h1", {}, "Sparring report"), ...runs.map((run, n) =>
  el("p", {}, el("b", {style: `color: ${colour(n)}`}, run.name), " · ",
    [run.game, run.settings.algorithm, run.settings.model, `step ${run.step} of ${run.settings.steps}`].filter(Boolean).join(" · "))), nav);

const textTable = (headings, rows, kind = "") => el("div", {style: "overflow-x: auto"}, el("table", {},
  el("tr", {}, headings.map(text => el("th", {}, text))),
  rows.map(row => el("tr", {class: kind}, row.map(text => el("td", {}, text))))));
const grids = JSON.parse(document.getElementById("grids").textContent);
if (grids.length) section("Study", grids.map(([title, ...table]) => el("div", {}, el("p", {}, title), textTable(...table))));

const warned = runs.flatMap(run => run.warnings.map(([step, text]) =>
  el("p", {}, el("b", {}, `${compared ? run.name + ", " : ""}step ${step}: `), text)));
if (warned.length) section("Warnings", el("div", {class: "warnings scroll"}, warned));

const lines = runs.flatMap((run, n) => run.lines.map(line => ({...line, run: n, name: run.name})))
  .sort((a, b) => a.dots - b.dots);  // validation is drawn last, on top
if (!lines.length) section("Results", el("p", {}, "No step has been logged yet."));
for (const title of ["Results", "Line-ups", "Learning", "Time and memory", "Warm start", "Details"]) {
  const own = lines.filter(line => line.section === title), names = unique(own.map(line => line.chart));
  if (own.length) section(title, title === "Time and memory" ? runs.map(timeBar) : [],
    el("div", {class: "charts"}, names.map(name => chart(name, own.filter(line => line.chart === name), compared))));
}
section("Success per task", perRun(successes));
section("Episodes", perRun(browser));

const settings = unique(runs.flatMap(run => Object.keys(run.settings))).map(name => [name, ...runs.map(run => run.settings[name] ?? "(not set)")]);
const differing = settings.filter(([, ...values]) => unique(values).length > 1);
const table = (rows, kind) => textTable(["", ...runs.map(run => run.name)], rows, kind);
section("Settings", differing.length ? table(differing, "differs") : [],
  el("details", {}, el("summary", {}, compared ? "Settings that all runs share" : "All settings"), table(settings.filter(row => !differing.includes(row)), "")));

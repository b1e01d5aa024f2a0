// Success per task, and the episode browser.
const ARC = ["#000", "#0074d9", "#ff4136", "#2ecc40", "#ffdc00", "#aaa", "#f012be", "#ff851b", "#7fdbff", "#870c25"];

function picture(label, text, game) {
  const rows = text.split("\n"), even = rows.every(row => row.length === rows[0].length);
  // The label decides, as digits alone may just as well be what a program printed.
  if (even && /^[\d\n]+$/.test(text) && (/grid$/.test(label) || game === "golf" && /^(in|out)put$/.test(label))) {
    const cell = Math.max(6, Math.min(16, Math.floor(150 / Math.max(rows.length, rows[0].length))));
    const canvas = el("canvas", {width: rows[0].length * cell + 1, height: rows.length * cell + 1, title: text});
    const pen = Object.assign(canvas.getContext("2d"), {fillStyle: "#555"});
    pen.fillRect(0, 0, canvas.width, canvas.height);
    rows.forEach((row, y) => [...row].forEach((digit, x) =>
      Object.assign(pen, {fillStyle: ARC[digit]}).fillRect(x * cell + 1, y * cell + 1, cell - 1, cell - 1)));
    return canvas;
  }
  if (even && /board$/.test(label) && rows.every(row => /^\S( \S)+$/.test(row)))
    return el("table", {class: "board"}, rows.map(row =>
      el("tr", {}, row.split(" ").map(mark => el("td", {class: "XO".includes(mark) ? mark : ""}, mark)))));
  return el("pre", {}, text);
}

function episodeList(episodes, game, following) {
  const fields = shown => shown.map(([label, text]) => el("div", {}, el("small", {}, label), picture(label, text, game)));
  // What never changes, such as the task, is said once, so that what does change lines up from step to step.
  const always = ([label, text]) => episodes.every(e => e.shown.some(other => other[0] === label && other[1] === text));
  const fixed = following && episodes.length > 1 ? episodes[0].shown.filter(always) : [];
  const card = e => el("article", {class: e.success},
    el("header", {}, el("b", {}, following ? e.stage : `task ${e.task}`), ` ${e.lineup} `, {true: "✓", false: "✗"}[e.success] ?? "",
      el("br"), el("small", {}, e.numbers.replace(/(?<!,) /g, "\u00a0"))),
    fields(e.shown.filter(([label]) => !fixed.some(field => field[0] === label))));
  const list = el("div", {}, fixed.length ? el("article", {}, el("header", {}, el("b", {}, "Throughout")), fields(fixed)) : []);
  const more = el("button", {}, "Show more"), waiting = [...episodes];
  if (following) waiting.sort((a, b) => a.lineup.localeCompare(b.lineup));
  (more.onclick = () => { list.append(...waiting.splice(0, 30).map(card)); more.hidden = !waiting.length; })();
  return [list, more];
}

// A menu, and below it what `view` makes of the choice.
function chooser(name, options, view, first = 0) {
  const menu = el("select", {"aria-label": name}, options.map(option => el("option", {}, option))), shown = el("span");
  menu.selectedIndex = first;
  menu.hidden = options.length < 2;
  (menu.onchange = () => shown.replaceChildren(...[view(menu.selectedIndex)].flat()))();
  return [menu, shown];
}

const browser = run => chooser("view", ["Validation, by step", "Validation, follow one task", "Training, by step"], view => {
  const {kept, logged} = run.episodes[view === 2 ? "train" : "eval"], following = view === 1, by = following ? "task" : "stage";
  const keys = unique(kept.map(e => e[by]));
  return !kept.length ? el("p", {}, "No episodes yet.") : chooser(by, keys, n => [
    el("p", {class: "legend"}, `${keys.length < 2 ? keys[0] + ". " : ""}The page holds ${kept.length} of ${logged} logged episodes.`),
    ...episodeList(kept.filter(e => e[by] === keys[n]), run.game, following)], following ? 0 : keys.length - 1);
}, +run.episodes.eval.kept.some(e => e.shown.some(([label]) => label === "message")));

const successes = run => chooser("split", ["Validation", "Training"], view => {
  const {columns, rows, tasks} = run.success[view ? "train" : "eval"];
  const mean = rates => rates.filter(rate => rate !== null).reduce((sum, rate, _, all) => sum + rate / all.length, 0);
  const cell = (rate, n) => el("i", rate === null ? {} :
    {title: `${columns[n]}: ${Math.round(rate * 100)}%`, style: `background: color-mix(in srgb, var(--good) ${rate * 100}%, #8883)`});
  return !rows.length ? el("p", {}, "No results yet.") : [
    el("p", {class: "legend"}, `${rows.length} of ${tasks} tasks. The first column is ${columns[0]}, and the last ${columns.at(-1)}. `,
      "Green is success, grey is failure, and blank is not played."),
    el("div", {class: "tasks scroll"}, [...rows].sort((a, b) => mean(b[1]) - mean(a[1])).map(([task, rates]) =>
      el("div", {}, el("span", {title: task}, task), rates.map(cell))))];
});

// Elements and line charts. A run's text enters the page only through `el`, and only as text nodes.
const COLOURS = ["#2b7bd6", "#e0701a", "#1a9850", "#b455c8", "#d6453d", "#17a2b0", "#a8861a", "#e0679f", "#7a8490"];
const DASHES = ["", "5 3", "1.5 2.5", "8 2 2 2", "10 5"];
const colour = n => COLOURS[n] ?? `hsl(${n * 137} 55% 50%)`;
const unique = items => [...new Set(items)];
const short = value => value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e6)
  ? (+value.toPrecision(3)).toExponential() : String(+value.toPrecision(Math.abs(value) < 1e3 ? 4 : 6));
// Invisible characters are spelled out: they can reorder the text around them, and may be a message's whole point.
const visible = text => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Cs}]/gu, char => `\\u{${char.codePointAt(0).toString(16)}}`);

function el(tag, attributes = {}, ...children) {
  const drawn = ["svg", "polyline", "line", "circle", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(3)) node.append(child instanceof Node ? child : visible(String(child)));
  return node;
}

function axis(values, from, to, whole) {
  let low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0), high = values.reduce((a, b) => Math.max(a, b), low);
  if (low === high) [low, high] = whole || !low ? [low, low + 1] : [low - Math.abs(low) / 2, low + Math.abs(low) / 2];
  const rough = Math.max((high - low) / 5, whole ? 1 : 0), power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  const ticks = [0, 1, 2, 3, 4, 5].map(n => (Math.ceil(low / gap) + n) * gap).filter(tick => tick <= high + gap / 1e6);
  return {ticks, at: value => from + (to - from) * (value - low) / (high - low)};
}

const key = (stroke, dash = "", width = 2) =>
  el("svg", {}, el("line", {x2: 22, y1: 4, y2: 4, stroke, "stroke-dasharray": dash, "stroke-width": width}));

function chart(title, lines, compared) {
  const points = lines.flatMap(line => line.points), labels = unique(lines.map(line => line.label));
  const x = axis([0, ...points.map(p => p[0]), ...lines.flatMap(line => line.gaps)], 44, 284, true);
  const y = axis(points.map(p => p[1]), 130, 8);
  const path = points => points.map(([step, value]) => `${x.at(step).toFixed(1)},${y.at(value).toFixed(1)}`).join(" ");
  const cursor = el("line", {y1: 4, y2: 134});
  const svg = el("svg", {viewBox: "0 0 300 152", role: "img", "aria-label": title}, cursor,
    y.ticks.map(tick => [el("line", {x1: 44, x2: 284, y1: y.at(tick), y2: y.at(tick), stroke: "#8883"}),
      el("text", {x: 39, y: y.at(tick) + 3, "text-anchor": "end"}, short(tick))]),
    x.ticks.map(tick => el("text", {x: x.at(tick), y: 148, "text-anchor": "middle"}, tick)));
  const legend = lines.map(line => {
    const nth = labels.indexOf(line.label), fixed = ["train", "validation"].indexOf(line.label), style = fixed < 0 ? nth : fixed;
    const stroke = colour(compared ? line.run : style), dash = compared ? DASHES[style % DASHES.length] : "";
    const draw = (points, width, opacity) =>
      el("polyline", {points: path(points), stroke, opacity, "stroke-width": width, "stroke-dasharray": width > 1 ? dash : ""});
    const dots = line.points.length <= (line.dots ? 40 : 1) ? line.points : [];
    svg.append(...line.trend.length ? [draw(line.points, 1, 0.35), draw(line.trend, 1.7, 1)] : [draw(line.points, 1.5, 1)],
      ...dots.map(([step, value]) => el("circle", {cx: x.at(step), cy: y.at(value), r: 2.5, fill: stroke})),
      ...line.gaps.map(step => el("text", {x: x.at(step), y: 9, fill: "#d6453d", "text-anchor": "middle"}, "×")));
    return el("span", {}, key(stroke, dash), compared ? `${line.name} ` : "", line.label.replaceAll("_", " "), " ", el("b"));
  });
  const read = at => lines.forEach((line, n) => {
    const distance = point => Math.abs(x.at(point[0]) - at);
    const nearest = line.points.reduce((a, b) => distance(b) <= distance(a) ? b : a, line.points[0]);
    legend[n].lastChild.textContent = nearest ? `${short(nearest[1])} @${nearest[0]}` : "not finite";
  });
  svg.onpointermove = event => {
    const box = svg.getBoundingClientRect(), at = (event.clientX - box.left) * 300 / box.width;
    for (const [name, value] of [["x1", at], ["x2", at], ["stroke", "#8888"]]) cursor.setAttribute(name, value);
    read(at);
  };
  (svg.onpointerleave = () => { cursor.removeAttribute("stroke"); read(300); })();
  return el("figure", {}, el("b", {}, title.replaceAll("_", " ")), svg, el("div", {class: "legend"}, legend));
}

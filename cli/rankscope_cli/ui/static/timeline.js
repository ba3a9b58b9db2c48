// A job's life on one axis. Each lane is a uPlot, and the range is in the address as from and to, or last.

import { clock } from "./clock.js";
import { lanesOf } from "./lanes.js";

const SHORTEST_SECONDS = 10;
const AXIS_PIXELS = 34;
const FONT = "11px system-ui, sans-serif";
// For each of uPlot's tick lengths: a tick, and a tick at which the year, month, day, hour or minute turns.
const TICKS = [
  [86_400, "{MMM} {D}", null, null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}", "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1],
];

let figure, life, drawn, readout;
let plots = [];
let pressed = null; // the element in which a drag may have begun
const colours = new Map();

function colour(shade, property = "--fill") {
  if (!colours.has(shade + property)) {
    const probe = figure.appendChild(Object.assign(document.createElement("i"), { className: shade }));
    probe.style.color = `var(${property})`;
    colours.set(shade + property, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(shade + property);
}

function range() {
  const query = new URLSearchParams(location.search);
  const [from, to, last] = ["from", "to", "last"].map((name) => Number(query.get(name)));
  const max = Math.min(to || life.until, life.until);
  const min = Math.max(last ? max - last : from || life.since, life.since);
  return min < max ? { min, max } : { min: life.since, max: life.until };
}

function setRange(values) {
  const query = new URLSearchParams(location.search);
  for (const name of ["from", "to", "last"]) values[name] ? query.set(name, Math.round(values[name])) : query.delete(name);
  history.replaceState(null, "", `?${query}`);
  showRange();
}

// A range that reaches the present goes on following it.
function setSpan(min, max) {
  const length = Math.min(Math.max(max - min, SHORTEST_SECONDS), life.until - life.since);
  const from = Math.min(Math.max((min + max - length) / 2, life.since), life.until - length);
  setRange({ from: from > life.since && from, to: from + length < life.until - 0.5 && from + length });
}

function showRange() {
  const query = new URLSearchParams(location.search);
  const shown = range();
  for (const plot of plots) plot.setScale("x", shown);
  for (const button of document.querySelectorAll("#ranges [data-last]")) {
    button.hidden = button.dataset.last >= life.until - life.since && button.dataset.last !== query.get("last");
    button.ariaPressed = !query.has("from") && !query.has("to") && button.dataset.last === (query.get("last") ?? "");
  }
}

function zoom(factor) {
  const { min, max } = range();
  const middle = (min + max) / 2;
  setSpan(middle - (middle - min) * factor, middle + (max - middle) * factor);
}

function move(share) {
  const { min, max } = range();
  setSpan(min + share * (max - min), max + share * (max - min));
}

// Heights are shares of the lane, from its top.
function penFor(plot) {
  const { ctx, bbox } = plot;
  const y = (share) => Math.round(bbox.top + share * bbox.height);
  const x = (time) => Math.round(Math.min(Math.max(plot.valToPos(time, "x", true), bbox.left), bbox.left + bbox.width));
  const fill = (style, alpha, ...box) => {
    Object.assign(ctx, { fillStyle: style, globalAlpha: alpha });
    ctx.fillRect(...box);
    ctx.globalAlpha = 1;
  };
  return {
    box(shade, start, end, top, bottom, alpha = 1, leastPixels = 1) {
      if (end < plot.scales.x.min || start > plot.scales.x.max) return;
      const width = Math.max(x(end) - x(start), leastPixels * devicePixelRatio);
      fill(colour(shade), alpha, Math.min(x(start), bbox.left + bbox.width - width), y(top), width, Math.max(1, y(bottom) - y(top)));
    },
    rule: (height) => fill(colour("", "--edge"), 1, 0, y(height) - 1, bbox.left + bbox.width, 1),
    label(text, height, group = "") {
      const room = bbox.left - 6 * devicePixelRatio;
      const cut = (words, width) => (words.length < 2 || ctx.measureText(words).width <= width ? words : cut(`${words.slice(0, -2)}…`, width));
      Object.assign(ctx, { font: FONT.replace("11", 11 * devicePixelRatio), fillStyle: colour("", "--faint"), textBaseline: "middle", textAlign: "right" });
      ctx.fillText(cut(text, room), room, y(height));
      const left = room - ctx.measureText(`${text}  `).width;
      ctx.textAlign = "left";
      if (left > 40) ctx.fillText(cut(group, left), 0, y(height));
    },
  };
}

function pointedAt(plot) {
  const time = plot.posToVal(plot.cursor.left, "x");
  return [time, plot.posToVal(plot.cursor.left + 4, "x") - time, plot.cursor.top / plot.over.clientHeight];
}

function tell(plot, own, lanes) {
  if (!plot.over.matches(":hover")) return;
  readout.hidden = plot.cursor.left < 0;
  const [time, slack, height] = pointedAt(plot);
  const lines = [clock(new Date(1000 * time)), ...lanes.flatMap((lane) => lane.tell(time, slack, lane === own && height >= 0 ? height : undefined))];
  readout.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("div"), { textContent })));
  plot.over.style.cursor = own.link?.(time, slack, height) ? "pointer" : "crosshair";
  const [inner, outer] = [plot.over, figure].map((element) => element.getBoundingClientRect());
  const left = inner.left - outer.left + plot.cursor.left;
  readout.style.left = `${Math.max(0, left + 16 + readout.offsetWidth > outer.width ? left - 16 - readout.offsetWidth : left + 16)}px`;
  const fitsBelow = inner.top + plot.cursor.top + 16 + readout.offsetHeight < innerHeight;
  readout.style.top = `${inner.top - outer.top + plot.cursor.top + (fitsBelow ? 16 : -16 - readout.offsetHeight)}px`;
}

function heading(lane) {
  const title = Object.assign(document.createElement("h3"), { textContent: lane.title });
  const key = title.appendChild(Object.assign(document.createElement("span"), { className: "key" }));
  key.append(...(lane.key ?? []).map(([className, textContent]) => Object.assign(document.createElement("span"), { className, textContent })));
  return title;
}

function plotOf(lane, lanes) {
  const width = figure.clientWidth;
  const [left, right] = width < 700 ? [70, 8] : [life.heat?.rows.some(([name]) => name.length > 12) ? 270 : 170, 70];
  const lines = lane.lines ?? [];
  const hasAxis = lane === lanes[0] || lane === lanes.at(-1);
  const look = { font: FONT, stroke: colour("", "--faint"), grid: { stroke: colour("", "--rule"), width: 1 }, ticks: { show: false } };
  // Lines with one unit share their axis.
  const units = lines.filter((line, place) => line.format !== lines[place - 1]?.format);
  const axes = units.slice(0, right > 8 ? 2 : 1).map((line, place) => ({
    ...look,
    scale: `y${place}`,
    side: place ? 1 : 3,
    size: place ? right : left,
    space: 26,
    grid: { ...look.grid, show: !place },
    values: (_, ticks) => ticks.map((tick) => (tick ? line.format(tick) : "0")),
  }));
  const scale = (line) => ({ range: (_, least, most) => [0, 1.15 * (Math.min(most, line.top?.(range()) || most) || 1)] });
  const holder = figure.appendChild(Object.assign(document.createElement("div"), { id: `lane-${lane.id}` }));
  holder.append(heading(lane));
  const margin = lines.length ? 6 : 2;
  const plot = new uPlot(
    {
      width,
      height: lane.height + 2 * margin + (hasAxis ? AXIS_PIXELS : 0),
      padding: [margin, axes.length > 1 ? 0 : right, margin, axes.length ? 0 : left],
      legend: { show: false },
      scales: { x: { auto: false, ...range() }, ...Object.fromEntries(units.map((line, place) => [`y${place}`, scale(line)])) },
      series: [{}, ...lines.map((line, place) => ({ scale: `y${Math.min(place, units.length - 1)}`, stroke: colour(line.shade), width: 2, points: { show: false } }))],
      axes: [{ ...look, show: hasAxis, size: AXIS_PIXELS, space: 90, values: TICKS }, ...axes],
      cursor: { y: false, points: { show: false }, sync: { key: "life" }, drag: { setScale: false, dist: 4 }, bind: { dblclick: () => () => setRange({}) } },
      hooks: {
        drawAxes: [(plot) => (plot.ctx.save(), lane.draw(penFor(plot)), plot.ctx.restore())],
        setCursor: [(plot) => tell(plot, lane, lanes)],
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            plot.setSelect({ width: 0, height: 0 }, false);
            if (width && plot.root.contains(pressed)) setSpan(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
          },
        ],
      },
    },
    lines.length ? lane.data : [[life.since, life.until]],
    holder,
  );
  plot.over.addEventListener("mouseleave", () => (readout.hidden = true));
  plot.over.addEventListener("click", () => {
    const page = lane.link?.(...pointedAt(plot));
    if (page) location.assign(page);
  });
  return plot;
}

function draw() {
  figure = document.getElementById("timeline");
  const wanted = figure && `${figure.clientWidth} ${colours.size > 0} ${figure.dataset.life}`;
  if (!figure || (wanted === drawn && figure.firstChild) || pressed) return;
  const pointed = plots.findIndex((plot) => plot.over.matches(":hover"));
  const cursor = plots[pointed]?.cursor;
  life = JSON.parse(figure.dataset.life);
  figure.style.minHeight = `${figure.clientHeight}px`; // so that the page does not scroll meanwhile
  for (const plot of plots) plot.destroy();
  readout ??= Object.assign(document.createElement("div"), { id: "readout", hidden: true });
  figure.replaceChildren(readout);
  const lanes = lanesOf(life);
  plots = lanes.map((lane) => plotOf(lane, lanes));
  if (cursor) queueMicrotask(() => plots[pointed]?.setCursor({ left: cursor.left, top: cursor.top }));
  queueMicrotask(() => (figure.style.minHeight = ""));
  drawn = `${figure.clientWidth} true ${figure.dataset.life}`;
  showRange();
}

function recolour() {
  colours.clear();
  draw();
}

const KEYS = { ArrowLeft: () => move(-0.25), ArrowRight: () => move(0.25), "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => setRange({}) };

document.addEventListener("keydown", (event) => {
  if (event.target !== figure || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("#ranges [data-last]")) setRange({ last: target.dataset.last });
  if (target.matches("#ranges [data-zoom]")) zoom(Number(target.dataset.zoom));
});
document.addEventListener("mousedown", ({ target }) => (pressed = figure?.contains(target) ? target : null), true);
document.addEventListener("mouseup", () => setTimeout(() => (pressed = null)));
document.addEventListener("refreshed", draw);
document.addEventListener("themechange", recolour);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", recolour);
addEventListener("resize", draw);
draw();

"use strict";
// Names come from the model. They reach the page only as text nodes, through `add`.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const rows = new Map(data.rows.map((row) => [row.name, row]));
const listings = new Map(data.spirv);
const total = data.rows.reduce((sum, row) => sum + row.seconds, 0);
const COLOURS = ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377"];
const OTHER = "#999999";

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const rate = (amount, row) => (amount && row.seconds ? amount / row.seconds / 1e9 : 0);
const shown = (digits) => (number) => (number ? number.toFixed(digits) : "-");
// Past a limit, that limit did not apply, and `beyond` says why.
const within = (limit, beyond) => (number) => (number > limit ? beyond : shown(1)(number));
const someNodes = ({ nodes }) => nodes.slice(0, 2).join(" ") + (nodes.length > 2 ? ` and ${nodes.length - 2} more` : "");
const mainOperator = (row) =>
  row.operators.find((name) => /conv|winograd|matmul|attention|norm|softmax|pool/.test(name)) ?? row.operators[0] ?? "other";
// The rows come slowest first, so the operators that matter get the colours.
const coloured = [...new Set(data.rows.map(mainOperator))].slice(0, COLOURS.length);
const colour = (row) => COLOURS[coloured.indexOf(mainOperator(row))] ?? OTHER;

function addMark(plot, tag, attributes, row, seconds) {
  const mark = add(plot, tag, { class: "mark", fill: colour(row), ...attributes });
  add(mark, "title", {}, `${row.name}: ${(1e3 * seconds).toFixed(3)} ms`);
  mark.addEventListener("click", () => {
    if (!row.details) toggle(row);
    row.line.scrollIntoView();
  });
}

function drawSummary() {
  const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
  document.title = byId("model").textContent = data.model;
  byId("summary").textContent =
    `${(1e3 * total).toFixed(2)} ms in ${data.timeline.length} dispatches on ${data.device}, ${data.driver}\n` +
    `Measured limits: ${data.limits.gflops.toFixed(0)} GFLOP/s, ${data.limits.gigabytes_per_second.toFixed(1)} GB/s\n` +
    `Device memory: ${megabytes(data.memory.reserved)}, for ${megabytes(data.memory.weights)} of weights ` +
    `and at most ${megabytes(data.memory.live)} of live tensors`;
}

function drawTimeline() {
  const plot = byId("timeline");
  let x = 0;
  for (const [name, seconds] of data.timeline) {
    const width = (1000 * seconds) / (total || 1);
    addMark(plot, "rect", { x, y: 4, width: Math.max(width - 0.7, width / 2), height: 44 }, rows.get(name), seconds);
    x += width;
  }
  ["start", "middle", "middle", "middle", "end"].forEach((anchor, i) =>
    add(plot, "text", { x: 250 * i, y: 64, "text-anchor": anchor }, `${(250 * i * total).toFixed(2)} ms`),
  );
  coloured.forEach((name, i) => (add(byId("legend"), "span", {}, name).style.borderColor = COLOURS[i]));
}

// A logarithmic axis over whole decades that hold `values`.
function axis(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values)) - 0.1);
  const high = Math.ceil(Math.log10(Math.max(...values)) + 0.1);
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`));
  return { ticks, at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low) };
}

function drawRoofline() {
  const plot = byId("roofline");
  const { gflops, gigabytes_per_second: bandwidth } = data.limits;
  const counted = data.rows.filter((row) => row.flops && row.bytes && row.seconds);
  const x = axis([gflops / bandwidth, ...counted.map((row) => row.flops / row.bytes)], 70, 980);
  const roof = (intensity) => Math.min(gflops, intensity * bandwidth);
  const y = axis([roof(x.ticks[0]), gflops, ...counted.map((row) => rate(row.flops, row))], 315, 25);
  for (const tick of x.ticks) {
    add(plot, "line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: 25, y2: 315 });
    add(plot, "text", { x: x.at(tick), y: 332, "text-anchor": "middle" }, tick);
  }
  for (const tick of y.ticks) {
    add(plot, "line", { class: "grid", x1: 70, x2: 980, y1: y.at(tick), y2: y.at(tick) });
    add(plot, "text", { x: 62, y: y.at(tick) + 4, "text-anchor": "end" }, tick);
  }
  add(plot, "text", { x: 525, y: 354, "text-anchor": "middle" }, "operations a byte");
  add(plot, "text", { x: 10, y: 12 }, "GFLOP/s");
  const corners = [x.ticks[0], gflops / bandwidth, x.ticks.at(-1)];
  add(plot, "polyline", { class: "roof", points: corners.map((i) => `${x.at(i)},${y.at(roof(i))}`).join(" ") });
  for (const row of counted) {
    const r = Math.max(3, 24 * Math.sqrt(row.seconds / total));
    addMark(plot, "circle", { cx: x.at(row.flops / row.bytes), cy: y.at(rate(row.flops, row)), r }, row, row.seconds);
  }
}

// A heading, the value that it sorts by, and how that is written.
const COLUMNS = [
  ["kernel", (row) => row.name, String],
  ["operators", (row) => row.operators.join(" "), String],
  ["nodes", someNodes, String],
  ["dispatches", (row) => row.dispatches, String],
  ["ms", (row) => 1e3 * row.seconds, shown(3)],
  ["% of time", (row) => (100 * row.seconds) / (total || 1), shown(1)],
  ["GFLOP/s", (row) => rate(row.flops, row), within(data.limits.gflops, "narrow types")],
  ["GB/s", (row) => rate(row.bytes, row), within(data.limits.gigabytes_per_second, "cached")],
];

function toggle(row) {
  row.line.querySelector("button").setAttribute("aria-expanded", !row.details);
  if (row.details) {
    row.details.remove();
    row.details = null;
    return;
  }
  row.details = add(byId("kernels"), "tr", { class: "details" });
  row.line.after(row.details);
  const cell = add(row.details, "td", { colspan: COLUMNS.length });
  for (const [title, text] of [
    ["Operators", row.operators.join(", ") || "not recorded"],
    ["Nodes", row.nodes.join("\n") || "not recorded"],
    ["TIR", row.tir ?? "A model file holds no TIR. Profile the ONNX or .pt2 file to see it."],
    ...row.kernels.map((name) => [`SPIR-V of ${name}`, listings.get(name)]),
  ]) {
    add(cell, "h3", {}, title);
    add(cell, "pre", {}, text);
  }
}

function sortBy(heading, value) {
  const isText = data.rows.some((row) => typeof value(row) === "string");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : isText;
  for (const other of byId("headings").children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const order = (a, b) => (isText ? value(a).localeCompare(value(b), "en", { numeric: true }) : value(a) - value(b));
  for (const row of [...data.rows].sort((a, b) => (ascending ? order(a, b) : order(b, a)))) {
    byId("kernels").append(...[row.line, row.details].filter(Boolean));
  }
}

function drawTable() {
  for (const row of data.rows) {
    row.line = add(byId("kernels"), "tr", { class: "kernel" });
    row.line.addEventListener("click", () => toggle(row));
    add(add(row.line, "td"), "button", { "aria-expanded": false }, row.name);
    for (const [, value, written] of COLUMNS.slice(1)) add(row.line, "td", {}, written(value(row)));
  }
  for (const [title, value] of COLUMNS) {
    const heading = add(byId("headings"), "th");
    add(heading, "button", {}, title).addEventListener("click", () => sortBy(heading, value));
    if (title === "ms") sortBy(heading, value);
  }
}

drawSummary();
drawTable();
drawTimeline();
drawRoofline();

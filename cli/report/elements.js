// Strings become text nodes here, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const aside = (...children) => element("p", { className: "quiet" }, ...children);

// `meaning` explains the section's terms.
function section(title, meaning, ...children) {
  return element("section", {}, element("h2", {}, title), aside(meaning), ...children);
}

function table(header, rows) {
  const cell = (content, column) => {
    const node = element("td", {}, content);
    node.dataset.heading = header[column];
    return node;
  };
  return element("table", {}, element("tr", {}, ...header.map((text) => element("th", {}, text))),
    ...rows.map((cells) => element("tr", {}, ...cells.map(cell))));
}

// A bar on a scale that ends at `most`, with an optional interval and reference line. One that is
// longer fades out.
function bar(value, most, { marked, low, high, reference } = {}) {
  const share = (amount) => (100 * clamp(amount, 0, most)) / (most || 1);
  const part = (className, from, to) => {
    const node = element("div", { className });
    Object.assign(node.style, { left: `${share(from)}%`, width: `${share(to) - share(from)}%` });
    return node;
  };
  const track = element("div", { className: "track" },
    part(`bar${marked ? " marked" : ""}${value > most ? " cut" : ""}`, 0, value));
  if (low !== undefined) track.append(part("interval", low, high));
  if (reference !== undefined) track.append(part("reference", reference, reference));
  return track;
}

// From pairs of a name and a colour.
function legend(entries) {
  return element("p", { className: "quiet legend" }, ...entries.map(([name, colour]) =>
    element("span", {}, element("span", { className: "swatch", style: `background:${colour}` }), name)));
}

const palette = ["#4e89c7", "#f0a04b", "#62b087", "#b583c9", "#e07b7b", "#5bbcc9", "#c9b458"];

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const span = ([from, to]) => to - from;
const mostOf = (values) => values.reduce((most, value) => Math.max(most, value), 0);

// In powers of 1,024, as the options take them.
function unitFor(count) {
  const power = clamp(Math.floor(Math.log2(Math.abs(count) || 1) / 10), 0, 6);
  return { name: ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power], size: 1024 ** power };
}

function bytes(count) {
  const unit = unitFor(count);
  return `${Number((count / unit.size).toPrecision(4))} ${unit.name}`;
}

// About `count` values that are round multiples of `unit`, with labels in that unit.
function ticks(range, count, { leastStep = 0, unit = 1 } = {}) {
  const [from, to] = range.map((end) => end / unit);
  const rough = Math.max((to - from) / Math.max(count, 1), leastStep / unit) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const decimals = clamp(-Math.floor(Math.log10(step) + 1e-9), 0, 20);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => {
    const units = (first + index) * step + 0;  // The sum turns -0 into 0.
    return { value: units * unit, label: units.toLocaleString("en", { maximumFractionDigits: decimals }) };
  });
}

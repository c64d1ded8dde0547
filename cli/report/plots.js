// The parser knows SVG's namespace, so the page need not hold a URL.
const svgNamespace = element("template", { innerHTML: "<svg></svg>" }).content.firstChild.namespaceURI;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS(svgNamespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const nameHeight = 16;
const shortened = (name) => (name.length > 22 ? `…${name.slice(-21)}` : name);

// Axes for the ranges, drawn again at each width. `marksFor(x, y, box)` gives what lies on them.
// An axis is { title, range, unit }. Each of `names`, { name, colour, at: [across, up] }, stands in a
// column at the right, where it can cover nothing, and a line leads from it to its place.
function plot(description, across, up, marksFor, names = []) {
  const holder = element("div");
  const height = Math.max(320, names.length * nameHeight + 60);
  const ruler = Object.assign(element("canvas").getContext("2d"), { font: "12px system-ui, sans-serif" });
  const column = mostOf(names.map(({ name }) => ruler.measureText(shortened(name)).width + 10));
  const draw = () => {
    const width = holder.clientWidth;
    const box = { left: 50, right: width - 10 - column, top: 10, bottom: height - 42 };
    const x = (value) => box.left + ((value - across.range[0]) / span(across.range)) * (box.right - box.left);
    const y = (value) => box.bottom - ((value - up.range[0]) / span(up.range)) * (box.bottom - box.top);
    const text = (attributes, content) => shape("text", { "text-anchor": "middle", ...attributes }, content);
    holder.replaceChildren(shape("svg", { width, height, role: "group", "aria-label": description },
      ...ticks(across.range, (box.right - box.left) / 55, across).flatMap(({ value, label }) => [
        shape("line", { class: "grid", x1: x(value), x2: x(value), y1: box.top, y2: box.bottom }),
        text({ class: "tick", x: x(value), y: box.bottom + 16 }, label)]),
      ...ticks(up.range, 6, up).flatMap(({ value, label }) => [
        shape("line", { class: "grid", x1: box.left, x2: box.right, y1: y(value), y2: y(value) }),
        text({ class: "tick", x: box.left - 6, y: y(value) + 4, "text-anchor": "end" }, label)]),
      text({ x: (box.left + width) / 2, y: height - 6 }, across.title),
      text({ transform: `translate(12 ${(box.top + box.bottom) / 2}) rotate(-90)` }, up.title),
      ...nameColumn(names.map((one) => ({ ...one, x: x(one.at[0]), y: y(one.at[1]) })), box),
      ...marksFor(x, y, box)));
  };
  holder.style.height = `${height}px`;
  new ResizeObserver(draw).observe(holder);
  return holder;
}

function levelLine(box, y, label) {
  return shape("g", {}, shape("line", { x1: box.left, x2: box.right, y1: y, y2: y, stroke: "var(--alarm)",
    "stroke-dasharray": "6 4" }), shape("text", { x: box.left + 6, y: y - 5 }, label));
}

function byteAxis(title, most) {
  const unit = unitFor(most);
  return { title: `${title}, ${unit.name}`, range: [0, most * 1.1 || 1], unit: unit.size };
}

// The names keep the order of their places from top to bottom, so that few lines cross.
function nameColumn(places, box) {
  places.sort((a, b) => a.y - b.y);
  let row = box.top + 6 - nameHeight;
  return places.flatMap(({ x, y, name, colour }, index) => {
    const lowest = box.bottom - (places.length - 1 - index) * nameHeight;
    row = Math.min(Math.max(y, row + nameHeight), lowest);
    return [
      shape("polyline", { class: "leader", points: `${x},${y} ${box.right + 14},${row}`, stroke: colour }),
      shape("text", { class: "name", x: box.right + 16, y: row + 4, style: `fill:${colour}` }, shortened(name))];
  });
}

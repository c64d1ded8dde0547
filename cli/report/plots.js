// The parser knows SVG's namespace, so the page need not hold a URL.
const svgNamespace = element("template", { innerHTML: "<svg></svg>" }).content.firstChild.namespaceURI;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS(svgNamespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Axes for the ranges, drawn again at each width. `marksFor(x, y, box)` gives what lies on them.
// An axis is { title, range, unit }.
function plot(description, across, up, marksFor) {
  const holder = element("div");
  const draw = () => {
    const [width, height] = [holder.clientWidth, 320];
    const box = { left: 58, right: width - 14, top: 10, bottom: height - 42 };
    const x = (value) => box.left + ((value - across.range[0]) / span(across.range)) * (box.right - box.left);
    const y = (value) => box.bottom - ((value - up.range[0]) / span(up.range)) * (box.bottom - box.top);
    const text = (attributes, content) => shape("text", { "text-anchor": "middle", ...attributes }, content);
    holder.replaceChildren(shape("svg", { width, height, role: "img", "aria-label": description },
      ...ticks(across.range, width / 90, across).flatMap(({ value, label }) => [
        shape("line", { class: "grid", x1: x(value), x2: x(value), y1: box.top, y2: box.bottom }),
        text({ class: "tick", x: x(value), y: box.bottom + 16 }, label)]),
      ...ticks(up.range, 6, up).flatMap(({ value, label }) => [
        shape("line", { class: "grid", x1: box.left, x2: box.right, y1: y(value), y2: y(value) }),
        text({ class: "tick", x: box.left - 6, y: y(value) + 4, "text-anchor": "end" }, label)]),
      text({ x: (box.left + box.right) / 2, y: height - 6 }, across.title),
      text({ transform: `translate(12 ${(box.top + box.bottom) / 2}) rotate(-90)` }, up.title),
      ...marksFor(x, y, box)));
  };
  holder.style.height = "320px";
  new ResizeObserver(draw).observe(holder);
  return holder;
}

function byteAxis(title, most) {
  const unit = unitFor(most);
  return { title: `${title}, ${unit.name}`, range: [0, most * 1.1 || 1], unit: unit.size };
}

// Names beside points { x, y, name }: each in the nearest place that covers no other name or point.
function namesBeside(points, box) {
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const taken = points.map(({ x, y }) => ({ left: x - 6, right: x + 6, top: y - 6, bottom: y + 6 }));
  return points.flatMap(({ x, y, name }) => {
    const width = 6.8 * name.length;
    const places = [0, -15, 15, -30, 30, -45, 45, -60, 60, -75, 75, -90, 90].flatMap((drop) =>
      [x + 10, x - 10 - width, x - width / 2].map((left) =>
        ({ left, right: left + width, top: y + drop - 7, bottom: y + drop + 7, drop })));
    const fits = (one) => one.left >= box.left && one.right <= box.right && one.top >= box.top &&
      one.bottom <= box.bottom && !taken.some((other) => meet(one, other));
    const place = places.find(fits) ?? places[0];
    taken.push(place);
    const leader = { x1: x, y1: y, x2: clamp(x, place.left, place.right), y2: clamp(y, place.top, place.bottom) };
    return [shape("line", { ...leader, stroke: "var(--peer)", opacity: place.drop ? 0.7 : 0 }),
      shape("text", { x: place.left, y: place.bottom - 3 }, name)];
  });
}

// Strings become text nodes here, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function section(title, ...children) {
  return element("section", {}, element("h2", {}, title), ...children);
}

function table(header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

// A bar on a scale that ends at `most`, with an optional interval and reference line.
function bar(value, most, { marked, low, high, reference } = {}) {
  const share = (amount) => `${(100 * Math.max(amount, 0)) / (most || 1)}%`;
  const part = (className, left, width) => {
    const node = element("div", { className });
    Object.assign(node.style, { left: share(left), width: share(width) });
    return node;
  };
  const track = element("div", { className: "track" }, part(marked ? "bar marked" : "bar", 0, value));
  if (low !== undefined) track.append(part("interval", low, high - low));
  if (reference !== undefined) track.append(part("reference", reference, 0));
  return track;
}

function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  const power = Math.max(0, Math.floor(Math.log10(Math.abs(count) || 1) / 3));
  return `${Number((count / 1000 ** power).toPrecision(4))} ${units[power]}`;
}

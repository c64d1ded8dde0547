const palette = ["#4e89c7", "#f0a04b", "#62b087", "#b583c9", "#e07b7b", "#5bbcc9", "#c9b458"];
const otherColour = "#a3b1c2";

// Pieces are the rectangles [lower, upper, from, to] that a buffer holds, around its gaps.
function unpack(plan) {
  const buffers = plan.buffers.map(([lower, upper, offset, size, origin, id, gaps]) => {
    const [op, module] = plan.origins[origin] ?? ["", ""];
    const pieces = [];
    let time = lower;
    for (const [start, end, keepFrom, keepTo] of gaps.sort((a, b) => a[0] - b[0])) {
      pieces.push([time, start, offset, offset + size], [start, end, offset + keepFrom, offset + keepTo]);
      time = end;
    }
    pieces.push([time, upper, offset, offset + size]);
    return { lower, upper, offset, size, id, op, module,
      pieces: pieces.filter(([start, end, from, to]) => start < end && from < to) };
  });
  return { ...plan, buffers };
}

// [name, bytes] pairs, the largest first.
function totals(buffers, nameOf) {
  const sums = new Map();
  for (const buffer of buffers) sums.set(nameOf(buffer), (sums.get(nameOf(buffer)) ?? 0) + buffer.size);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

function peakTables(plan) {
  const [time, peak] = plan.live.reduce((most, point) => (point[1] > most[1] ? point : most), [0, 0]);
  const live = plan.buffers.flatMap((buffer) => buffer.pieces
    .filter(([lower, upper]) => lower <= time && time < upper)
    .map(([, , from, to]) => ({ ...buffer, size: to - from })));
  const named = (field) => plan.buffers.some((buffer) => buffer[field]);
  const groups = [["operator", "op"], ["module", "module"], ["buffer", "id"]];
  return groups.filter(([, field]) => named(field)).map(([heading, field]) => {
    const rows = totals(live, (buffer) => buffer[field] || "(unnamed)");
    const rest = rows.splice(10);
    if (rest.length) rows.push([`${rest.length} more`, rest.reduce((sum, row) => sum + row[1], 0)]);
    return section(`The peak, at time ${time}, by ${heading}`, table([heading, "", "bytes"],
      rows.map(([name, size]) => [name, bar(size, peak, { marked: true }), bytes(size)])));
  });
}

function strategyTable({ strategies, bound }) {
  const peaks = strategies.map(({ peak }) => peak).filter((peak) => peak !== null);
  const most = Math.min(Math.max(...peaks), 2 * bound);  // No reuse at all would dwarf the rest.
  return section("Strategies", table(["strategy", "", "arena", "÷ bound", "ms"],
    strategies.map(({ name, peak, seconds }) => (peak === null ? [name, "", "no plan", "", ""] : [
      name, bar(Math.min(peak, most), most, { marked: peak === Math.min(...peaks), reference: bound }),
      bytes(peak), (bound ? peak / bound : 1).toFixed(3), (seconds * 1000).toFixed(1)]))));
}

function showPlan(packed, holder) {
  const plan = unpack(packed);
  const operators = totals(plan.buffers, (buffer) => buffer.op).map(([name]) => name).filter(Boolean);
  const colours = new Map(operators.slice(0, palette.length).map((name, rank) => [name, palette[rank]]));
  const chart = arenaChart(plan, (buffer) =>
    colours.get(buffer.op) ?? (colours.size ? otherColour : palette[0]));
  const legend = [...colours, ...(operators.length > colours.size ? [["other", otherColour]] : [])]
    .flatMap(([name, colour]) => [element("span", { className: "swatch", style: `background:${colour}` }), name]);
  holder.replaceChildren(
    element("p", {}, `${plan.buffers.length} buffers in ${bytes(plan.arena)}, against a bound of ` +
      `${bytes(plan.bound)}.${plan.inputs && ` Inputs: ${plan.inputs}.`}`,
      element("span", { className: "quiet" }, ...legend)),
    ...chart.nodes,
    element("div", { className: "columns" }, strategyTable(plan), ...peakTables(plan)));
  chart.draw();
}

function showPage({ title, plans, comparison }) {
  const main = document.querySelector("main");
  document.title = `memplan: ${title}`;
  main.append(element("h1", {}, title), ...(comparison ? comparisonSections(comparison) : []));
  if (plans.length === 0) return main.append(element("p", {}, "There is no plan to draw."));
  plans.sort((a, b) => b.arena - a.arena);
  const holder = element("div");
  const choice = element("select", { ariaLabel: "Plan", hidden: plans.length === 1 },
    ...plans.map((plan, index) => element("option", {},
      `${plan.inputs || `Plan ${index + 1}`}: ${bytes(plan.arena)}`)));
  choice.onchange = () => showPlan(plans[choice.selectedIndex], holder);
  main.append(element("h2", {}, "The arena"), choice, holder);
  showPlan(plans[0], holder);
}

showPage(JSON.parse(document.getElementById("data").textContent));

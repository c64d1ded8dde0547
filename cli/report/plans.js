const otherColour = "#8796a8";

function peakOf(live) {
  const index = live.reduce((most, point, at) => (point[1] > live[most][1] ? at : most), 0);
  const [time, size] = live[index] ?? [0, 0];
  const length = (live[index + 1]?.[0] ?? time) - time;
  return { time, size, length, middle: time + length / 2 };
}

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
  return { ...plan, buffers, peak: peakOf(plan.live) };
}

// [key, bytes] pairs, the largest first.
function totals(buffers, keyOf) {
  const sums = new Map();
  for (const buffer of buffers) sums.set(keyOf(buffer), (sums.get(keyOf(buffer)) ?? 0) + buffer.size);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

function peakTables(plan, chart) {
  const { time, size: peak } = plan.peak;
  const live = plan.buffers.flatMap((buffer) => buffer.pieces
    .filter(([lower, upper]) => lower <= time && time < upper)
    .map(([, , from, to]) => ({ buffer, size: to - from })));
  const peakTable = (heading, keyOf, cellFor = (key) => key || "(unnamed)") => {
    const sums = totals(live, ({ buffer }) => keyOf(buffer));
    const rest = sums.splice(10);
    const rows = sums.map(([key, size]) => [cellFor(key), size]);
    if (rest.length) rows.push([`${rest.length} more`, rest.reduce((sum, row) => sum + row[1], 0)]);
    return section(`The peak by ${heading}`, `The ${bytes(peak)} that are live at time ${time}.`,
      table([heading, "", "bytes"], rows.map(([cell, size]) => [cell, bar(size, peak, { marked: true }), bytes(size)])));
  };
  const linkTo = (buffer) => element("button", { onclick: () => chart.show(buffer), title: "Show it in the chart" },
    [buffer.op, buffer.module && `in ${buffer.module}`, `(buffer ${buffer.id})`].filter(Boolean).join(" "));
  return [
    ...[["operator", "op"], ["module", "module"]]
      .filter(([, field]) => plan.buffers.some((buffer) => buffer[field]))
      .map(([heading, field]) => peakTable(heading, (buffer) => buffer[field])),
    peakTable("buffer", (buffer) => buffer, linkTo)];
}

function strategyTable({ strategies, bound }) {
  const peaks = strategies.map(({ peak }) => peak).filter((peak) => peak !== null);
  const most = Math.min(mostOf(peaks), 2 * bound);  // No reuse at all would dwarf the rest.
  return section("Strategies", "The arena that each of the planner's methods would need, and its time. " +
    "A bar that fades runs off the scale, which ends at twice the bound.",
    table(["strategy", "", "arena", "÷ bound", "ms"],
      strategies.map(({ name, peak, seconds }) => (peak === null ? [name, "", "no plan", "", ""] : [
        name, bar(peak, most, { marked: peak === Math.min(...peaks), reference: bound }),
        bytes(peak), (bound ? peak / bound : 1).toFixed(3), (seconds * 1000).toFixed(1)]))));
}

function showPlan(packed, holder) {
  const plan = unpack(packed);
  const operators = totals(plan.buffers, (buffer) => buffer.op).map(([name]) => name).filter(Boolean);
  const colours = new Map(operators.slice(0, palette.length).map((name, rank) => [name, palette[rank]]));
  const chart = arenaChart(plan, (buffer) =>
    colours.get(buffer.op) ?? (colours.size ? otherColour : palette[0]));
  holder.replaceChildren(
    element("p", { id: "summary" }, `${plan.buffers.length} buffers in ${bytes(plan.arena)}, against a bound ` +
      `of ${bytes(plan.bound)}.${plan.inputs && ` Inputs: ${plan.inputs}.`}`),
    legend([...colours, ...(operators.length > colours.size ? [["other", otherColour]] : [])]),
    ...chart.nodes,
    element("div", { className: "columns", id: "peak" }, ...peakTables(plan, chart), strategyTable(plan)));
  chart.draw();
}

// A request that was refused stands at what it asked for.
function requestPlot({ requests, room_bytes: room }) {
  const colours = { served: "var(--own)", spilled: palette[1], failed: otherColour };
  const colourOf = (state) => (Object.hasOwn(colours, state) ? colours[state] : "var(--alarm)");
  const needOf = (one) => (Object.hasOwn(colours, one.state) ? one.peak_bytes : one.estimate_bytes);
  const across = { title: "size", range: [0, mostOf(requests.map((one) => one.size)) * 1.08 || 1] };
  if (across.range[1] >= 1e5) Object.assign(across, { title: "size, thousands", unit: 1000 });
  return section("Requests", "The latest and the largest. Size is the product of a request's sizes, or its " +
    "inputs' elements. What lies above the room must spill, or is refused.",
    legend([...new Set(requests.map((one) => one.state))].map((state) => [state, colourOf(state)])),
    plot("Each request's peak against its size", across, byteAxis("peak", mostOf([room, ...requests.map(needOf)])),
      (x, y, box) => [levelLine(box, y(room), `room, ${bytes(room)}`), ...requests.map((one) => shape("circle",
        { cx: x(one.size), cy: y(needOf(one)), r: 4.5, fill: colourOf(one.state), opacity: 0.8 },
        shape("title", {}, `${one.name}(${one.sizes.join(", ")}): ${bytes(needOf(one))}, ${one.state}`)))]));
}

function needByShape(plans, choose) {
  const across = { title: "elements in the inputs", range: [0, mostOf(plans.map((plan) => plan.elements)) * 1.08] };
  if (across.range[1] >= 1e5) Object.assign(across, { title: "elements in the inputs, thousands", unit: 1000 });
  return section("What each shape needs", "One point for each shape that was traced. Choose one to see its plan.",
    plot("Arena against the size of the inputs", across, byteAxis("arena", plans[0].arena), (x, y) =>
      plans.map(({ elements, arena, inputs }, index) => Object.assign(shape("circle",
        { cx: x(elements), cy: y(arena), r: 4.5, class: "choice", tabindex: 0, role: "button" },
        shape("title", {}, `${inputs}: ${bytes(arena)}`)),
      { onclick: () => choose(index),
        onkeydown: (event) => (["Enter", " "].includes(event.key) ? (choose(index), false) : true) }))));
}

// The choice lives in the history's state, which Back restores. The browser must not restore its own.
function showPlans(plans, main) {
  if (plans.length === 0) return;
  plans.sort((a, b) => b.arena - a.arena);
  const holder = element("div");
  const choice = element("select", { ariaLabel: "Plan", autocomplete: "off", hidden: plans.length === 1 },
    ...plans.map((plan, index) => element("option", {},
      `${plan.inputs || `Plan ${index + 1}`}: ${bytes(plan.arena)}`)));
  let shown;
  const restore = () => {
    choice.selectedIndex = history.state?.plan ?? shown ?? 0;
    if (choice.selectedIndex < 0) choice.selectedIndex = 0;
    if (shown !== choice.selectedIndex) showPlan(plans[(shown = choice.selectedIndex)], holder);
    history.replaceState({ plan: shown }, "");
  };
  const choose = (plan) => {
    history.replaceState({ plan }, "");
    restore();
  };
  choice.onchange = () => choose(choice.selectedIndex);
  for (const name of ["pageshow", "popstate"]) addEventListener(name, () => setTimeout(restore));
  if (new Set(plans.map((plan) => plan.elements)).size > 1) main.append(needByShape(plans, choose));
  main.append(section("The arena", "One block of memory for a request. Each box is a buffer: a tensor's " +
    "bytes, from when it is allocated until it is freed.", choice, holder));
  restore();
}

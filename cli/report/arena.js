// The arena's chart, with its buttons and its reading of one buffer.
function arenaChart(plan, colourOf) {
  const eventsAroundPeak = 40;
  const canvas = element("canvas", { tabIndex: 0, role: "application", ariaLabel: "Buffers by time and offset" });
  const tip = element("div", { id: "tip", hidden: true });
  const reading = element("p", { id: "reading", ariaLive: "polite" }, "Choose a buffer to read about it here.");
  const view = new ArenaView(plan);
  const inOrder = plan.buffers.toSorted((a, b) => a.lower - b.lower);
  let chosen;

  const draw = () => drawArena(canvas, plan, view, colourOf, chosen);
  const linesAbout = (buffer) => [buffer.op, buffer.module, `buffer ${buffer.id}: ${bytes(buffer.size)}`,
    `offset ${buffer.offset}, live from ${buffer.lower} to ${buffer.upper}`].filter(Boolean);

  // A buffer may be narrower than a pixel, or than a finger.
  function bufferUnder(event) {
    const { time, offset } = view.at(event.offsetX, event.offsetY);
    const within = (pixels) => {
      const [across, up] = [(pixels * span(view.time)) / view.width, (pixels * span(view.offset)) / view.height];
      return plan.buffers.find((buffer) => buffer.pieces.some(([lower, upper, from, to]) =>
        lower - across <= time && time < upper + across && from - up <= offset && offset < to + up));
    };
    return within(0) ?? within(event.pointerType === "touch" ? 12 : 1);
  }

  function choose(buffer) {
    chosen = buffer;
    if (buffer) reading.textContent = linesAbout(buffer).join("; ");
    draw();
  }

  const actions = {
    draw,
    pick: (event) => choose(bufferUnder(event)),
    leave: () => (tip.hidden = true),
    point(event) {
      const buffer = bufferUnder(event);
      tip.hidden = !buffer;
      if (!buffer) return;
      tip.textContent = linesAbout(buffer).join("\n");
      tip.style.left = "0";
      const below = event.clientY + 14;
      const room = document.documentElement;
      tip.style.left = `${clamp(event.clientX + 14, 0, room.clientWidth - tip.offsetWidth - 4)}px`;
      tip.style.top = `${below + tip.offsetHeight <= room.clientHeight
        ? below : Math.max(event.clientY - 14 - tip.offsetHeight, 0)}px`;
    },
    step(direction) {
      const index = chosen ? inOrder.indexOf(chosen) + direction
        : inOrder.findIndex((buffer) => buffer.upper > view.time[0]);
      const buffer = inOrder[clamp(index, 0, inOrder.length - 1)];
      if (buffer && !view.shows("time", buffer.lower)) view.centreOn("time", buffer.lower);
      if (buffer && !view.shows("offset", buffer.offset)) view.centreOn("offset", buffer.offset);
      choose(buffer);
    },
    zoom(factor) {
      const keepsPeak = factor < 1 && view.shows("time", plan.peak.middle);
      view.centreOn("time", keepsPeak ? plan.peak.middle : view.middle("time"), span(view.time) * factor);
    },
    showPeak() {
      view.reset();
      view.centreOn("time", plan.peak.middle, Math.max(eventsAroundPeak, 2 * plan.peak.length));
      choose(plan.buffers.filter(({ lower, upper }) => lower <= plan.peak.time && plan.peak.time < upper)
        .sort((a, b) => b.size - a.size)[0]);
    },
  };
  controlArena(canvas, view, actions);
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  const button = (label, action) => element("button", { onclick: () => (action(), draw()) }, label);
  const controls = element("p", { className: "controls" },
    button("Go to the peak", actions.showPeak), button("Zoom in", () => actions.zoom(0.5)),
    button("Zoom out", () => actions.zoom(2)), button("Reset", () => view.reset()),
    button("Previous buffer", () => actions.step(-1)), button("Next buffer", () => actions.step(1)),
    element("a", { href: "#peak" }, "What makes up the peak"));
  const help = aside("The solid line is the bytes that are live. The dashed one is their most, the bound, which ",
    "no plan can beat. Drag to move, and pinch or Ctrl+wheel to zoom, with Shift for offsets. Keys: arrows, ",
    "+ and -, [ and ] for offsets, 0 to reset, P for the peak, N and B for the next buffer and the one before.");
  return { nodes: [canvas, controls, reading, help, tip], draw };
}

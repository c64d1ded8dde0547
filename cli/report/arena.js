// The arena's chart, with its buttons and its reading of one buffer.
function arenaChart(plan, colourOf) {
  const eventsAroundPeak = 40;
  const canvas = element("canvas", { tabIndex: 0, role: "application", ariaLabel: "Buffers by time and offset" });
  const tip = element("div", { id: "tip", hidden: true });
  const invitation = "Choose a buffer to read about it here.";
  const reading = element("p", { id: "reading", ariaLive: "polite" }, invitation);
  const view = new ArenaView(plan);
  const inOrder = plan.buffers.toSorted((a, b) => a.lower - b.lower);
  let chosen;
  let pointer;  // The mouse's last move, while it is over the canvas.

  function draw() {
    drawArena(canvas, plan, view, colourOf, chosen);
    showTip();
  }

  const linesAbout = (buffer) => [buffer.op, buffer.module, `buffer ${buffer.id}: ${bytes(buffer.size)}`,
    `offset ${buffer.offset}, live from ${buffer.lower} to ${buffer.upper}`].filter(Boolean);

  // The nearest within reach, because a buffer may be narrower than a pixel, or than a finger.
  function bufferUnder({ offsetX: x, offsetY: y, pointerType }) {
    let [nearest, least] = [undefined, pointerType === "touch" ? 16 : 1.5];
    for (const buffer of plan.buffers) {
      for (const [lower, upper, from, to] of buffer.pieces) {
        const distance = Math.hypot(x - clamp(x, view.x(lower), view.x(upper)), y - clamp(y, view.y(to), view.y(from)));
        if (distance < least) [nearest, least] = [buffer, distance];
      }
    }
    return nearest;
  }

  function showTip() {
    const buffer = pointer && bufferUnder(pointer);
    tip.hidden = !buffer;
    if (!buffer) return;
    tip.textContent = linesAbout(buffer).join("\n");
    tip.style.left = "0";
    const below = pointer.clientY + 14;
    const room = document.documentElement;
    tip.style.left = `${clamp(pointer.clientX + 14, 0, room.clientWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${below + tip.offsetHeight <= room.clientHeight
      ? below : Math.max(pointer.clientY - 14 - tip.offsetHeight, 0)}px`;
  }

  function choose(buffer) {
    chosen = buffer;
    reading.textContent = buffer ? linesAbout(buffer).join("; ") : invitation;
    draw();
  }

  function showPeak(buffer) {
    view.reset();
    view.centreOn("time", plan.peak.middle, Math.max(eventsAroundPeak, 2 * plan.peak.length));
    choose(buffer);
  }

  // What a zoom keeps in sight: the chosen buffer, or else the peak, if either is in sight now. Of a
  // buffer that is live at the peak, it is that moment.
  function focusOn(axis) {
    const isAtPeak = axis === "time" && chosen?.lower <= plan.peak.time && plan.peak.time < chosen.upper;
    if (chosen && !(isAtPeak && view.shows(axis, plan.peak.middle))) {
      const [from, to] = axis === "time" ? [chosen.lower, chosen.upper] : [chosen.offset, chosen.offset + chosen.size];
      const inSight = [Math.max(from, view[axis][0]), Math.min(to, view[axis][1])];
      if (span(inSight) > 0) return inSight[0] + span(inSight) / 2;
    }
    return axis === "time" && view.shows(axis, plan.peak.middle) ? plan.peak.middle : view.middle(axis);
  }

  const actions = {
    draw,
    pick(event) {
      choose(bufferUnder(event));
      if (chosen) reading.scrollIntoView({ block: "nearest" });
    },
    point(event) {
      const { offsetX, offsetY, clientX, clientY } = event ?? {};
      pointer = event && { offsetX, offsetY, clientX, clientY };
      showTip();
    },
    leave: () => actions.point(undefined),
    step(direction) {
      const index = chosen ? inOrder.indexOf(chosen) + direction
        : inOrder.filter((buffer) => buffer.lower < view.time[0]).length;
      const buffer = inOrder[clamp(index, 0, inOrder.length - 1)];
      if (buffer && !view.shows("time", buffer.lower)) view.centreOn("time", buffer.lower);
      if (buffer && !view.shows("offset", buffer.offset)) view.centreOn("offset", buffer.offset);
      choose(buffer);
    },
    zoom(factor, axis = "time") {
      view.centreOn(axis, factor < 1 ? focusOn(axis) : view.middle(axis), span(view[axis]) * factor);
    },
    showPeak: () => showPeak(plan.buffers
      .filter(({ lower, upper }) => lower <= plan.peak.time && plan.peak.time < upper)
      .sort((a, b) => b.size - a.size)[0]),
  };
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  const button = (label, action) => element("button", { onclick: () => (action(), draw()) }, label);
  const controls = element("p", { className: "controls" },
    button("Go to the peak", actions.showPeak), button("Zoom in", () => actions.zoom(0.5)),
    button("Zoom out", () => actions.zoom(2)), button("Reset", () => view.reset()),
    button("Previous buffer", () => actions.step(-1)), button("Next buffer", () => actions.step(1)),
    element("a", { href: "#peak" }, "What makes up the peak"));
  controlArena(canvas, controls, view, actions);
  const help = aside("The solid line is the bytes that are live. The dashed one is their most, the bound, which ",
    "no plan can beat. Drag to move, and pinch or Ctrl+wheel to zoom, with Shift for offsets. Keys: arrows, ",
    "+ and -, [ and ] for offsets, 0 to reset, P for the peak, N and B for the next buffer and the one before.");
  return {
    nodes: [canvas, controls, reading, help, tip],
    draw,
    show(buffer) {
      canvas.scrollIntoView();
      canvas.focus({ preventScroll: true });
      showPeak(buffer);
    },
  };
}

// The arena as time against offset, on a canvas, which stays quick with many buffers.
function arenaChart(plan, colourOf) {
  const margin = { left: 74, right: 8, top: 8, bottom: 38 };
  const canvas = element("canvas", { role: "img", ariaLabel: "Buffers by time and offset" });
  const tip = element("div", { id: "tip", hidden: true });
  const first = plan.live.length ? plan.live[0][0] : 0;
  const whole = {
    time: [first, Math.max(plan.live.length ? plan.live.at(-1)[0] : 0, first + 1)],
    offset: [0, Math.max(plan.arena, 1) * 1.04],
  };
  let view = { ...whole };
  let width = 1;
  let height = 1;
  const span = ([from, to]) => to - from;
  const x = (time) => margin.left + ((time - view.time[0]) / span(view.time)) * width;
  const y = (offset) => margin.top + (1 - (offset - view.offset[0]) / span(view.offset)) * height;
  const pointAt = (event) => ({
    time: view.time[0] + ((event.offsetX - margin.left) / width) * span(view.time),
    offset: view.offset[0] + (1 - (event.offsetY - margin.top) / height) * span(view.offset),
  });

  function drawAxes(pen) {
    pen.fillStyle = "#5a6675";
    for (let tick = 0; tick <= 5; tick++) {
      const offset = view.offset[0] + (span(view.offset) * tick) / 5;
      const time = view.time[0] + (span(view.time) * tick) / 5;
      pen.textAlign = "right";
      pen.fillText(bytes(Math.round(offset)), margin.left - 6, y(offset) + 4);
      pen.textAlign = tick === 5 ? "right" : "center";
      pen.fillText(Math.round(time), x(time), margin.top + height + 16);
    }
    pen.textAlign = "center";
    pen.fillText("time, in events", margin.left + width / 2, margin.top + height + 32);
  }

  function drawBuffers(pen) {
    for (const buffer of plan.buffers) {
      if (buffer.upper < view.time[0] || buffer.lower > view.time[1]) continue;
      pen.fillStyle = colourOf(buffer);
      for (const [lower, upper, from, to] of buffer.pieces) {
        const [across, up] = [x(upper) - x(lower), y(from) - y(to)];
        const seam = across > 3 && up > 3 ? 1 : 0;
        pen.fillRect(x(lower), y(to), Math.max(across - seam, 0.6), Math.max(up - seam, 0.6));
      }
    }
  }

  // One column of pixels shows the most that is live within it.
  function drawCurves(pen) {
    pen.beginPath();
    let [next, live] = [0, 0];
    for (let column = 0; column <= width; column++) {
      const from = view.time[0] + (column / width) * span(view.time);
      while (next < plan.live.length && plan.live[next][0] <= from) live = plan.live[next++][1];
      let most = live;
      while (next < plan.live.length && plan.live[next][0] < from + span(view.time) / width) {
        most = Math.max(most, (live = plan.live[next++][1]));
      }
      pen.lineTo(margin.left + column, y(most));
    }
    pen.strokeStyle = "#1d2733";
    pen.stroke();
    pen.beginPath();
    pen.setLineDash([6, 4]);
    pen.moveTo(margin.left, y(plan.bound));
    pen.lineTo(margin.left + width, y(plan.bound));
    pen.strokeStyle = "#c0392b";
    pen.stroke();
  }

  function draw() {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    width = canvas.clientWidth - margin.left - margin.right;
    height = canvas.clientHeight - margin.top - margin.bottom;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    drawAxes(pen);
    pen.rect(margin.left, margin.top, width, height);
    pen.fillStyle = "#f5f7fa";
    pen.fill();
    pen.clip();
    drawBuffers(pen);
    drawCurves(pen);
    canvas.dataset.view = JSON.stringify(view);
  }

  function move(axis, from, length) {
    const kept = Math.min(Math.max(length, 2), span(whole[axis]));
    const start = Math.min(Math.max(from, whole[axis][0]), whole[axis][1] - kept);
    view[axis] = [start, start + kept];
  }

  function zoom(axis, factor, centre = view[axis][0] + span(view[axis]) / 2) {
    move(axis, centre - (centre - view[axis][0]) * factor, span(view[axis]) * factor);
    draw();
  }

  function hover(event) {
    const { time, offset } = pointAt(event);
    const slack = span(view.time) / width / 2;
    const under = (extra) => plan.buffers.find((buffer) => buffer.pieces.some(
      ([lower, upper, from, to]) =>
        lower - extra <= time && time < upper + extra && from <= offset && offset < to));
    const buffer = under(0) ?? under(slack);
    tip.hidden = !buffer;
    if (!buffer) return;
    tip.textContent = [buffer.op, buffer.module, `buffer ${buffer.id}: ${bytes(buffer.size)}`,
      `offset ${buffer.offset}, live from ${buffer.lower} to ${buffer.upper}`]
      .filter(Boolean).join("\n");
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  }

  function reset() {
    view = { ...whole };
    draw();
  }

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const axis = event.shiftKey ? "offset" : "time";
    zoom(axis, (event.deltaY || event.deltaX) > 0 ? 1.25 : 0.8, pointAt(event)[axis]);
  }, { passive: false });
  canvas.addEventListener("pointermove", (event) => {
    if (!event.buttons) return hover(event);
    move("time", view.time[0] - (event.movementX / width) * span(view.time), span(view.time));
    move("offset", view.offset[0] + (event.movementY / height) * span(view.offset), span(view.offset));
    draw();
  });
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  new ResizeObserver(draw).observe(canvas);
  const button = (label, onclick) => element("button", { onclick }, label);
  const controls = element("p", { className: "quiet" },
    button("Zoom in", () => zoom("time", 0.5)), button("Zoom out", () => zoom("time", 2)),
    button("Reset", reset),
    "The wheel zooms time, with Shift offsets. Drag to move. Black: live bytes. Dashed: the bound.");
  return { nodes: [canvas, controls, tip], draw };
}

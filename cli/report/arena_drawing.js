// The arena as time against offset, on a canvas, which stays quick with many buffers.
function drawArena(canvas, plan, view, colourOf, chosen) {
  const { left, top } = ArenaView.margin;
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  view.resize(canvas.clientWidth, canvas.clientHeight);
  const pen = canvas.getContext("2d");
  const bottom = top + view.height;

  function drawAxes() {
    const unit = unitFor(view.offset[1]);
    const axes = {
      offsets: ticks(view.offset, view.height / 60, { leastStep: 1, unit: unit.size }),
      times: ticks(view.time, view.width / 90, { leastStep: 1 }),
      title: `offset in the arena, ${unit.name}`,
    };
    pen.fillStyle = colour("quiet");
    pen.textAlign = "right";
    for (const { value, label } of axes.offsets) pen.fillText(label, left - 6, view.y(value) + 4, left - 22);
    pen.textAlign = "center";
    for (const { value, label } of axes.times) pen.fillText(label, view.x(value), bottom + 16);
    pen.fillStyle = colour("ink");
    pen.fillText("time, in events", left + view.width / 2, bottom + 32);
    pen.save();
    pen.rotate(-Math.PI / 2);
    pen.fillText(axes.title, -(top + bottom) / 2, 12);
    pen.restore();
    canvas.dataset.axes = JSON.stringify(axes);
  }

  function boxOf([lower, upper, from, to]) {
    const [across, up] = [view.x(upper) - view.x(lower), view.y(from) - view.y(to)];
    const seam = across > 3 && up > 3 ? 1 : 0;
    return [view.x(lower), view.y(to), Math.max(across - seam, 0.6), Math.max(up - seam, 0.6)];
  }

  function drawBuffers() {
    for (const buffer of plan.buffers) {
      if (buffer.upper < view.time[0] || buffer.lower > view.time[1]) continue;
      pen.fillStyle = colourOf(buffer);
      for (const piece of buffer.pieces) pen.fillRect(...boxOf(piece));
    }
  }

  function stroke(points, name, dashes = []) {
    pen.beginPath();
    for (const point of points) pen.lineTo(...point);
    pen.setLineDash(dashes);
    pen.strokeStyle = colour(name);
    pen.stroke();
  }

  // One column of pixels shows the most that is live within it.
  function liveCurve() {
    const step = span(view.time) / view.width;
    let [next, live] = [0, 0];
    return Array.from({ length: view.width + 1 }, (_, column) => {
      const from = view.time[0] + column * step;
      while (next < plan.live.length && plan.live[next][0] <= from) live = plan.live[next++][1];
      let most = live;
      while (next < plan.live.length && plan.live[next][0] < from + step) {
        most = Math.max(most, (live = plan.live[next++][1]));
      }
      return [left + column, view.y(most)];
    });
  }

  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  drawAxes();
  const peakAt = view.x(plan.peak.middle);
  if (view.shows("time", plan.peak.middle)) pen.fillText("peak", peakAt, top - 6);
  pen.rect(left, top, view.width, view.height);
  pen.fillStyle = colour("panel");
  pen.fill();
  pen.clip();
  drawBuffers();
  stroke(liveCurve(), "ink");
  stroke([[left, view.y(plan.bound)], [left + view.width, view.y(plan.bound)]], "alarm", [6, 4]);
  stroke([[peakAt, top], [peakAt, bottom]], "ink", [2, 3]);
  pen.setLineDash([]);
  pen.lineWidth = 3;
  for (const piece of chosen?.pieces ?? []) pen.strokeRect(...boxOf(piece));
  canvas.dataset.view = JSON.stringify({ time: view.time, offset: view.offset });
}

// The pictures of a comparison.

const colourOfArm = (arm) => (arm.memplan ? "var(--own)" : "var(--peer)");

// With several workers, the time that one request adds to the total is what counts.
function timeOf(arm, { speed_measure: measure, arms: [base] }) {
  const { ratio = 1, low = 1, high = 1 } = arm.against_default?.[measure] ?? {};
  return measure === "throughput"
    ? [ratio, high, low].map((value) => 1 / (value * base.requests_per_second))
    : [ratio, low, high].map((value) => value * base.latency_seconds);
}

function timeAgainstMemory(comparison, arms) {
  const times = arms.map((arm) => timeOf(arm, comparison));
  const [least, most] = [Math.min, Math.max].map((pick) => pick(...times.map(([time]) => time)));
  const padding = Math.max((most - least) * 0.35, most * 0.1);
  const range = [Math.max(least - padding, 0), most + padding];
  const up = comparison.is_program ? { title: "run time, s", range }
    : { title: "time for a request, ms", range, unit: 0.001 };
  const across = byteAxis("peak memory", mostOf(arms.map((arm) => arm.peak_rss_bytes)) * 1.1);
  return section("Time against memory", "Each point is an arm: one way to allocate. Lower and further left is " +
    "better. A line through a point is its 95% interval. The axis of time does not start at zero.",
    plot("Time against peak memory for each arm", across, up, (x, y, box) => {
      const points = arms.map((arm, index) =>
        ({ x: x(Math.max(arm.peak_rss_bytes, 0)), y: y(times[index][0]), name: arm.name }));
      const marks = points.flatMap((point, index) => {
        const [y1, y2] = times[index].slice(1).map((time) => clamp(y(time), box.top, box.bottom));
        const colour = colourOfArm(arms[index]);
        return [shape("line", { x1: point.x, x2: point.x, y1, y2, stroke: colour, opacity: 0.5, "stroke-width": 2 }),
          shape("circle", { cx: point.x, cy: point.y, r: 5.5, fill: colour })];
      });
      return [...marks, ...namesBeside(points, box)];
    }));
}

function memoryOverTime(comparison, arms) {
  const dashes = ["", "7 3", "2 3"];
  const lines = arms.map((arm, index) => ({ arm, points: arm.anonymous_rss_over_time,
    colour: palette[(index + palette.length - 1) % palette.length],
    dash: dashes[Math.floor(index / palette.length) % dashes.length] }));
  const all = lines.flatMap((line) => line.points);
  const limit = mostOf(arms.map((arm) => arm.memplan?.stats.limit_bytes ?? 0));
  const across = { title: comparison.is_program ? "seconds" : "seconds spent serving, warm-up included",
    range: [0, mostOf(all.map(([seconds]) => seconds)) || 1] };
  const up = byteAxis("anonymous RSS", mostOf([limit, ...all.map(([, size]) => size)]));
  return section("Memory over time", "Anonymous RSS is the resident memory that no file backs, weights " +
    "included. It is what memory_limit counts. These are samples of each arm's last process.",
    plot("Anonymous resident memory over time for each arm", across, up, (x, y, box) => [
      ...lines.map(({ arm, points, colour, dash }) => shape("polyline", {
        points: points.map(([seconds, size]) => `${x(seconds)},${y(size)}`).join(" "), fill: "none",
        stroke: colour, "stroke-width": arm.memplan ? 3 : 1.5, "stroke-dasharray": dash })),
      ...(limit ? [
        shape("line", { x1: box.left, x2: box.right, y1: y(limit), y2: y(limit), stroke: "var(--alarm)",
          "stroke-dasharray": "6 4" }),
        shape("text", { x: box.left + 6, y: y(limit) - 5 }, `memory_limit, ${bytes(limit)}`)] : [])]),
    legend(lines.map(({ arm, colour, dash }) => [arm.name + (dash ? " (dashed)" : ""), colour])));
}

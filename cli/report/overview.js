// The pictures of a comparison.

// Each arm has its own colour, which is the same in every picture. The hues of the arms after the
// default and memplan are spread evenly, and leave out memplan's blue.
function colourOfArm(arm, arms) {
  if (arm.name === "default") return "var(--quiet)";
  if (arm.name === "memplan") return "var(--own)";
  const others = arms.filter(({ name }) => name !== "default" && name !== "memplan");
  const hue = 290 + (270 * (others.indexOf(arm) + 0.5)) / others.length;
  return `oklch(var(--lightness) 0.15 ${hue % 360})`;
}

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
  const points = arms.map((arm, index) =>
    ({ name: arm.name, colour: colourOfArm(arm, arms), at: [Math.max(arm.peak_rss_bytes, 0), times[index][0]] }));
  return section("Time against memory", "Each point is an arm: one way to allocate. Lower and further left is " +
    "better. The upright line through a point is the interval of its ratio to the default. The axis of time " +
    "may not start at zero.",
    plot("Time against peak memory for each arm", across, up, (x, y, box) =>
      points.flatMap(({ colour, at: [size, time] }, index) => {
        const [y1, y2] = times[index].slice(1).map((end) => clamp(y(end), box.top, box.bottom));
        return [shape("line", { x1: x(size), x2: x(size), y1, y2, stroke: colour, opacity: 0.5, "stroke-width": 2 }),
          shape("circle", { cx: x(size), cy: y(time), r: 5, fill: colour })];
      }), points));
}

function memoryOverTime(comparison, arms) {
  const lines = arms.map((arm) => ({ arm, name: arm.name, colour: colourOfArm(arm, arms),
    points: arm.anonymous_rss_over_time, at: arm.anonymous_rss_over_time.at(-1) ?? [0, 0] }));
  const all = lines.flatMap((line) => line.points);
  const limit = mostOf(arms.map((arm) => arm.memplan?.stats.limit_bytes ?? 0));
  const across = { title: comparison.is_program ? "seconds" : "seconds of warm-up and serving",
    range: [0, mostOf(all.map(([seconds]) => seconds)) || 1] };
  const up = byteAxis("anonymous RSS", mostOf([limit, ...all.map(([, size]) => size)]));
  return section("Memory over time", "Anonymous RSS is the resident memory that no file backs, weights " +
    "included. These are samples of each arm's last process.",
    plot("Anonymous resident memory over time for each arm", across, up, (x, y, box) => [
      ...lines.map(({ arm, points, colour }) => shape("polyline", { class: "curve",
        points: points.map(([seconds, size]) => `${x(seconds)},${y(size)}`).join(" "), fill: "none",
        stroke: colour, "stroke-width": arm.memplan ? 3 : 1.5 })),
      ...(limit ? [levelLine(box, y(limit), `memory_limit, ${bytes(limit)}`)] : [])], lines));
}

function withInterval({ ratio, low, high }) {
  return ratio.toFixed(2) + (low === undefined ? "" : ` (${low.toFixed(2)}–${high.toFixed(2)})`);
}

// `base` is the name of the arm that the ratios are to, and the member that holds them.
function ratioChart([title, meaning, measure], arms, [base, member] = ["default", "against_default"]) {
  const ratioOf = (arm) => arm[member]?.[measure] ?? { ratio: 1 };
  const most = Math.min(mostOf(arms.map((arm) => ratioOf(arm).high ?? 1)),
    2 * mostOf(arms.map((arm) => ratioOf(arm).ratio)));
  return section(title, `${meaning}, over that of ${base}, with its 95% interval. "Same" is within 5% either ` +
    'way. "Inconclusive" is too noisy to tell.',
    table(["arm", "", "ratio", "reads as"], arms.map((arm) => {
      const { ratio, low, high, conclusion = "" } = ratioOf(arm);
      return [arm.name, bar(ratio, most, { marked: arm.memplan, low, high, reference: 1 }),
        withInterval(ratioOf(arm)), conclusion];
    })));
}

// Only the columns that the results have.
function figureTable(arms, columns, firstCells = () => []) {
  const present = columns.filter(([, field]) => field in arms[0]);
  return table(["arm", ...firstCells(arms[0]).map(() => ""), ...present.map(([heading]) => heading)],
    arms.map((arm) => [arm.name, ...firstCells(arm), ...present.map(([, field, show]) => show(arm[field]))]));
}

function memoryChart({ is_program: isProgram, idle_seconds: idle }, arms) {
  const most = mostOf(arms.map((arm) => arm.peak_rss_bytes));
  return section("Memory, less is better", isProgram
    ? "The most resident memory (RSS) of all the program's processes together."
    : "The resident memory (RSS) that serving needs above the loaded model: at its most, and typically." +
      (idle ? ` Idle is what is left after ${idle} s without a request.` : ""),
    figureTable(arms, [["peak", "peak_rss_bytes", bytes], ["steady", "steady_rss_bytes", bytes],
      ["idle", "idle_rss_bytes", bytes]], (arm) => [bar(arm.peak_rss_bytes, most, { marked: arm.memplan })]));
}

function requestTable({ is_program: isProgram }, arms) {
  const time = (scale) => (seconds) => `${Number((seconds * scale).toPrecision(3))}`;
  const times = isProgram
    ? [["seconds", "p50_seconds", time(1)], ["CPU s", "cpu_seconds_per_request", time(1)]]
    : [["p50 ms", "p50_seconds", time(1000)], ["p99 ms", "p99_seconds", time(1000)],
      ["warm-up s", "warm_up_seconds", time(1)]];
  return section(isProgram ? "Runs" : "Requests",
    (isProgram ? "" : "Half of the requests take under p50, and 99% under p99. ") + "A page fault is the " +
    "system's work to supply fresh memory. Outputs are compared with the default's, bit for bit. Where batches were " +
    "split, the figure is the largest difference, as a share of the largest value.",
    figureTable(arms, [...times, ["faults", "faults_per_request", (count) => count.toFixed(1)],
      ["outputs", "outputs", String]]));
}

function deviationTables({ stats, planned_share: share, outside_c10_bytes: outside }) {
  const counts = (heading, entries) => (Object.keys(entries).length === 0 ? "" : element("div", {},
    table([heading, "deviations"],
      Object.entries(entries).sort((a, b) => b[1] - a[1]).map(([name, count]) => [name, `${count}`]))));
  return section("Deviations", "A deviation is an allocation or a free that a plan did not expect. It " +
    "changes no result. Growth that is not tensors, such as kernel caches, is beyond any plan.",
    element("p", {}, `${stats.deviations} in ${stats.runs} runs. ${Math.floor(share * 1000) / 10}% of bytes ` +
      `were planned.${outside === undefined ? "" : ` Other growth: ${bytes(outside)}.`}`),
    element("div", { className: "columns" },
      counts("reason", stats.deviations_by_reason), counts("operator", stats.deviations_by_operator)));
}

function methodOf({ is_program: isProgram, inputs, libtorch, method }) {
  if (isProgram) return method;
  return `The inputs were ${inputs.length > 4 ? `${inputs.length} files` : inputs.join(" ")}, and LibTorch was ` +
    `${libtorch}. ${method}`;
}

// The measure that decides the verdict is also shown against the fastest peer.
function ratioCharts({ is_program: isProgram, speed_measure: deciding, fastest_peer: peer }, arms) {
  const measures = isProgram
    ? [["Run time, lower is better", "The time from start to exit", "latency"],
      ["CPU time, lower is better", "The work of all cores", "cpu_time"]]
    : [["Latency, lower is better", "A typical request's time", "latency"],
      ["Throughput, higher is better", "Requests served in a second", "throughput"]];
  const [title, ...rest] = measures.find(([, , measure]) => measure === deciding);
  const direct = peer && ratioChart([title.replace(",", " against the fastest peer,"), ...rest], arms,
    [peer, "against_fastest_peer"]);
  return [direct ?? "", ...measures.map((measure) => ratioChart(measure, arms))];
}

function comparisonSections(comparison) {
  const { advice, verdict, next_step: step, next_command: command } = comparison;
  const arms = comparison.arms.filter((arm) => arm.status === "ok");
  const problems = comparison.arms.filter((arm) => arm.problem)
    .map((arm) => `${arm.name} (${arm.status}): ${arm.problem}`);
  const memplan = arms.find((arm) => arm.memplan)?.memplan;
  return [
    element("div", { className: "verdict" }, element("strong", {}, advice), verdict.slice(advice.length),
      element("p", { id: "next" }, step, command && element("code", {}, command))),
    ...comparison.requirements.map((one) => element("p", { className: one.outcome }, `${one.summary}.`)),
    ...problems.map((text) => element("p", { className: "missed" }, text)),
    timeAgainstMemory(comparison, arms),
    aside(methodOf(comparison)),
    ...comparison.notes.map((text) => element("p", {}, text)),
    element("div", { className: "columns" },
      ...ratioCharts(comparison, arms), memoryChart(comparison, arms), requestTable(comparison, arms)),
    memoryOverTime(comparison, arms),
    memplan ? deviationTables(memplan) : "",
  ];
}

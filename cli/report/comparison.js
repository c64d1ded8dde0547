function withInterval({ ratio, low, high }) {
  return ratio.toFixed(2) + (low === undefined ? "" : ` (${low.toFixed(2)}–${high.toFixed(2)})`);
}

function ratioChart(title, meaning, measure, arms) {
  const ratioOf = (arm) => arm.against_default?.[measure] ?? { ratio: 1 };
  const most = Math.min(mostOf(arms.map((arm) => ratioOf(arm).high ?? 1)),
    2 * mostOf(arms.map((arm) => ratioOf(arm).ratio)));
  return section(title, `${meaning}, over the default's, with its 95% interval. "Same" is within 5% either ` +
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
    "system's work to supply fresh memory. Outputs are compared with the default's, bit for bit.",
    figureTable(arms, [...times, ["faults", "faults_per_request", (count) => count.toFixed(1)],
      ["outputs", "outputs", String]]));
}

function deviationTables({ stats, planned_share: share, outside_c10_bytes: outside }) {
  const counts = (heading, entries) => (Object.keys(entries).length === 0 ? "" : element("div", {},
    table([heading, "deviations"],
      Object.entries(entries).sort((a, b) => b[1] - a[1]).map(([name, count]) => [name, `${count}`]))));
  return section("Deviations", "A deviation is an allocation or a free that a plan did not expect. It " +
    "changes no result. Memory outside c10, LibTorch's tensor allocator, is beyond any plan.",
    element("p", {}, `${stats.deviations} in ${stats.runs} runs. ${Math.floor(share * 1000) / 10}% of bytes ` +
      `were planned.${outside === undefined ? "" : ` Outside c10: ${bytes(outside)}.`}`),
    element("div", { className: "columns" },
      counts("reason", stats.deviations_by_reason), counts("operator", stats.deviations_by_operator)));
}

function methodOf(comparison) {
  const { inputs, rounds } = comparison;
  if (comparison.is_program) return `The arms took turns to run the whole program, ${rounds} times each.`;
  return `Inputs ${inputs.length > 4 ? `from ${inputs.length} files` : inputs.join(" ")}; workers ` +
    `${comparison.workers}; intra-op threads ${comparison.threads}; LibTorch ${comparison.libtorch}. The arms ` +
    `took turns for ${rounds} rounds of ${comparison.requests_per_round} requests; processes an arm ` +
    `${comparison.processes}.`;
}

function comparisonSections(comparison) {
  const { advice, verdict, is_program: isProgram } = comparison;
  const arms = comparison.arms.filter((arm) => arm.status === "ok");
  const problems = comparison.arms.filter((arm) => arm.problem)
    .map((arm) => `${arm.name} (${arm.status}): ${arm.problem}`);
  const memplan = arms.find((arm) => arm.memplan)?.memplan;
  return [
    element("p", { className: "verdict" }, element("strong", {}, advice), verdict.slice(advice.length)),
    ...comparison.requirements.map((one) => element("p", { className: one.outcome },
      `${one.text} was ${one.outcome}${one.ratio ? `: ${withInterval(one)} of the ${one.against}'s` : ""}.`)),
    timeAgainstMemory(comparison, arms),
    aside(methodOf(comparison)),
    ...[...problems, ...comparison.notes].map((text) => element("p", {}, text)),
    element("div", { className: "columns" },
      isProgram ? ratioChart("Run time, lower is better", "The time from start to exit", "latency", arms)
        : ratioChart("Latency, lower is better", "A typical request's time", "latency", arms),
      isProgram ? ratioChart("CPU time, lower is better", "The work of all cores", "cpu_time", arms)
        : ratioChart("Throughput, higher is better", "Requests served in a second", "throughput", arms),
      memoryChart(comparison, arms), requestTable(comparison, arms)),
    memoryOverTime(comparison, arms),
    memplan ? deviationTables(memplan) : "",
  ];
}

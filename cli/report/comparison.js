function ratioChart(title, measure, arms) {
  const ratioOf = (arm) => arm.against_default?.[measure] ?? { ratio: 1 };
  const most = Math.max(...arms.map((arm) => ratioOf(arm).high ?? 1));
  return section(title, table(["arm", "", "ratio (95% interval)"], arms.map((arm) => {
    const { ratio, low, high, verdict } = ratioOf(arm);
    const interval = low === undefined ? "" : ` (${low.toFixed(2)}–${high.toFixed(2)})`;
    return [arm.name, bar(ratio, most, { marked: arm.memplan, low, high, reference: 1 }),
      (verdict === "tie" ? "tie " : "") + ratio.toFixed(2) + interval];
  })));
}

function memoryChart(arms) {
  const most = Math.max(...arms.map((arm) => arm.peak_rss_bytes));
  return section("RSS above the loaded model", table(["arm", "", "peak", "steady"], arms.map((arm) => [
    arm.name, bar(arm.peak_rss_bytes, most, { marked: arm.memplan }),
    bytes(arm.peak_rss_bytes), bytes(arm.steady_rss_bytes)])));
}

function requestTable(arms) {
  const milliseconds = (seconds) => (seconds * 1000).toPrecision(3);
  return section("Requests", table(["arm", "p50 ms", "p99 ms", "faults", "warm-up s", "outputs"],
    arms.map((arm) => [arm.name, milliseconds(arm.p50_seconds), milliseconds(arm.p99_seconds),
      arm.faults_per_request.toFixed(1), arm.warm_up_seconds.toFixed(2), arm.outputs])));
}

function deviationTables({ stats, planned_share: share, outside_c10_bytes: outside }) {
  const counts = (heading, entries) => table([heading, "deviations"],
    Object.entries(entries).sort((a, b) => b[1] - a[1]).map(([name, count]) => [name, `${count}`]));
  return section("Deviations",
    element("p", {}, `${stats.deviations} in ${stats.runs} runs. After warm-up, ` +
      `${Math.floor(share * 1000) / 10}% of bytes were planned. Outside c10: ${bytes(outside)}.`),
    stats.deviations === 0 ? "" : element("div", { className: "columns" },
      element("div", {}, counts("reason", stats.deviations_by_reason)),
      element("div", {}, counts("operator", stats.deviations_by_operator))));
}

function comparisonSections(comparison) {
  const arms = comparison.arms.filter((arm) => arm.status === "ok");
  const problems = comparison.arms.filter((arm) => arm.problem)
    .map((arm) => `${arm.name} (${arm.status}): ${arm.problem}`);
  const memplan = arms.find((arm) => arm.memplan)?.memplan;
  return [
    element("p", { className: "verdict" }, comparison.verdict),
    element("p", { className: "quiet" }, `Inputs ${comparison.inputs.join(" ")}; workers ` +
      `${comparison.workers}; intra-op threads ${comparison.threads}; ${comparison.rounds} rounds ` +
      `of ${comparison.requests_per_round} requests; processes an arm ${comparison.processes}; ` +
      `LibTorch ${comparison.libtorch}.`),
    ...[...problems, ...comparison.notes].map((text) => element("p", {}, text)),
    element("div", { className: "columns" },
      ratioChart("Latency, lower is better", "latency", arms),
      ratioChart("Throughput, higher is better", "throughput", arms),
      memoryChart(arms), requestTable(arms)),
    memplan ? deviationTables(memplan) : "",
  ];
}

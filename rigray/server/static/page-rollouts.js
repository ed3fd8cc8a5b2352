// Each canary and shadow beside its stable version, with promote and abort.

import { get, path, post } from "./api.js";
import { h, region } from "./dom.js";
import { amount, count, duration, percent } from "./format.js";
import { badge, card, confirmed, empty, heading, notice, table, value } from "./parts.js";

const MEASURES = [
  ["Errors", (side) => (side.steps ? side.errors / side.steps : null), percent],
  ["Latency, p50", (side) => side.p50_s, duration],
  ["Latency, p99", (side) => side.p99_s, duration],
  ["Tokens a step", (side) => side.tokens || null, count],
  ["Cost a step", (side) => side.cost || null, amount],
  ["Score", (side) => side.score, amount],
];

function comparison({ kind, stable, candidate }) {
  const rows = MEASURES.flatMap(([name, of, write]) => {
    const figures = [of(stable), of(candidate)];
    if (figures.every((figure) => figure === null)) return [];
    const bar = (figure) => h("meter", { value: figure, max: Math.max(...figures) || 1 });
    return [[name, ...figures.map((figure) => (figure === null ? "–" : h(".row", bar(figure), write(figure))))]];
  });
  return table(["", "Stable", kind === "canary" ? "Canary" : "Shadow"], [["Steps", count(stable.steps), count(candidate.steps)], ...rows]);
}

function rolloutCard(report, refresh) {
  const { node, kind, weight } = report;
  const decision = (label, verb, style, question) => confirmed(label, {
    kind: style,
    question,
    asksReason: true,
    async act(reason) {
      const latest = await get(path`/v1/nodes/${node}/rollout`);
      if (latest.id !== report.id) throw new Error(`Another rollout of ${node} has begun since. Go back and look at it first.`);
      await post(path`/v1/nodes/${node}/${verb}`, { reason, author: "workbench" });
      await refresh();
    },
  });
  const isRunning = report.state === "running";
  const share = kind === "canary" ? `It takes ${percent(weight)} of runs.` : `It gets copies of ${percent(weight)} of inputs.`;
  const plan = report.steps.length ? `It is judged automatically, at ${report.steps.map(percent).join(", ")}.` : "You decide.";
  return card(null,
    h(".heading", h(".row", h("h2", `${kind === "canary" ? "Canary" : "Shadow"} of ${node}`), badge(report.state)), isRunning && h(".row",
      decision("Promote", "promote", "primary", `The ${kind} becomes the only version of ${node}.`),
      decision("Abort", "abort", "danger", `The ${kind} ends. Steps of ${node} that have not started use the stable version.`),
    )),
    isRunning && [h("meter.share", { value: weight, "aria-label": "Share" }), h("small", `${share} ${plan}`)],
    report.verdict && h("p", report.verdict),
    comparison(report),
    report.agreement !== null && h("p", `${percent(report.agreement)} of its outputs agree. ${count(report.dropped)} copies were dropped.`),
    report.candidate.last_error && notice("bad", h("b", `The ${kind}'s last error`), h("p", report.candidate.last_error)),
    report.differences.length > 0 && value("First differences", report.differences),
  );
}

export function rolloutsPage({ refresh }) {
  const list = region(".stack", (reports) => reports.length
    ? reports.toSorted((a, b) => (b.state === "running") - (a.state === "running")).map((report) => rolloutCard(report, refresh))
    : empty("No rollouts", "Begin one with ", h("code", "rigray canary"), " or ", h("code", "app.canary(…)"), ", and compare its two sides here."));
  return { element: h(".stack.narrow", heading("Rollouts"), list), load: async () => list.show(await get("/v1/workbench/rollouts")) };
}

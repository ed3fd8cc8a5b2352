// A run's steps on a time axis: a bar for each attempt, after its time in the queue, and a thin one for each call.

import { h } from "./dom.js";
import { count, duration, sum } from "./format.js";

const MAX_ROWS = 200;

/** Of very many steps, keep those that did not succeed, and then the first. */
function worthShowing(steps, limit) {
  const ranked = steps.toSorted((a, b) => (a.status === "succeeded") - (b.status === "succeeded"));
  const kept = new Set(ranked.slice(0, limit));
  return steps.filter((step) => kept.has(step));
}

export function waterfall({ run, steps }, end, { selected, showsAll, onselect, onshowall }) {
  const span = Math.max(end - run.created, 1e-6);
  function bar(kind, title, start, seconds) {
    const left = Math.min(Math.max((start - run.created) / span, 0), 1);
    const style = { left: `${left * 100}%`, width: `${Math.min(seconds / span, 1 - left) * 100}%` };
    return h("i", { "data-status": kind, title: `${title}: ${duration(seconds)}`, style });
  }
  const row = (step) => h("button.step", { "aria-pressed": String(step.key === selected), onclick: () => onselect(step.key) },
    h("span.name", { "data-status": step.status, title: `${step.key}: ${step.status}` }, step.key),
    h("span.track",
      step.attempts.map((a) => [
        bar("queue", "queued", a.started - a.queued_s, a.queued_s),
        bar(a.error ? "failed" : "succeeded", `attempt ${a.number}`, a.started, a.elapsed_s),
      ]),
      step.calls.slice(0, MAX_ROWS).map((c) => bar("call", c.kind === "ask" ? "question" : `${c.kind} ${c.target}`, c.time, c.is_open ? end - c.time : c.elapsed_s)),
    ),
    h("span.number", step.attempts.length ? duration(sum(step.attempts, (a) => a.elapsed_s)) : step.status),
  );
  const ran = steps.filter((step) => step.status !== "skipped");
  const shown = showsAll ? ran : worthShowing(ran, MAX_ROWS);
  if (!ran.length) return h("p.muted", "No step has begun.");
  return [
    h(".step.axis", h("span"), h("span.ticks", [0, 0.5, 1].map((share) => h("small", duration(span * share))))),
    shown.map(row),
    shown.length < ran.length && h("button", { onclick: onshowall }, `Show all ${count(ran.length)} steps`),
  ];
}

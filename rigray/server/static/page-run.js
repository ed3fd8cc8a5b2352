// One run: its path over the graph, its waterfall, and the step that is selected.

import { get, path, post, query } from "./api.js";
import { h, keyedList, region } from "./dom.js";
import { amount, count, duration, moment, plural, sum } from "./format.js";
import { graphView } from "./graph.js";
import { questionCard } from "./page-questions.js";
import { runsTable } from "./page-runs.js";
import { badge, card, confirmed, facts, failure, heading, notice, runLink, table, value } from "./parts.js";
import { waterfall } from "./waterfall.js";

const MAX_WAITS = 20;

function callDetails(call) {
  const used = call.usage?.tokens ? ` · ${plural(call.usage.tokens, "token")}` : "";
  const state = call.is_open ? "waiting" : call.error ? "failed" : "succeeded";
  return h("details.part",
    h("summary", badge(state), call.kind === "ask" ? " question " : ` ${call.kind} ${call.target} `, h("small", !call.is_open && duration(call.elapsed_s), used)),
    h(".stack", value("Sent", call.input), call.error ? failure(call.error) : !call.is_open && value("Returned", call.output)),
  );
}

function attemptDetails(attempt) {
  const times = `ran ${duration(attempt.elapsed_s)}, after ${duration(attempt.queued_s)} in the queue`;
  return h("details.part",
    h("summary", badge(attempt.error ? "failed" : "succeeded"), ` Attempt ${attempt.number} `, h("small", duration(attempt.elapsed_s))),
    h(".stack", h("small", `Version ${attempt.version} ${times}.`), attempt.error && failure(attempt.error)),
  );
}

function forkButton(run, node) {
  return confirmed("Fork from here", {
    question: `A new run reuses this one's results, and runs ${node} and all that follows it again, on the current revision.`,
    async act() {
      const fork = await post(path`/v1/runs/${run}/fork`, { from_node: node, latest: true });
      location.hash = path`#/runs/${fork.id}`;
    },
  });
}

function stepDetails(step, node, forkable) {
  if (!step) return h("p.muted", node ? `The run has not reached ${node}.` : "Select a step to see its input and output.");
  const title = h(".row", h("h2", step.key), badge(step.status), h("small.mono", step.version));
  if (step.status === "skipped") return [title, h("p.muted", "None of the edges that lead here was taken.")];
  const error = step.attempts.at(-1)?.error;
  return [
    title,
    error && failure({ ...error, node: null }),
    value("Input", step.input),
    ["succeeded", "substituted", "reused"].includes(step.status) && value("Output", step.output),
    step.attempts.length > 0 && h(".list", h("h3", "Attempts"), step.attempts.map(attemptDetails)),
    step.calls.length > 0 && h(".list", h("h3", "Calls"), step.calls.map(callDetails)),
    forkable && !step.key.includes("/") && h(".row", forkButton(forkable, step.node)),
  ];
}

function overview(run, trace, usages, warnings, refresh) {
  const cancel = confirmed("Cancel run", {
    kind: "danger",
    question: "Its steps are stopped. What they have already done is not undone.",
    act: async () => (await post(path`/v1/runs/${run.id}/cancel`), refresh()),
  });
  return [
    heading(["Run ", h("span.mono", run.id), " ", badge(run.status)], !run.ended && cancel),
    facts({
      Started: moment(run.created),
      Took: run.ended && duration(run.ended - run.created),
      Revision: run.revision,
      Session: run.session,
      "Idempotency key": run.idempotency_key,
      Trace: trace && h("span.mono", trace),
      "Forked from": run.forked_from && runLink(run.forked_from),
      "Child of": run.parent && runLink(run.parent),
      Tokens: usages.length > 0 && count(sum(usages, (usage) => usage.tokens)),
      Cost: usages.some((usage) => usage.cost) && amount(sum(usages, (usage) => usage.cost)),
    }),
    run.error && failure({ ...run.error, traceback: null }),
    warnings.map((warning) => notice("warning", warning)),
  ];
}

export function runPage({ id, refresh }) {
  let data, chosen, showsAll;
  const graph = graphView((node) => ((chosen = { node }), draw()));
  const top = region(".stack", (...shown) => overview(...shown, refresh));
  const questions = keyedList((question) => questionCard(question, refresh));
  const waits = region("div", (all) => all.length > 0 &&
    card("Waiting for", table(["Step", "Why"], all.slice(0, MAX_WAITS).map((wait) => [wait.step, h(".prompt", wait.reason)]))));
  const inspector = region("aside.card.inspector", stepDetails);
  const steps = region(".waterfall", (detail, end, selected) => waterfall(detail, end, {
    selected,
    showsAll,
    onselect: (key) => ((chosen = { key }), draw()),
    onshowall: () => ((showsAll = true), draw()),
  }));
  const ends = region(".halves", (input, output, hasOutput) => [card(null, value("Run input", input)), hasOutput && card(null, value("Run output", output))]);
  const children = region("div", (page) => page.runs.length > 0 &&
    card("Child runs", runsTable(page.runs), page.cursor && h("a", { href: `#/runs${query({ root: id })}` }, "All child runs")));

  function selectedStep({ run, steps }) {
    if (chosen?.key) return steps.find((step) => step.key === chosen.key);
    const among = steps.filter((step) => (chosen ? step.node === chosen.node : step.status !== "skipped"));
    const having = (status) => among.find((step) => step.status === status);
    return among.find((step) => step.key === run.error?.step) ?? having("failed") ?? having("waiting") ?? among.at(-1);
  }

  function draw() {
    const { detail, now } = data;
    const step = selectedStep(detail);
    top.show(detail.run, detail.trace, detail.steps.flatMap((each) => each.calls.flatMap((call) => call.usage ?? [])), detail.warnings);
    questions.show(data.questions);
    graph.show(data.svg, step?.node ?? chosen?.node);
    inspector.show(step, chosen?.node, detail.run.ended && !detail.run.parent && detail.run.id);
    waits.show(data.waiting);
    steps.show(detail, detail.run.ended ?? now, step?.key, showsAll);
    ends.show(detail.input, detail.output, detail.run.status === "succeeded");
    children.show(data.children);
  }

  async function load() {
    if (data?.detail.run.ended) return;
    data = await get(path`/v1/workbench/runs/${id}`);
    draw();
  }
  const middle = h(".split", h(".stack", graph, card("Steps", steps)), inspector);
  return { element: h(".stack", top, questions, middle, waits, ends, children), load };
}

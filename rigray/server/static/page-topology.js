// The live topology: its picture, its totals, and each node's versions.

import { get, query } from "./api.js";
import { h, region } from "./dom.js";
import { amount, count, duration, percent, sum } from "./format.js";
import { graphView } from "./graph.js";
import { badge, card, facts, heading, notice, table, tiles, value } from "./parts.js";

const errorShare = (versions) => percent(sum(versions, (v) => v.errors) / Math.max(sum(versions, (v) => v.steps), 1));
const meter = (node) => h(".row", h("meter", { value: node.running, max: node.pool }), `${node.running}/${node.pool}`);

function totals(status) {
  const nodes = Object.values(status.nodes);
  const versions = nodes.flatMap((node) => node.versions);
  return tiles({
    "Active runs": count(status.active_runs),
    "Held back": status.held_runs > 0 && count(status.held_runs),
    "Steps a second": count(sum(versions, (v) => v.rate)),
    "Queued steps": count(sum(nodes, (node) => node.queued)),
    "Failed attempts": errorShare(versions),
    Tokens: count(sum(versions, (v) => v.tokens)),
    Cost: amount(sum(versions, (v) => v.cost)),
  });
}

function nodeLoad(name, node) {
  if (!node) return h("p.muted", "Select a node to see its versions, actors and settings.");
  return [
    h("h2", name),
    facts({ Pool: meter(node), Queued: count(node.queued) }),
    node.versions.map((v) => h(".part.stack",
      h(".row", badge(v.role), h("span.mono.muted", v.version), percent(v.weight)),
      v.problem && notice("bad", v.problem),
      facts({ Attempts: count(v.steps), Errors: errorShare([v]), p50: duration(v.p50_s), p99: duration(v.p99_s) }),
      h("small", "Actors: ", v.actors.map((actor) => `process ${actor.pid} on ${actor.host}`).join(", ") || "none running"),
    )),
    h(".row",
      h("a.button", { href: `#/runs${query({ text: name, status: "failed" })}` }, "Failed runs"),
      node.versions.some((v) => v.role === "canary" || v.role === "shadow") && h("a.button", { href: "#/rollouts" }, "Compare versions"),
    ),
  ];
}

const written = (keys) => JSON.parse(JSON.stringify(keys, (key, part) => (key === "code" && part?.digest ? part.digest : part)));

export function topologyPage() {
  let data, selected;
  const select = (name) => ((selected = name), draw());
  const graph = graphView(select);
  const figures = region("div", totals);
  const problems = region(".stack", (all) => Object.entries(all).map(([name, why]) => notice("bad", h("b", name), h("p", why))));
  const load = region(".stack", nodeLoad);
  const settings = region("div", (keys) => keys && value("Settings", written(keys)));
  const list = region("div", (nodes) => card("Nodes", table(
    ["Node", "Version", ">Share", "Pool", ">Queued", ">Actors", ">Attempts", ">Errors", ">p50", ">p99", ">Tokens"],
    Object.entries(nodes).flatMap(([name, node]) => node.versions.map((v, index) => [
      index === 0 && h("button.link", { onclick: () => (select(name), scrollTo(0, 0)) }, name),
      badge(v.role), percent(v.weight), index === 0 && meter(node), index === 0 && count(node.queued), v.actors.length,
      count(v.steps), errorShare([v]), duration(v.p50_s), duration(v.p99_s), count(v.tokens),
    ])),
  )));

  function draw() {
    selected ??= data.nodes.find((keys) => keys.candidate)?.id;
    figures.show(data.status);
    problems.show(data.problems);
    graph.show(data.svg, selected);
    load.show(selected, data.status.nodes[selected]);
    settings.show(data.nodes.find((keys) => keys.id === selected));
    list.show(data.status.nodes);
  }

  return {
    element: h(".stack", heading("Topology"), problems, figures, h(".split", graph, h("aside.card.inspector", load, settings)), list),
    load: async () => ((data = await get("/v1/workbench/topology")), draw()),
  };
}

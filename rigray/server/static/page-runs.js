// The list of runs. Its search and its page are in the address, so they can be linked to.

import { get, query } from "./api.js";
import { h, region } from "./dom.js";
import { duration, moment } from "./format.js";
import { badge, card, empty, heading, runLink, table } from "./parts.js";

const STATUSES = ["running", "queued", "parked", "succeeded", "failed", "cancelled"];

export function runsTable(runs) {
  const clipped = (text) => text && h(".clip", { title: text }, text);
  return table(["Run", "Status", "Started", ">Took", ">Revision", "Session", "Key", "Error"], runs.map((run) => [
    runLink(run.id), badge(run.status), moment(run.created), duration(run.ended && run.ended - run.created), run.revision,
    clipped(run.session), clipped(run.idempotency_key),
    clipped(run.error && [run.error.node, run.error.message].filter(Boolean).join(": ")),
  ]));
}

export function runsPage({ parameters }) {
  const [text, status, root, cursor] = ["text", "status", "root", "cursor"].map((name) => parameters.get(name));
  const box = h("input.grow", { type: "search", value: text, "aria-label": "Search", placeholder: "Run id, trace id, session, idempotency key or failing node" });
  function search(event) {
    event.preventDefault();
    location.hash = `#/runs${query({ text: box.value.trim(), status: choice.value })}`;
  }
  const choice = h("select", { "aria-label": "Status", onchange: search },
    h("option", { value: "" }, "Any status"), STATUSES.map((each) => h("option", { selected: each === status }, each)));

  function nothing(page) {
    if (page.cursor) return empty("None among the runs searched so far", "Older runs may match.");
    if (text || status || cursor) return empty("No run matches", "A session, a key or a node must be written in full.");
    return empty("No runs yet", h("a", { href: "#/start" }, "Start one"), ", or call the deployment from your program.");
  }
  const link = (label, from) => h("a.button", { href: `#/runs${query({ text, status, root, cursor: from })}` }, label);
  const results = region(".stack", (page) => [
    page.runs.length ? card(null, runsTable(page.runs)) : nothing(page),
    h(".row.end", cursor && link("Newest", null), page.cursor && link("Older", page.cursor)),
  ]);

  return {
    element: h(".stack", heading("Runs"), h("form.row", { onsubmit: search }, box, choice, h("button", "Search")), results),
    async load() {
      const page = await get("/v1/runs/search", { text, status, root, cursor, limit: 50 });
      if (!results.querySelector("td a:hover")) results.show(page); // or the row would move from under the pointer
    },
  };
}

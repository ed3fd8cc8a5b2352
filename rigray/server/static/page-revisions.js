// The revisions, newest first, each with its diff.

import { get, post } from "./api.js";
import { h, region } from "./dom.js";
import { moment } from "./format.js";
import { badge, card, confirmed, heading } from "./parts.js";

const PAGE = 30;
const MOST = 1000;

function revisionCard(entry, isCurrent, refresh) {
  const restore = confirmed("Roll back to this", {
    question: `A new revision like revision ${entry.revision} is made, and new runs use it.`,
    kind: "plain",
    asksReason: true,
    act: async (reason) => (await post("/v1/rollback", { to: entry.revision, reason, author: "workbench" }), refresh()),
  });
  const lines = entry.diff.split("\n").map((line) => h(line.startsWith("+") ? "ins" : "del", line));
  return card(null,
    h(".heading", h("h2", `Revision ${entry.revision}: ${entry.summary || entry.kind}`), isCurrent ? badge("current") : restore),
    h("small", `${entry.author} · ${moment(entry.time)}`),
    entry.reason && h("p", entry.reason),
    entry.diff && h("pre.diff", lines),
  );
}

export function revisionsPage({ parameters, refresh }) {
  const limit = Number(parameters.get("limit")) || PAGE;
  let loaded;
  const list = region(".stack", (entries) => [
    entries.map((entry, index) => revisionCard(entry, index === 0, refresh)),
    entries.at(-1).revision > 1 && limit < MOST &&
      h(".row.end", h("a.button", { href: `#/revisions?limit=${Math.min(limit * 2, MOST)}` }, "Show more")),
  ]);
  async function load({ revision }) {
    if (revision !== loaded) list.show(await get("/v1/history", { limit }));
    loaded = revision;
  }
  return { element: h(".stack", heading("Revisions"), list), load };
}

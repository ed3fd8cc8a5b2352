// Dead letters: the list, and one letter with its payload, to redrive or drop.

import { get, path, post, query, send } from "./api.js";
import { h, region } from "./dom.js";
import { moment } from "./format.js";
import { card, confirmed, empty, facts, failure, heading, notice, runLink, table, value } from "./parts.js";

const PAGE = 50;

function letterDetails(letter) {
  const redrive = (label, question, fresh) => confirmed(label, {
    kind: fresh ? "plain" : "primary",
    question,
    async act() {
      const run = await post(path`/v1/dead-letters/${letter.id}/redrive`, { fresh });
      location.hash = run ? path`#/runs/${run}` : "#/letters";
    },
  });
  const drop = confirmed("Drop", {
    kind: "danger",
    question: "The letter is deleted, and cannot be redriven afterwards.",
    act: async () => (await send("DELETE", path`/v1/dead-letters/${letter.id}`), (location.hash = "#/letters")),
  });
  return [
    heading("Dead letter",
      redrive("Redrive", "It is tried again. A failed run goes on from its unfinished steps.", false),
      letter.kind === "event" && redrive("Redrive afresh", "The event gets a new run on the current revision, which repeats every step.", true),
      drop),
    facts({
      Id: h("span.mono", letter.id), Kind: letter.kind, Type: letter.type || null, Source: letter.source || null, Time: moment(letter.time),
      Attempts: letter.attempts, Run: letter.run_id && runLink(letter.run_id), Compensated: letter.compensated && "yes",
    }),
    failure(letter.cause),
    letter.warnings.map((warning) => notice("warning", warning)),
    card(null, letter.payload === null && letter.body ? value("Bytes, in base64", letter.body) : value("Payload", letter.payload)),
  ];
}

function lettersList(letters) {
  if (!letters.length) return empty("No dead letters", "Events and calls that could not be delivered appear here.");
  const rows = letters.map((letter) => [
    h("a", { href: path`#/letters/${letter.id}` }, moment(letter.time)), letter.kind, h(".clip", letter.type), letter.source,
    letter.attempts, h(".clip", { title: letter.cause.message }, letter.cause.message),
  ]);
  return [
    card(null, table(["Time", "Kind", "Type", "Source", ">Attempts", "Cause"], rows)),
    letters.length === PAGE && h(".row.end", h("a.button", { href: `#/letters${query({ before: letters.at(-1).id })}` }, "Older")),
  ];
}

export function lettersPage({ id, parameters }) {
  const body = region(".stack", id ? letterDetails : lettersList);
  const read = () => (id ? get(path`/v1/dead-letters/${id}`) : get("/v1/dead-letters", { limit: PAGE, before: parameters.get("before") }));
  return { element: h(".stack", !id && heading("Dead letters"), body), load: async () => body.show(await read()) };
}

// The form that starts a run. Its fields come from the topology's `api.input`, if it has one.

import { path, post } from "./api.js";
import { fill, h } from "./dom.js";
import { editor } from "./editor.js";
import { card, form, heading } from "./parts.js";

export function startPage({ summary }) {
  let input;
  const place = h("div");
  const edit = (schema) => fill(place, (input = editor("Input", schema)).element);
  edit(summary.input_schema);
  const asJson = h("input", { type: "checkbox", onchange: () => edit(asJson.checked ? null : summary.input_schema) });
  const [session, routingKey] = [h("input"), h("input")];

  async function start() {
    const body = { input: input.read(), session: session.value || null, routing_key: routingKey.value || null };
    const answer = await post("/v1/runs", body, { Prefer: "respond-async" });
    location.hash = path`#/runs/${answer.run_id}`;
  }

  const optional = (name, field) => h("label", h("span", name, h("small", "optional")), field);
  return {
    element: h(".stack.narrow", heading("Start a run"), card(null, form(
      start,
      place,
      summary.input_schema && h("label.row", asJson, "Write the input as JSON"),
      h(".halves", optional("Session", session), optional("Routing key", routingKey)),
      h(".row", h("button.primary", "Start"), h("small", "This is a real run, with real effects.")),
    ))),
  };
}

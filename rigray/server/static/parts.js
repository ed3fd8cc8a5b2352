// The pieces that pages are made of.

import { path } from "./api.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";

const MAX_CHARACTERS = 20000;

export const badge = (status) => h("span.status", { "data-status": status }, status);
export const runLink = (id) => h("a.mono", { href: path`#/runs/${id}` }, id);
export const heading = (title, ...actions) => h("header.heading", h("h1", title), h(".row", actions));
export const card = (title, ...body) => h("section.card", title && h("h2", title), body);
export const empty = (title, ...advice) => h(".card.empty", h("strong", title), h("p", advice));
export const notice = (kind, ...text) => h(`.notice.${kind}`, { role: kind === "bad" && "alert" }, text);
export const tiles = (figures) => h(".tiles", pairs(figures, (name, text) => h(".card", h("small", name), h("b", text))));
export const facts = (values) => h("dl.facts", pairs(values, (name, text) => h("div", h("dt", name), h("dd", text))));

function pairs(values, draw) {
  return Object.entries(values).map(([name, value]) => value != null && value !== false && draw(name, value));
}

/** Make a table. A column whose name begins with ">" holds numbers. */
export function table(columns, rows) {
  const kind = (index) => (columns[index].startsWith(">") ? ".number" : "");
  const head = h("tr", columns.map((name, index) => h(`th${kind(index)}`, name.replace(">", ""))));
  const body = rows.map((cells) => h("tr", cells.map((cell, index) => h(`td${kind(index)}`, cell))));
  return h(".scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Show JSON data, or a string as the text that it is. */
export function value(title, data) {
  const text = typeof data === "string" ? data : JSON.stringify(data ?? null, null, 2);
  const block = h("pre", text.slice(0, MAX_CHARACTERS));
  const more = h("button", { onclick: () => (fill(block, text), more.remove()) }, `Show all ${count(text.length)} characters`);
  return h(".value", h("h3", title, typeof data === "string" && h("small", "text")), block, text.length > MAX_CHARACTERS && more);
}

export function failure(error) {
  const trace = error.traceback && h("details", h("summary", "Traceback"), h("pre", error.traceback));
  return notice("bad", h("b", error.node ? `${error.node}: ` : "", error.code), h("p", error.message), trace);
}

/** Make a form that is disabled while `act` runs, and shows why it failed. */
export function form(act, ...children) {
  const problem = h("div");
  const fields = h("fieldset.stack", children, problem);
  async function onsubmit(event) {
    event.preventDefault();
    fields.disabled = true;
    try {
      fill(problem);
      await act(event.submitter?.value);
    } catch (error) {
      fill(problem, notice("bad", error.message));
    } finally {
      fields.disabled = false;
    }
  }
  return h("form", { onsubmit }, fields);
}

/** Make a button that asks first. `act` is given the reason, if one is asked for. */
export function confirmed(label, { kind = "plain", question, asksReason, act }) {
  function onclick() {
    const reason = h("input", { maxlength: 2000 });
    const onclose = () => dialog.remove();
    const dialog = h("dialog.card", { onclose }, form(
      async () => (await act(reason.value), dialog.close()),
      h("h2", label),
      h("p", question),
      asksReason && h("label", "Reason (optional)", reason),
      h(".row.end", h("button", { type: "button", onclick: () => dialog.close() }, "Go back"), h(`button.${kind}`, label)),
    ));
    document.body.appendChild(dialog).showModal();
  }
  return h(`button.${kind}`, { onclick }, label);
}

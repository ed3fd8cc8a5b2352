// Edits one value: with a field for each property, where its JSON Schema is simple enough, and otherwise as JSON.

import { parse } from "./api.js";
import { h } from "./dom.js";

function json(name, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${name} is not JSON. Text needs its quotes. ${error.message}`);
  }
}

function control(name, schema, required) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (choices) {
    const options = choices.map((each, index) => h("option", { value: index }, typeof each === "string" ? each : JSON.stringify(each)));
    const input = h("select", { required }, h("option", { value: "" }), options);
    return [input, () => choices[input.value]];
  }
  if (schema.type === "string") {
    const input = h("textarea", { rows: 2 });
    return [input, () => input.value];
  }
  const isNumber = schema.type === "integer" || schema.type === "number";
  const input = isNumber
    ? h("input", { required, inputmode: "decimal", placeholder: schema.type })
    : h("textarea.mono", { required, rows: 4, spellcheck: "false", placeholder: "JSON" });
  return [input, () => json(name, input.value)];
}

function field(name, schema, required) {
  const [input, read] = control(name, schema, required);
  input.setAttribute("aria-label", name);
  const element = h("label", h("span", name, !required && h("small", "optional")), input, schema.description && h("small", schema.description));
  return { element, read: () => (required || input.value ? read() : undefined) };
}

/** Return an `element`, and a `read` that gives its value or throws. */
export function editor(name, schema) {
  const properties = Object.entries(schema?.type === "object" ? (schema.properties ?? {}) : {});
  if (!properties.length) return field(name, schema ?? {}, true);
  const fields = properties.map(([key, part]) => [key, field(key, part, schema.required?.includes(key) ?? false)]);
  return {
    element: h(".stack", fields.map(([, each]) => each.element)),
    read: () => Object.fromEntries(fields.map(([key, each]) => [key, each.read()])),
  };
}

// Talks to the server. The browser keeps a pass that expires, and never the token.

import { released } from "./dom.js";

const PASS = "rigray-pass";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Parse JSON, keeping the digits of integers that JavaScript would round. */
export function parse(text) {
  const isRounded = (value, source) => /^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value));
}

export async function send(method, path, body, headers) {
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { Authorization: `Bearer ${localStorage.getItem(PASS)}`, "Content-Type": "application/json", ...headers },
      body: body && JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    throw new Refusal("The server does not answer.", 0);
  }
  const data = response.headers.get("Content-Type")?.includes("json") ? parse(text) : null;
  if (!response.ok) throw new Refusal(data?.error?.message ?? `The server answered ${response.status}.`, response.status);
  return data;
}

/** Tag a template to quote the values in a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
export const query = (values) => `?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
export const get = (where, values) => send("GET", where + (values ? query(values) : "")).finally(released);
export const post = (where, body = {}, headers = {}) => send("POST", where, body, headers);

export const hasPass = () => localStorage.getItem(PASS) !== null;
export const signOut = () => localStorage.removeItem(PASS);

export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Refusal("A token is printable ASCII, without spaces.", 401);
  const answer = await post("/workbench/sign-in", {}, { Authorization: `Bearer ${secret}` });
  localStorage.setItem(PASS, answer.pass);
}

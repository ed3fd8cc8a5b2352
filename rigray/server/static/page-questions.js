// What runs are waiting for, each with a form that fits its answer.

import { get, path, post } from "./api.js";
import { h, keyedList, region } from "./dom.js";
import { editor } from "./editor.js";
import { moment } from "./format.js";
import { card, empty, form, heading, runLink } from "./parts.js";

const PAGE = 100;
const TITLES = { question: "asks", outcome: "made a call whose outcome is unknown", code: "cannot load its code" };

function answerForm(question, refresh) {
  const answer = async (value) => (await post(path`/v1/questions/${question.id}/answer`, { value }), refresh());
  if (question.schema?.type === "boolean") {
    const buttons = h(".row", h("button.primary", { value: "yes" }, "Yes"), h("button", { value: "no" }, "No"));
    return form((choice) => answer(choice === "yes"), buttons);
  }
  const label = question.kind === "outcome" ? "Result of the call" : "Answer";
  const input = editor(label, question.schema);
  return form(() => answer(input.read()), input.element, h(".row", h("button.primary", "Send")));
}

export function questionCard(question, refresh) {
  const retry = async () => (await post(path`/v1/questions/${question.id}/retry`), refresh());
  const due = question.deadline && ` · due ${moment(question.deadline)}`;
  return card(
    `${question.node} ${TITLES[question.kind]}`,
    h("small", runLink(question.run_id), ` · since ${moment(question.asked)}`, due),
    h("p.prompt", question.prompt),
    question.kind !== "code" && answerForm(question, refresh),
    question.kind !== "question" && form(retry, h(".row", h("button", question.kind === "code" ? "Try again" : "Make the call again"))),
  );
}

export function questionsPage({ refresh }) {
  const list = keyedList((question) => questionCard(question, refresh));
  const note = region("div", (number) => [
    number === 0 && empty("Nothing is waiting", "When a run needs a person, its question appears here."),
    number === PAGE && h("p.muted", `These are the ${PAGE} that have waited longest.`),
  ]);
  async function load() {
    const questions = await get("/v1/workbench/questions");
    list.show(questions);
    note.show(questions.length);
  }
  return { element: h(".stack.narrow", heading("Questions"), list, note), load };
}

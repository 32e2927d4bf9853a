// What a task waits for: its questions to answer, and its suspended steps to signal.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, now, roughly } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { randomId } from "../lib/random.js";
import { ask, field } from "./actions.js";
import { jsonIn } from "./params.js";
import { few, json, labelled, notice, taskLink } from "./widgets.js";

const AWAITED = { time: "a time", signal: "a signal", answer: "an answer", call: "a call" };

export const waitWords = ({ kind, since }) =>
  `${kind === "time" ? "sleeping" : `awaiting ${AWAITED[kind]}`}, ${roughly(now() - since)} so far`;

export function waitNotices(task) {
  const question = (each) =>
    notice(
      each.question_id,
      "person",
      h("p.text", "It asks: ", h("bdi", visible(each.question))),
      h("button.primary", { onclick: () => answer(task, each) }, "Answer…"),
    );
  const suspended = ([id, { waiting }]) =>
    notice(
      `wait ${id}`,
      "warn",
      h(
        "p",
        ["Step ", h("span.name", id), waiting.kind === "time" ? " has slept" : ` has waited for ${AWAITED[waiting.kind]}`],
        waiting.name && [", ", waiting.kind === "call" ? taskLink(waiting.name) : h("bdi.name", waiting.name), ","],
        ` since ${clock(waiting.since)}`,
        waiting.ends_at && `. ${waiting.kind === "time" ? "It wakes" : "The wait runs out"} on ${clock(waiting.ends_at)}`,
        ".",
      ),
      waiting.kind === "signal" && h("button", { onclick: () => sendSignal(task, waiting.name) }, "Send it…"),
    );
  const steps = Object.entries(task.steps).filter(([, { waiting }]) => waiting && waiting.kind !== "answer");
  return [few("question", (task.questions ?? []).map(question)), few("suspended step", steps.map(suspended))];
}

function answer({ task_id: id }, { question_id, question, schema }) {
  const isWords = !schema || schema.type === "string";
  const input = h("textarea", { rows: 3, required: true });
  const body = [
    h("p.text", visible(question)),
    field(isWords ? "Answer" : "Answer, as JSON", input),
    schema && Object.keys(schema).length > Number(isWords) && labelled("It must fit", json(schema)),
  ];
  const send = async () => {
    await post(path`v1/tasks/${id}/answer`, { question_id, answer: isWords ? input.value : jsonIn(input, "the answer") });
    return "Answered.";
  };
  ask({ title: "Answer the question", body, verb: "Answer", send });
}

export function sendSignal({ task_id: id }, name = "") {
  const named = h("input", { value: name, required: true, maxlength: 200 });
  const data = h("textarea", { rows: 3, placeholder: "null" });
  const idempotency_key = randomId();
  const send = async () => {
    const body = { data: data.value.trim() ? jsonIn(data, "the data") : null, idempotency_key };
    await post(path`v1/tasks/${id}/signals/${named.value}`, body);
    return "Sent.";
  };
  ask({ title: "Send a signal", body: [field("Name", named), field("Data, as JSON", data)], verb: "Send", send });
}

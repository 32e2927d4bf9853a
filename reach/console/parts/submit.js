// Submitting a task by hand.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { randomId } from "../lib/random.js";
import { ask, field } from "./actions.js";
import { jsonIn } from "./params.js";
import { taskHref } from "./widgets.js";

const KINDS = { capability: "A capability", workflow: "A workflow", request: "Free text" };

export const submitButton = () => h("button", { onclick: compose }, "New task");

function advise(error) {
  if (error.code === "idempotency_conflict")
    throw new Error("An earlier Submit here did make a task, so these edits were not sent. Go back to find it.");
  if (error.isPassing) error.message += ". Submit again from this dialog, which never makes a second task.";
  throw error;
}

function compose() {
  const kind = h(
    "select",
    Object.entries(KINDS).map(([value, label]) => h("option", { value }, label)),
  );
  const name = h("input", { required: true, spellcheck: "false" });
  const params = h("textarea.code", { rows: 5, spellcheck: "false" }, "{}");
  const idempotency_key = randomId(); // however often Submit is pressed, this dialog makes one task
  ask({
    title: "New task",
    body: [field("Ask for", kind), field("Name or text", name), field("Params, as JSON", params)],
    verb: "Submit",
    async send() {
      const asked = { [kind.value]: name.value.trim(), params: jsonIn(params, "params"), idempotency_key };
      const task = await post("v1/tasks", asked).catch(advise);
      location.hash = taskHref(task.task_id);
      return "Submitted.";
    },
  });
}

// Submitting a task by hand.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, field } from "./actions.js";
import { jsonIn } from "./params.js";
import { taskHref } from "./widgets.js";

const KINDS = { capability: "A capability", workflow: "A workflow", request: "Free text" };

export const submitButton = () => h("button", { onclick: compose }, "New task");

function compose() {
  const kind = h(
    "select",
    Object.entries(KINDS).map(([value, label]) => h("option", { value }, label)),
  );
  const name = h("input", { required: true, spellcheck: "false" });
  const params = h("textarea.code", { rows: 5, spellcheck: "false" }, "{}");
  ask({
    title: "New task",
    body: [field("Ask for", kind), field("Name or text", name), field("Params, as JSON", params)],
    verb: "Submit",
    async send() {
      const task = await post("v1/tasks", { [kind.value]: name.value.trim(), params: jsonIn(params, "params") });
      location.hash = taskHref(task.task_id);
      return "Submitted.";
    },
  });
}

// The tasks that a task's agents have called. Why it waits, or failed, is often in one of them.

import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { badge, card, table, taskHref } from "./widgets.js";

export function calls({ task, calls: shown, calls_left_out: more }) {
  const row = ({ task_id: id, name, status, step_id }) => [
    id,
    h("a.name", { href: taskHref(id) }, name),
    badge(status),
    step_id,
  ];
  const all = h("a", { href: withQuery("#/tasks", { trace: task.trace_id }) }, "See every task of this trace.");
  return (
    shown.length > 0 &&
    card(
      "Nested calls",
      "Latest first",
      table("calls", ["Call", "Status", "From step"], shown.map(row)),
      more > 0 && h("p.note", `And ${number(more)} more. `, all),
    )
  );
}

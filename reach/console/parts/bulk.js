// Cancelling, retrying or rerunning every task that the filters match. It acts on those that it counted, and no others.

import { page, path, post } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { count, explain, number } from "../lib/format.js";
import { form, open } from "./actions.js";
import { taskHref } from "./widgets.js";

const FINAL = ["SUCCEEDED", "FAILED", "TERMINATED"];
const AT_ONCE = 4;
const MOST_NAMED = 100;
const ACTIONS = {
  cancel: {
    verb: "Cancel",
    done: "Cancelled",
    fits: (status) => !FINAL.includes(status),
    effect: "Each unfinished task ends, and its running attempts are dropped.",
  },
  retry: {
    verb: "Retry",
    done: "Retried",
    fits: (status) => status === "FAILED",
    effect: "The failed steps of each failed task run again.",
  },
  rerun: {
    verb: "Rerun",
    done: "Reran",
    fits: (status) => FINAL.includes(status),
    effect: "Each finished task's input becomes a new task. One that reached an at-most-once capability is left out.",
  },
};

export function bulkButtons(wanted, caller) {
  const offered = Object.entries(ACTIONS).filter(
    ([name, { fits }]) =>
      (!wanted.status || fits(wanted.status.toUpperCase())) && (name !== "rerun" || caller.role !== "operator"),
  );
  const button = ([name, { verb }]) =>
    h("button", { "data-key": name, onclick: () => ask(name, wanted) }, `${verb} all…`);
  return Object.keys(wanted).length > 0 && offered.map(button);
}

async function ask(name, wanted) {
  const { verb, done, effect } = ACTIONS[name];
  const body = h("div");
  const dialog = open(`${verb} all that match`, body);
  const close = (label) => h("button", { type: "button", onclick: () => dialog.close() }, label);
  const tell = (label, ...parts) => morph(body, parts, h("div.buttons", close(label)));
  const ids = new Set();
  try {
    for (let cursor = ""; cursor !== null && dialog.open; ) {
      tell("Back", h("p", `Counting… ${number(ids.size)} so far.`));
      const { rows, next } = await page("v1/tasks", { ...wanted, applies: name, limit: 1000, cursor });
      for (const row of rows) ids.add(row.task_id);
      cursor = next;
    }
  } catch (error) {
    return tell("Back", h("p.problem", { role: "alert" }, explain(error)));
  }
  if (!ids.size) return tell("Back", h("p", `None of the matching tasks is one to ${name}.`));

  async function send() {
    const outcome = { done: 0, leftOut: [] };
    const show = () => tell("Stop", h("progress", { max: ids.size, value: outcome.done + outcome.leftOut.length }));
    // A retried task joins the back of its session's line, so retries go one by one, oldest first.
    const [left, atOnce] = name === "retry" ? [[...ids].reverse().values(), 1] : [ids.values(), AT_ONCE];
    async function work() {
      for (let next; dialog.open && !outcome.outage && !(next = left.next()).done; show()) {
        try {
          await post(path`v1/tasks/${next.value}/${name}`);
          outcome.done++;
        } catch (error) {
          outcome.leftOut.push([next.value, error]);
          if (error.isPassing) outcome.outage = error;
        }
      }
    }
    show();
    await Promise.all(Array.from({ length: atOnce }, work));
    tell("Close", h("p", `${done} ${number(outcome.done)} of ${count(ids.size, "task")}.`), troubles(outcome));
  }
  const button = h(name === "cancel" ? "button.danger" : "button.primary", `${verb} ${count(ids.size, "task")}`);
  const fields = h("p", `${effect} Nested calls are passed over.`);
  morph(body, form({ fields, before: close("Back"), button, send }));
}

function troubles({ leftOut, outage }) {
  const line = ([id, error]) => h("li", h("a.id", { href: taskHref(id), target: "_blank" }, id), " ", error.message);
  return [
    outage && h("p.problem", { role: "alert" }, `It stopped early. ${explain(outage)}`),
    leftOut.length > 0 && [
      h("h3", `Left out: ${number(leftOut.length)}`),
      h("ul.left-out", leftOut.slice(0, MOST_NAMED).map(line)),
    ],
  ];
}

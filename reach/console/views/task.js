// One task, live: where it stands, its graph, where its time went, and why.

import { getExact, path, post, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, count, dollars, duration, number, sentence, withCode } from "../lib/format.js";
import { changed, live } from "../lib/live.js";
import { ask, field } from "../parts/actions.js";
import { calls } from "../parts/calls.js";
import { graph } from "../parts/graph.js";
import { loadStep, stepPanel, tally } from "../parts/step.js";
import { story } from "../parts/story.js";
import { stream } from "../parts/stream.js";
import { sendSignal, waitNotices } from "../parts/waits.js";
import { waterfall } from "../parts/waterfall.js";
import {
  agentLink,
  badge,
  card,
  empty,
  facts,
  failure,
  few,
  heading,
  json,
  labelled,
  loading,
  notice,
  taskLink,
} from "../parts/widgets.js";
import { whyWaiting } from "./handover.js";

const AT_A_LIMIT = "it is behind other steps, at a limit of that agent, of its quota or of this tenant";

export function task({ id, caller, signal }) {
  const page = h("div.stack", heading("Task"), loading());
  let chosen = null;
  const open = (stepId, first = 0) => {
    chosen = stepId && { id: stepId, first };
    changed();
  };
  const toggle = (stepId) => open(chosen?.id === stepId ? null : stepId);
  const jumpTo = (stepId) => {
    open(stepId);
    page.querySelector(".graph").scrollIntoView();
  };
  async function load() {
    const [trace, opened] = await Promise.all([getExact(path`v1/tasks/${id}/trace`), chosen && loadStep(id, chosen)]);
    return { ...trace, opened };
  }
  const streamed = stream(id, signal, () => redraw());
  const { redraw } = live(page, signal, {
    load,
    render: (trace) => [
      heading(h("bdi", trace.task.name), badge(trace.task.status), h("span.gap"), actions(trace)),
      summary(trace),
      notices(trace, caller),
      streamed(trace),
      card(
        "Graph",
        "Choose a step to see its params and result",
        graph(trace, trace.opened?.step.step_id, toggle),
        trace.opened && stepPanel(trace.opened, trace.graph, open),
      ),
      waterfall(trace, jumpTo),
      calls(trace),
      h("div.halves", story(trace), payloads(trace)),
    ],
    everyMs: (trace) => (trace.task.ended_at ? 5000 : 1000),
    refused: (error) => [heading("Task"), error.status === 404 ? missing(id, caller) : failure(error)],
  });
  return [page];
}

const missing = (id, caller) =>
  empty(
    "There is no such task",
    h("code", id),
    ` may have expired or been deleted${caller.seesAll ? "" : ", or be someone else's"}. An id must be given in full. `,
    h("a", { href: "#/tasks" }, "See all tasks."),
  );

const summary = ({ task, owner, session_id, caller_id, now }) =>
  facts({
    Task: h("span.id", task.task_id),
    Submitted: clock(task.created_at),
    [task.ended_at ? "Took" : "So far"]: duration((task.ended_at ?? now) - task.created_at),
    By: owner || null,
    "Called from": caller_id && taskLink(caller_id),
    Tenant: task.tenant !== (owner || "default") && h("bdi", task.tenant),
    Cost: task.usage.cost_usd > 0 && dollars(task.usage.cost_usd),
    Tokens: tokens(task.usage),
    Session: session_id && h("bdi", session_id),
    Trace: h("a.id", { href: withQuery("#/tasks", { trace: task.trace_id }) }, task.trace_id),
  });

const tokens = ({ input_tokens: input, output_tokens: output }) =>
  input + output > 0 && `${number(input)} in, ${number(output)} out`;

const isGoing = ({ task, stopped }) => !task.ended_at && !stopped;

const actions = (trace) => [
  isGoing(trace) && h("button", { "data-key": "signal", onclick: () => sendSignal(trace.task) }, "Signal…"),
  isGoing(trace) && h("button", { "data-key": "cancel", onclick: () => cancel(trace) }, "Cancel task"),
  trace.task.status === "FAILED" && h("button", { "data-key": "retry", onclick: () => retry(trace) }, "Retry"),
];

/** With `retries`, the gateway acts on no later run than the one shown. */
const actOn = ({ task, retries }, verb, query) =>
  post(withQuery(path`v1/tasks/${task.task_id}/${verb}`, { retries: String(retries), ...query }));

function retry(trace) {
  const budget = h("input", { type: "number", min: 0, step: "any", value: trace.budget_usd });
  const isOverBudget = trace.budget_usd !== null && trace.task.error.code === "budget_exceeded";
  ask({
    title: "Retry this task?",
    body: [
      h("p", "What failed, or was skipped by a failure, runs again. Other results are kept."),
      isOverBudget && field("The task's budget, in dollars", budget, "What it has already spent counts against this."),
    ],
    verb: "Retry",
    async send() {
      const { status } = await actOn(trace, "retry", { budget_usd: isOverBudget && budget.value });
      return status === "FAILED" ? "It was retried, and has failed again." : "It runs again.";
    },
  });
}

const cancel = (trace) =>
  ask({
    title: "Cancel this task?",
    body: h("p", "Nothing more starts, and running attempts are cut off. This cannot be undone."),
    verb: "Cancel task",
    danger: true,
    send: () => actOn(trace, "cancel").then(() => "Cancelled."),
  });

/** Why it failed, or what it waits for. */
function notices({ task, stopped, handovers, handovers_left_out, spans, events, starts_at }, caller) {
  const person = ({ handover_id, task_id = task.task_id, step_id, reason }) =>
    notice(
      handover_id,
      "person",
      h(
        "p",
        task_id === task.task_id ? ["Step ", h("span.name", step_id)] : "A call below it",
        ` waits for a person. ${whyWaiting(reason, stopped)}`,
      ),
      caller.seesAll && h("a.button.primary", { href: path`#/inbox/${handover_id}` }, "Decide"),
    );
  const latest = [...new Map(events.map((event) => [event.step_id, event])).values()];
  const queued = new Set(spans.filter((span) => span.kind === "queue" && !span.ended_at).map((span) => span.step_id));
  const held = Map.groupBy(
    latest.filter((event) => event.type === "routed" && event.status === "WAITING" && queued.has(event.step_id)),
    (event) => event.agent_id,
  );
  const stuck = ([{ step_id, agent_id, waits = AT_A_LIMIT }, ...others]) => {
    const who = ["Step ", h("span.name", step_id), others.length ? " and others wait" : " waits"];
    return notice(agent_id, "warn", h("p", who, " for ", agentLink(agent_id), `: ${waits}.`));
  };
  const cutShort = Object.entries(task.steps).filter(
    ([, { status, progress }]) => progress?.succeeded > 0 && ["FAILED", "TERMINATED"].includes(status),
  );
  const partly = ([id, { progress }]) =>
    notice(`items ${id}`, "warn", h("p", "Step ", h("span.name", id), `: ${tally(progress)}.`));
  const awaitsTurn = !task.ended_at && events.at(-1)?.type === "waiting_for_turn";
  const warning = (text) => notice("warning", "warn", h("p", text));
  return [
    task.error && notice("error", "bad", h("p", withCode(task.error))),
    stopped && !task.ended_at && notice("stopped", "warn", h("p", `${sentence(stopped.message)} Nothing more starts.`)),
    few("unfinished step", cutShort.map(partly)),
    starts_at && notice("later", "warn", h("p", `It was submitted to start on ${clock(starts_at)}.`)),
    awaitsTurn && notice("turn", "warn", h("p", "It waits for its turn, behind an earlier task of its session.")),
    waitNotices(task),
    few("handover", [...handovers, ...(task.nested_handovers ?? [])].map(person), handovers_left_out),
    few("agent", [...held.values()].map(stuck)),
    few("warning", task.warnings.map(warning)),
  ];
}

const payloads = ({ task, request, params, metadata, edits, edits_left_out }) =>
  card(
    "Input and result",
    null,
    h(
      "div.body",
      request !== null && labelled("Request", h("p.text", request)),
      labelled(edits.length ? "Params as submitted" : "Params", json(params)),
      edits.map((edit) =>
        labelled(`Params of ${edit.step_id}`, h("p.muted", `${edit.by} edited ${edit.edited.join(", ")}.`), json(edit.params)),
      ),
      edits_left_out > 0 && h("p.muted", `And ${count(edits_left_out, "more edited step")}; open them in the graph.`),
      Object.keys(metadata).length > 0 && labelled("Metadata", json(metadata)),
      labelled(
        "Result",
        task.status === "SUCCEEDED" || task.result !== null
          ? json(task.result)
          : h("p.muted", task.ended_at ? "None." : "Not yet."),
      ),
    ),
  );

// One task, live: where it stands, its graph, where its time went, and why.

import { getExact, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, count, dollars, duration, explain, number, sentence } from "../lib/format.js";
import { changed, live } from "../lib/live.js";
import { ask } from "../parts/actions.js";
import { graph } from "../parts/graph.js";
import { loadStep, stepPanel, tally } from "../parts/step.js";
import { story } from "../parts/story.js";
import { stream } from "../parts/stream.js";
import { sendSignal, waitNotices } from "../parts/waits.js";
import { waterfall } from "../parts/waterfall.js";
import { agentLink, badge, card, empty, facts, failure, heading, json, labelled, loading } from "../parts/widgets.js";
import { whyWaiting } from "./handover.js";

const MOST_NOTICES = 5;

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

const summary = ({ task, owner, session_id, now }) =>
  facts({
    Task: h("span.id", task.task_id),
    Submitted: clock(task.created_at),
    [task.ended_at ? "Took" : "So far"]: duration((task.ended_at ?? now) - task.created_at),
    By: owner || null,
    Tenant: task.tenant !== (owner || "default") && h("bdi", task.tenant),
    Cost: task.usage.cost_usd > 0 && dollars(task.usage.cost_usd),
    Session: session_id && h("bdi", session_id),
    Trace: h("span.id", task.trace_id),
  });

const isGoing = ({ task, stopped }) => !task.ended_at && !stopped;

const actions = (trace) => [
  isGoing(trace) && h("button", { "data-key": "signal", onclick: () => sendSignal(trace.task) }, "Signal…"),
  action(trace),
];

/** With `retries`, the gateway acts on no later run than the one shown. */
function action(trace) {
  const { task_id: id, status } = trace.task;
  const button = (label, verb, done, question) => {
    const send = () => post(path`v1/tasks/${id}/${verb}?retries=${trace.retries}`).then(() => done);
    return h("button", { "data-key": verb, onclick: () => ask({ ...question, verb: label, send }) }, label);
  };
  if (status === "FAILED") {
    const body = h("p", "What failed, or was skipped by a failure, runs again. Other results are kept.");
    return button("Retry", "retry", "It runs again.", { title: "Retry this task?", body });
  }
  const body = h("p", "Nothing more starts, and running attempts are cut off. This cannot be undone.");
  const question = { title: "Cancel this task?", body, danger: true };
  return isGoing(trace) && button("Cancel task", "cancel", "Cancelled.", question);
}

/** The first few, and the rest behind a line that counts them. `unsent` more are not in the trace. */
function few(noun, all, unsent = 0) {
  const rest = all.slice(MOST_NOTICES);
  const summary = h("summary", `And ${count(rest.length + unsent, `more ${noun}`)}`);
  const beyond = unsent > 0 && h("p.muted", `${number(unsent)} of them are only in the Inbox.`);
  return [
    all.slice(0, MOST_NOTICES),
    rest.length > 0 && h("details.more", { "data-key": noun }, summary, h("div.stack", rest, beyond)),
  ];
}

/** Why it failed, or what it waits for. */
function notices({ task, stopped, handovers, handovers_left_out, spans, events }, caller) {
  const notice = (key, tone, ...body) => h("div.notice", { "data-key": key, "data-tone": tone }, body);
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
    latest.filter((event) => event.waits && queued.has(event.step_id)),
    (event) => event.agent_id,
  );
  const stuck = ([{ step_id, agent_id, waits }, ...others]) => {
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
    task.error && notice("error", "bad", h("p", explain(task.error))),
    stopped && !task.ended_at && notice("stopped", "warn", h("p", `${sentence(stopped.message)} Nothing more starts.`)),
    few("unfinished step", cutShort.map(partly)),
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

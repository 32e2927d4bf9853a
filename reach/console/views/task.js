// One task, live: where it stands, its graph, where its time went, and why.

import { getExact, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, count, dollars, duration, explain, number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ask } from "../parts/actions.js";
import { graph } from "../parts/graph.js";
import { story } from "../parts/story.js";
import { stream } from "../parts/stream.js";
import { sendSignal, waitNotices, waitWords } from "../parts/waits.js";
import { waterfall } from "../parts/waterfall.js";
import { agentLink, badge, card, empty, facts, failure, heading, json, labelled, loading } from "../parts/widgets.js";
import { REASONS } from "./handover.js";

const MOST_NOTICES = 5;

export function task({ id, caller, signal }) {
  const page = h("div.stack", heading("Task"), loading());
  let chosen = null;
  const choose = (stepId) => {
    chosen = chosen === stepId ? null : stepId;
    redraw();
  };
  const streamed = stream(id, signal, () => redraw());
  const { redraw } = live(page, signal, {
    load: () => getExact(path`v1/tasks/${id}/trace`),
    render: (trace) => [
      heading(h("bdi", trace.task.name), badge(trace.task.status), h("span.gap"), actions(trace.task)),
      summary(trace),
      notices(trace, caller),
      streamed(trace),
      card("Graph", "Choose a step to see its result", graph(trace, chosen, choose), step(trace, chosen)),
      waterfall(trace),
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

const actions = (task) => [
  !task.ended_at && h("button", { "data-key": "signal", onclick: () => sendSignal(task) }, "Signal…"),
  action(task),
];

function action({ task_id: id, status, ended_at }) {
  const button = (label, verb, done, question) => {
    const send = () => post(path`v1/tasks/${id}/${verb}`).then(() => done);
    return h("button", { "data-key": verb, onclick: () => ask({ ...question, verb: label, send }) }, label);
  };
  if (status === "FAILED") {
    const body = h("p", "What failed, or was skipped by a failure, runs again. Other results are kept.");
    return button("Retry", "retry", "It runs again.", { title: "Retry this task?", body });
  }
  const body = h("p", "Nothing more starts, and running attempts are cut off. This cannot be undone.");
  return !ended_at && button("Cancel task", "cancel", "Cancelled.", { title: "Cancel this task?", body, danger: true });
}

function items({ total, succeeded, failed }) {
  const others = Object.entries({ failed, unfinished: total - succeeded - failed }).filter(([, some]) => some > 0);
  const parts = others.map(([state, some]) => `, ${number(some)} ${state}`);
  return `${number(succeeded)} of ${count(total, "item")} succeeded${parts.join("")}`;
}

/** Why it failed, or what it waits for. */
function notices({ task, handovers, spans, events }, caller) {
  const notice = (key, tone, ...body) => h("div.notice", { "data-key": key, "data-tone": tone }, body);
  const person = ({ handover_id, step_id, reason }) =>
    notice(
      handover_id,
      "person",
      h("p", "Step ", h("span.name", step_id), ` waits for a person. ${REASONS[reason].why}`),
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
    notice(`items ${id}`, "warn", h("p", "Step ", h("span.name", id), `: ${items(progress)}.`));
  const awaitsTurn = !task.ended_at && events.at(-1)?.type === "waiting_for_turn";
  const more = task.warnings.length - MOST_NOTICES;
  return [
    task.error && notice("error", "bad", h("p", explain(task.error))),
    cutShort.slice(0, MOST_NOTICES).map(partly),
    awaitsTurn && notice("turn", "warn", h("p", "It waits for its turn, behind an earlier task of its session.")),
    waitNotices(task),
    handovers.slice(0, MOST_NOTICES).map(person),
    [...held.values()].slice(0, MOST_NOTICES).map(stuck),
    task.warnings.slice(0, MOST_NOTICES).map((text) => notice("warning", "warn", h("p", text))),
    more > 0 && h("p.muted", `And ${count(more, "more warning")}.`),
  ];
}

function step({ task, graph: nodes }, id) {
  const node = nodes.find((each) => each.step_id === id);
  if (!node || !Object.hasOwn(task.steps, id)) return null;
  const { status, agent_id, agent_version, attempts, progress, rounds, error, result } = task.steps[id];
  return h(
    "div.body.step",
    facts({
      Step: h("span.name", id),
      Status: badge(status),
      Agent: agent_id && agentLink(agent_id),
      Version: agent_version ? h("bdi", agent_version) : null,
      Attempts: attempts || null,
      Checkpoints: task.steps[id].checkpoints,
      "Waits for": task.steps[id].waiting && waitWords(task.steps[id].waiting),
      Items: progress && items(progress),
      Rounds: rounds,
      After: node.depends_on.join(", ") || null,
    }),
    error && h("p.cause", explain(error)),
    (status === "SUCCEEDED" || result !== null) && json(result),
  );
}

const payloads = ({ task, request, params, metadata }) =>
  card(
    "Input and result",
    null,
    h(
      "div.body",
      request !== null && labelled("Request", h("p.text", request)),
      labelled("Params", json(params)),
      Object.keys(metadata).length > 0 && labelled("Metadata", json(metadata)),
      labelled(
        "Result",
        task.status === "SUCCEEDED" || task.result !== null
          ? json(task.result)
          : h("p.muted", task.ended_at ? "None." : "Not yet."),
      ),
    ),
  );

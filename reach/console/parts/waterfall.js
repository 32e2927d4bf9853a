// Where a task's time went: a bar for each attempt, and for each wait on a person and each suspension.

import { h } from "../lib/dom.js";
import { count, duration, number, words } from "../lib/format.js";
import { stepLink } from "./step.js";
import { badge, card, empty, toneOf } from "./widgets.js";

const UNDER_WAY = { queue: "queued", attempt: "running", person: "need_handover", wait: "waiting" };
const DECISIONS = { resume: "resumed", complete: "completed", reject: "rejected", expire: "expired" };

export function waterfall({ spans, spans_left_out, unstarted_left_out, task, now }, open) {
  if (!spans.length)
    return card("Waterfall", null, empty("Nothing has started", "No step has gone to an agent or a person."));
  const [began, ended] = [task.created_at, task.ended_at ?? now];
  const part = (ms) => `${(100 * ms) / Math.max(ended - began, 1)}%`;
  const bar = (kind, from, to) =>
    h(`span.${kind}`, { style: `--from: ${part(from - began)}; width: ${part(to - from)}` });

  function row(span) {
    const [state, last] = [span.outcome ?? UNDER_WAY[span.kind], span.ended_at ?? ended];
    const isWork = ["queue", "attempt"].includes(span.kind);
    const who = { person: "a person", wait: "suspended" }[span.kind] ?? span.agent_id;
    const [, round] = span.step_id.match(/.*@(\d+)/) ?? [];
    const started = span.started_at ?? last;
    return h(
      "li.span",
      { "data-key": `${span.step_id} ${span.queued_at}` },
      h(
        "div.who",
        stepLink(span.step_id, open),
        h("small", who, round && `, round ${round}`, span.attempt > 1 && `, attempt ${span.attempt}`),
      ),
      h(
        "div.track",
        { "data-tone": span.kind === "person" ? "person" : toneOf(state) },
        started > span.queued_at && bar("queued", span.queued_at, started),
        span.started_at && bar("worked", started, last),
      ),
      h(
        "div.figure",
        span.started_at && duration(span.agent_ms ?? last - started),
        isWork && h("small", `${duration(started - span.queued_at)} queued`),
        span.checkpoints > 0 && h("small", count(span.checkpoints, "checkpoint")),
      ),
      h("div.outcome", badge(state, span.kind === "queue" && span.ended_at ? "never started" : DECISIONS[state])),
      span.note && h(isWork ? "p.cause" : "p.remark", span.kind === "person" ? span.note.replace(/^\w+/, words) : span.note),
    );
  }

  const leftOut = [
    `Not shown: ${number(spans_left_out - unstarted_left_out)} that started, and ${number(unstarted_left_out)} that did not.`,
    " Choose a step in the graph to open any of its items.",
  ];
  const axis = h(
    "div.axis",
    { "aria-hidden": "true" },
    h(
      "div",
      [0, 0.5, 1].map((at) => h("span", duration(at * (ended - began)))),
    ),
  );
  return card(
    "Waterfall",
    h("span.legend", h("i.queued"), "in a queue", h("i.worked"), "running, suspended or with a person"),
    axis,
    h("ol.spans", spans.map(row)),
    spans_left_out > 0 && h("p.note", leftOut),
  );
}

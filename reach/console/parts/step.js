// The step that is open under the graph: its params, its result, and its items, rounds or steps.

import { getExact, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, withCode } from "../lib/format.js";
import { waitWords } from "./waits.js";
import { agentLink, badge, facts, json, labelled, stateName, toneOf } from "./widgets.js";

/** How a step's parts stand, as in "1 succeeded, 4 failed". */
export function tally({ total, finished, succeeded, failed }) {
  const counts = { succeeded, failed, skipped: finished - succeeded - failed, unfinished: total - finished };
  const said = Object.entries(counts).filter(([, some]) => some > 0);
  return said.map(([state, some]) => `${number(some)} ${state}`).join(", ") || "no items";
}

/** Null for a step that is not there: a plan replaces the step that made it, and a retry removes items. */
export const loadStep = (taskId, { id, first }) =>
  getExact(path`v1/tasks/${taskId}/trace/${id}?first=${first}`).catch((error) => {
    if (error.code !== "step_not_found") throw error;
    return null;
  });

export const stepLink = (id, open) => h("button.link.name", { onclick: () => open(id) }, id);

export function stepPanel({ step, parent, parts }, nodes, open) {
  const { step_id: id, status, agent_id, agent_version, attempts, progress, rounds, error, params, result } = step;
  return h(
    "div.body.step",
    facts({
      Step: h("span.name", id),
      "Part of": parent && stepLink(parent, open),
      Status: badge(status),
      Agent: agent_id && agentLink(agent_id),
      Version: agent_version ? h("bdi", agent_version) : null,
      Attempts: attempts || null,
      Checkpoints: step.checkpoints,
      Suspended: step.waiting && waitWords(step.waiting),
      [parts?.kind === "step" ? "Steps" : "Items"]: progress && tally(progress),
      Rounds: rounds,
      After: nodes.find((node) => node.step_id === id)?.depends_on.join(", ") || null,
    }),
    error && h("p.cause", withCode(error)),
    parts && partList(id, parts, open),
    h(
      "div.halves",
      params !== null && labelled("Params", json(params)),
      (status === "SUCCEEDED" || result !== null) && labelled("Result", json(result)),
    ),
  );
}

function partList(id, { kind, total, first, page_size: size, rows }, open) {
  const part = ({ step_id, status }, index) =>
    h(
      "button.small",
      { "data-key": step_id, "data-tone": toneOf(status), onclick: () => open(step_id) },
      kind === "round" ? `Round ${first + index + 1}` : step_id,
      h("small", ` ${stateName(status)}`),
    );
  const page = (_, index) => {
    const from = index * size;
    const label = `${number(from + 1)} to ${number(Math.min(from + size, total))} of ${number(total)}`;
    return h("option", { value: from, selected: from === first }, label);
  };
  const onchange = (event) => open(id, Number(event.target.value));
  const pages = Array.from({ length: Math.ceil(total / size) }, page);
  return h(
    "div.parts",
    { "data-key": id },
    total > size && h("select", { "aria-label": `Which ${kind}s`, onchange }, pages),
    rows.map(part),
  );
}

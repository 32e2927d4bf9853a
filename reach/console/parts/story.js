// What the bars cannot say: why each agent was chosen, and who decided what.

import { h } from "../lib/dom.js";
import { clock, count, duration, explain, words } from "../lib/format.js";
import { pretty } from "../lib/json.js";
import { agentLink, card, meter, stateName } from "./widgets.js";

const PLANNERS = { matcher: "the matcher", model: "the model", cache: "a cached answer of the model" };
const DECISIONS = { resume: "Resumed", complete: "Completed", reject: "Rejected", expire: "Expired" };
const WAITS = {
  throttled: "was throttled, which spends no retry",
  busy: "found the agent still at work on this call, which spends no retry",
};

const TELL = {
  routed: ({ agent_id, lost, waits, route }) => [
    waits ? "Waits for " : "Routed to ",
    agentLink(agent_id),
    waits ? `: ${waits}` : !Object.keys(lost).length && ", the only candidate",
    route !== undefined && h("span.muted", ` (route ${route + 1})`),
    h(
      "ul",
      Object.entries(lost).map(([id, why]) => h("li", "Not ", h("span.name", id), `: ${why}`)),
    ),
  ],
  planned: ({ by, scores = [] }) => [
    `Planned by ${PLANNERS[by]}`,
    h(
      "ul.scores",
      scores.map(({ capability, score }) =>
        h("li", h("span.name", capability), meter(score, "busy"), score.toFixed(2)),
      ),
    ),
  ],
  decided: ({ decision, by, edited }) =>
    `${DECISIONS[decision]} by ${by}${edited ? `, who edited ${edited.join(", ")}` : ""}`,
  handed_over: ({ reason }) => `Handed to a person: ${words(reason)}`,
  retrying: ({ attempt, outcome, delay_ms }) =>
    `Attempt ${attempt} ${WAITS[outcome] ?? "failed"}; the next is in ${duration(delay_ms)}`,
  waiting_for_turn: () => "Waits for an earlier task of its session",
  rerouting: ({ agent_id }) => `Left ${agent_id}`,
  expanded: ({ size }) => `Became ${count(size, "step")}`,
  deferred: () => "The agent will reply later",
  released: () => "Its agent has room again",
  rescued: () => "Its message was lost, and was sent again",
  progress: ({ data }) => ["Progress: ", h("code", pretty(data, 0).replace(/^(.{300}).+/s, "$1…"))],
  feedback: ({ rating, by }) => `Rated ${rating} by ${by}`,
  reopened: ({ by }) => `Retried by ${by}`,
  stopped: ({ by }) => (by ? `Stopped by ${by}` : "Stopped"),
  task_ended: ({ status }) => `The task ended: ${stateName(status)}`,
};

const plainly = ({ type }) => type[0].toUpperCase() + words(type).slice(1);

export function story({ events, events_left_out, task }) {
  const line = (event) =>
    h(
      "li",
      { "data-key": event.id },
      h("time", { title: clock(event.at) }, `+${duration(event.at - task.created_at)}`),
      h(
        "div",
        event.step_id && [h("span.tag", event.step_id), " "],
        (TELL[event.type] ?? plainly)(event),
        event.error && h("p.cause", explain(event.error)),
      ),
    );
  return card(
    "What happened",
    events_left_out > 0 && `Without the first ${count(events_left_out, "event")}`,
    h("ol.story", events.map(line)),
  );
}

// What the bars cannot say: why each agent was chosen, and who decided what.

import { h } from "../lib/dom.js";
import { capital, clock, count, duration, withCode } from "../lib/format.js";
import { card, meter } from "./widgets.js";

const bar = ({ capability, score }) => h("li", h("span.name", capability), meter(score, "busy"), score.toFixed(2));

/** The gateway words each event. A plan's details are its scores, which are drawn. */
const tell = ({ sentence: { text, details }, scores }) => [
  capital(text),
  scores
    ? h("ul.scores", scores.map(bar))
    : h(
        "ul",
        details.map((detail) => h("li", capital(detail))),
      ),
];

export function story({ events, events_left_out, task }) {
  const line = (event) =>
    h(
      "li",
      { "data-key": event.id },
      h("time", { title: clock(event.at) }, `+${duration(event.at - task.created_at)}`),
      h(
        "div",
        event.step_id && [h("span.tag", event.step_id), " "],
        tell(event),
        event.error && h("p.cause", withCode(event.error)),
      ),
    );
  return card(
    "What happened",
    events_left_out > 0 && `${count(events_left_out, "event")} not shown`,
    h("ol.story", events.map(line)),
  );
}

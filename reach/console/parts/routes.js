// Routes: each agent's real share as a bar, with a mark where its weight would put it.

import { h } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { agentLink, card, empty } from "./widgets.js";

export const routes = (rows) =>
  card(
    "Routes",
    rows.length > 0 && "Real shares among the latest 500 tasks, since any route last changed",
    rows.length
      ? h("div.routes", rows.map(route))
      : empty("No routes", "Each step goes to the able agent with the highest priority, then the lowest load."),
  );

const route = (row) =>
  h(
    "div.route",
    h(
      "h3",
      h("span.name", row.capability),
      row.when && h("span.muted", "when ", h("code", row.when)),
      row.adaptive && h("span.tag", "adaptive"),
      h("span.muted", row.steps ? count(row.steps, "step") : "no steps counted"),
    ),
    row.agents.map(share),
  );

const share = ({ agent_id, meant, real, fallback }) =>
  h(
    "div.share",
    agentLink(agent_id),
    h(
      "span.meter",
      { "data-tone": meant ? "busy" : "warn" },
      h("span", { style: `width: ${real * 100}%` }),
      meant > 0 && h("i", { style: `left: ${meant * 100}%` }),
    ),
    h("strong", percent(real)),
    h("span.muted", !meant && fallback ? "fallback" : `set to ${percent(meant)}`),
  );

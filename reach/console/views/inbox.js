// The steps that wait for a person, oldest first, beside the one being decided.

import { page, path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parse, pretty } from "../lib/json.js";
import { live } from "../lib/live.js";
import { ago, empty, heading, loading } from "../parts/widgets.js";
import { badges, handover } from "./handover.js";

const glimpse = (params) => pretty(params, 1).slice(1, -1).replace(/\s+/g, " ").slice(0, 300) || "no params";

export function inbox({ id, query: { cursor }, signal }) {
  const list = h("section.card.waiting", { "aria-label": "Open handovers" }, loading());
  const item = (row) =>
    h(
      "li",
      { "data-key": row.handover_id },
      h(
        "a",
        {
          href: withQuery(path`#/inbox/${row.handover_id}`, { cursor }),
          "aria-current": row.handover_id === id && "true",
        },
        h("span.name", row.capability, row.tenant !== "default" && ` for ${row.tenant}`),
        badges(row),
        h("small.clipped", glimpse(row.params)),
        h("small", ago(row.created_at)),
      ),
    );
  const link = (label, from) => h("a.button", { href: withQuery("#/inbox", { cursor: from }) }, label);
  live(list, signal, {
    load: () => page("v1/handovers", { limit: 25, cursor }, parse),
    render: ({ rows, next }) => [
      rows.length
        ? h("ul", rows.map(item))
        : empty(
            cursor ? "No newer handovers" : "Nothing waits for a person",
            "Approvals, agents' requests for a person and unknown outcomes arrive here.",
          ),
      (cursor || next) && h("footer", cursor && link("Oldest", null), next && link("Newer", next)),
    ],
  });
  return [heading("Inbox"), h(id ? "div.inbox.deciding" : "div.inbox", list, id ? handover(id, signal) : null)];
}

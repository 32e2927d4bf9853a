// Each tenant's spend against its budget, its backlog and its running attempts.

import { get, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dollars, number, percent } from "../lib/format.js";
import { changed, live } from "../lib/live.js";
import { empty, heading, loading, meter, table } from "../parts/widgets.js";

const MOST_ROWS = 100;
const NEARLY_SPENT = 0.8;

function budget({ budget_usd, budget_used, reserved_usd, per }) {
  if (budget_usd == null) return h("span.muted", "none");
  const tone = budget_used >= 1 ? "bad" : budget_used >= NEARLY_SPENT ? "warn" : "good";
  const words = `${percent(Math.round(budget_used * 1e6) / 1e6)} of ${dollars(budget_usd)} a ${per}`;
  const aside = budget_used >= 1 ? "new tasks are refused" : reserved_usd > 0 && `${dollars(reserved_usd)} reserved`;
  return h("div.budget", meter(budget_used, tone), h("small", h("span", words), aside && h("span", aside)));
}

const row = (each) => [
  each.tenant,
  h("bdi.name", each.tenant),
  [dollars(each.spent_usd), h("small", each.per === "day" ? "today" : "this month")],
  budget(each),
  number(each.waiting),
  [number(each.running), each.max_running && h("small", `of ${number(each.max_running)}`)],
  number(each.weight),
];

export function tenants({ signal }) {
  const list = h("section.card", { "aria-label": "Tenants" }, loading());
  const search = h("input", { type: "search", placeholder: "Find a tenant", "aria-label": "Find a tenant" });
  search.addEventListener("input", changed);
  const nobody = () =>
    search.value
      ? empty("No tenant has that in its name")
      : empty("No tenants yet", "One appears here while it has work, once it has spent, or if the fleet file names it.");
  live(list, signal, {
    load: () => get(withQuery("v1/tenants", { containing: search.value.trim(), limit: MOST_ROWS + 1 })),
    render: (rows) => [
      rows.length
        ? table("tenants", ["Tenant", "#Spent", "Budget", "#Backlog", "#Running", "#Weight"], rows.slice(0, MOST_ROWS).map(row))
        : nobody(),
      rows.length > MOST_ROWS && h("footer.muted", `These are the first ${MOST_ROWS}. Search for any other.`),
    ],
  });
  return [heading("Tenants", h("span.gap"), search), list];
}

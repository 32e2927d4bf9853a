// Finding tasks: by id, or in a filtered list.

import { page, withQuery } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { dollars, duration, now, withCode } from "../lib/format.js";
import { live } from "../lib/live.js";
import { bulkButtons } from "../parts/bulk.js";
import { filters, wantedIn } from "../parts/filters.js";
import { submitButton } from "../parts/submit.js";
import { waitWords } from "../parts/waits.js";
import { ago, badge, empty, heading, loading, table, taskHref } from "../parts/widgets.js";

const PAGE = 50;
/** A search that needs more requests than this is not repeated until someone asks. */
const MOST_LIVE_REQUESTS = 5;
/** Rows stay where they are for this long after the pointer has moved over them, so that a click hits its mark. */
const AIMING_MS = 2500;

export function tasks({ query, caller, signal }) {
  const list = h("section.card", { "aria-label": "Tasks" });
  let search, aimedAt;
  list.onpointermove = () => (aimedAt = performance.now());

  /** A refresh moves no row from under the pointer, and never drops the one that has the focus. */
  function steadied(found, shown) {
    if (!shown) return found;
    if (found.isLive && performance.now() - aimedAt < AIMING_MS) return shown;
    const isFocused = (row) => row.task_id === document.activeElement.closest("tr")?.dataset.key;
    return found.rows.some(isFocused) ? found : { ...found, rows: [...found.rows, ...shown.rows.filter(isFocused)] };
  }

  function look(wanted) {
    search?.abort();
    search = new AbortController();
    const until = AbortSignal.any([signal, search.signal]);
    const onProgress = (rows) =>
      shown || until.aborted || morph(list, listing(rows), h("p.note", "Searching older tasks…"));
    let shown;
    morph(list, loading());
    live(list, until, {
      load: async () => (shown = steadied(await gather(wanted, until, onProgress), shown)),
      render: (found) => results(found, wanted, caller, () => look(wanted)),
      everyMs: (found) => (found.isLive ? 2000 : Infinity),
    });
  }

  function refine(wanted) {
    history.replaceState(null, "", withQuery("#/tasks", wanted));
    look(wanted);
  }

  look({ ...wantedIn(query), cursor: query.cursor });
  return [heading(caller.seesAll ? "Tasks" : "Your tasks", submitButton()), filters(query, caller, refine), list];
}

/** A filtered page may be short or empty and still have a next one, so it reads on until it has a page's worth. */
async function gather(wanted, signal, onProgress) {
  const rows = [];
  for (let { cursor } = wanted, requests = 1; ; requests++) {
    const found = await page("v1/tasks", { ...wanted, cursor, limit: PAGE - rows.length });
    rows.push(...found.rows);
    cursor = found.next;
    if (!cursor || rows.length >= PAGE || signal.aborted)
      return { rows, cursor, isLive: requests <= MOST_LIVE_REQUESTS };
    onProgress(rows);
  }
}

function results({ rows, cursor, isLive }, wanted, caller, refresh) {
  const link = (label, from) => h("a.button", { href: withQuery("#/tasks", { ...wanted, cursor: from }) }, label);
  const footer = [
    !isLive && [
      h("span.muted", "That was a long search, so it does not repeat by itself."),
      h("button", { onclick: refresh }, "Search again"),
    ],
    wanted.cursor && link("Newest", null),
    cursor && link("Older", cursor),
  ].filter(Boolean);
  const actions = rows.length > 0 && bulkButtons(wantedIn(wanted), caller);
  const header = actions && h("header", h("h2", "Matching tasks"), h("div.buttons", actions));
  return [header, listing(rows) || nothing(wanted, caller), footer.length > 0 && h("footer", footer)];
}

function nothing({ cursor, ...wanted }, caller) {
  if (cursor) return empty("No older tasks", "Finished tasks expire after a while.");
  if (Object.keys(wanted).length) return empty("No task matches", "Try other filters. Names must be given in full.");
  const whose = caller.seesAll
    ? "Tasks appear here as they are submitted."
    : "You see the tasks that this token submits.";
  return empty("No tasks yet", `${whose} Try one with New task.`);
}

/** The time by which the gateway orders the list. */
function when({ created_at, retried_at, ended_at }) {
  if (ended_at) return ["ended ", ago(ended_at)];
  return retried_at ? ["retried ", ago(retried_at)] : ["submitted ", ago(created_at)];
}

const listing = (rows) =>
  rows.length > 0 &&
  table(
    "tasks",
    ["Task", "Status", "Tenant", "Agent", "#Cost", "#When", "#Took"],
    rows.map((task) => [
      task.task_id,
      [
        h("a.task", { href: taskHref(task.task_id) }, h("bdi.clipped", task.name), h("small.id", task.task_id)),
        task.caller_id && h("span.tag", "nested call"),
        task.error && h("bdi.cause.clipped", { title: withCode(task.error) }, withCode(task.error)),
      ],
      [badge(task.status), task.waiting && h("small", waitWords(task.waiting))],
      task.tenant,
      task.agent_id ?? "–",
      dollars(task.usage.cost_usd),
      when(task),
      h(task.ended_at ? "span" : "span.muted", duration((task.ended_at ?? now()) - task.created_at)),
    ]),
  );

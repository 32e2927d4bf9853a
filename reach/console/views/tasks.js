// Finding tasks: by id, or in a list by status and agent.

import { everyPage, page, withQuery } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { duration, now } from "../lib/format.js";
import { live } from "../lib/live.js";
import { submitButton } from "../parts/submit.js";
import { waitWords } from "../parts/waits.js";
import { ago, badge, empty, heading, loading, stateName, table, taskHref } from "../parts/widgets.js";

const STATUSES = "PENDING ROUTING DISPATCHED RUNNING RETRYING WAITING NEED_HANDOVER NEED_INPUT SUCCEEDED FAILED TERMINATED";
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

  look({ status: query.status, agent: query.agent, cursor: query.cursor });
  return [heading(caller.seesAll ? "Tasks" : "Your tasks", submitButton()), filters(query, caller, refine), list];
}

function filters(query, caller, refine) {
  const id = h("input", {
    type: "search",
    placeholder: "Task id",
    "aria-label": "Task id",
    "data-start": "find" in query,
  });
  const option = (name) =>
    h("option", { value: name, selected: name === query.status?.toUpperCase() }, stateName(name));
  const onchange = () => refine({ status: status.value, agent: agent.value.trim() });
  const any = h("option", { value: "" }, "Any status");
  const status = h("select", { "aria-label": "Status", onchange }, any, STATUSES.split(" ").map(option));
  const agent = h("input", {
    placeholder: "Any agent",
    "aria-label": "Agent",
    list: "agents",
    value: query.agent,
    onchange,
  });
  const known = h("datalist", { id: "agents" });
  const suggest = (rows) =>
    morph(
      known,
      rows.map((row) => h("option", { value: row.agent_id }, row.name)),
    );
  if (caller.seesAll) everyPage("v1/agents").then(suggest, () => {}); // the list says so if the gateway is away
  const onsubmit = (event) => {
    event.preventDefault();
    if (id.value.trim()) location.hash = taskHref(id.value.trim());
  };
  return h("div.filters", h("form", { role: "search", onsubmit }, id, h("button", "Open")), status, agent, known);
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
  return [listing(rows) || nothing(wanted, caller), footer.length > 0 && h("footer", footer)];
}

function nothing({ status, agent, cursor }, caller) {
  if (cursor) return empty("No older tasks", "Finished tasks expire after a while.");
  if (status || agent)
    return empty("No task matches", "Try another status or agent. An agent's id must be given in full.");
  const whose = caller.seesAll
    ? "Tasks appear here as they are submitted."
    : "You see the tasks that this token submits.";
  return empty("No tasks yet", `${whose} Try one with New task.`);
}

const listing = (rows) =>
  rows.length > 0 &&
  table(
    "tasks",
    ["Task", "Status", "Agent", "#Submitted", "#Took"],
    rows.map((task) => [
      task.task_id,
      h("a.task", { href: taskHref(task.task_id) }, h("bdi.clipped", task.name), h("small.id", task.task_id)),
      [badge(task.status), task.waiting && h("small", `on ${waitWords(task.waiting)}`)],
      task.agent_id ?? "–",
      ago(task.created_at),
      h(task.ended_at ? "span" : "span.muted", duration((task.ended_at ?? now()) - task.created_at)),
    ]),
  );

// The controls that choose tasks. What they give is a query for `GET /v1/tasks`.

import { everyPage } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { field } from "./actions.js";
import { stateName, taskHref } from "./widgets.js";

const STATUSES = `PENDING ROUTING DISPATCHED RUNNING RETRYING WAITING NEED_HANDOVER NEED_INPUT SUCCEEDED FAILED
  TERMINATED`.split(/\s+/);
const METADATA = "metadata.";
/** Each one's label and hint. */
const MORE = {
  capability: ["Capability"],
  agent_version: ["Version"],
  tenant: ["Tenant"],
  session: ["Session"],
  trace: ["Trace"],
  since: ["Since", "Such as 7d or 2027-01-31"],
  until: ["Until", "Such as 1h"],
};

const isMore = (name) => Object.hasOwn(MORE, name) || name.startsWith(METADATA);

/** The part of a page's address that filters. */
export const wantedIn = (query) =>
  Object.fromEntries(
    Object.entries(query).filter(([name, value]) => value && (name === "status" || name === "agent" || isMore(name))),
  );

export function filters(query, caller, refine) {
  const given = Object.entries(wantedIn(query));
  function onchange() {
    const typed = Object.entries({ status, agent, ...more }).map(([name, control]) => [name, control.value.trim()]);
    const pairs = metadata.map(pairIn);
    if (metadata.every((each) => each.reportValidity())) refine(wantedIn(Object.fromEntries([...typed, ...pairs])));
  }
  const option = (name) =>
    h("option", { value: name, selected: name === query.status?.toUpperCase() }, stateName(name));
  const any = h("option", { value: "" }, "Any status");
  const status = h("select", { "aria-label": "Status", onchange }, any, STATUSES.map(option));
  const agent = h("input", {
    placeholder: "Any agent",
    "aria-label": "Agent",
    list: "agents",
    value: query.agent,
    onchange,
  });
  const more = Object.fromEntries(
    Object.entries(MORE).map(([name, [, placeholder]]) => [
      name,
      h("input", { placeholder, value: query[name], onchange }),
    ]),
  );
  const pairs = given.filter(([name]) => name.startsWith(METADATA));
  const metadata = [...pairs.map(([name, value]) => `${name.slice(METADATA.length)}=${value}`), ""].map((value) =>
    h("input", { placeholder: "KEY=VALUE", pattern: "[^=]*=.*\\S.*", title: "KEY=VALUE", value, onchange }),
  );
  const fields = [
    Object.entries(more).map(([name, control]) => field(MORE[name][0], control)),
    metadata.map((control) => field("Metadata", control)),
  ];
  const open = given.some(([name]) => isMore(name));
  const rest = h("details", { open }, h("summary", "More filters"), h("div", fields));
  return h("div.filters", byId(query), status, agent, knownAgents(caller), rest);
}

function pairIn({ value }) {
  const [key, ...rest] = value.trim().split("=");
  return [METADATA + key, rest.join("=")];
}

function byId(query) {
  const id = h("input", {
    type: "search",
    placeholder: "Task id",
    "aria-label": "Task id",
    "data-start": "find" in query,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    if (id.value.trim()) location.hash = taskHref(id.value.trim());
  };
  return h("form", { role: "search", onsubmit }, id, h("button", "Open"));
}

function knownAgents(caller) {
  const known = h("datalist", { id: "agents" });
  const suggest = (rows) =>
    morph(
      known,
      rows.map((row) => h("option", { value: row.agent_id }, row.name)),
    );
  if (caller.seesAll) everyPage("v1/agents").then(suggest, () => {}); // the list says so if the gateway is away
  return known;
}

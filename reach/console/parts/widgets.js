// The small pieces that every page is made of.

import { path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, count, explain, now, number, roughly, words } from "../lib/format.js";
import { pretty } from "../lib/json.js";
import { fileLinks } from "./files.js";

const TONES = {
  good: "succeeded success idle promoted ok resume complete",
  busy: "running dispatched routing",
  warn: "retrying waiting suspended paused throttled half-open warning",
  bad: "failed dead offline blocked open retryable final refused unmet lost rolled_back problem unknown",
  person: "need_handover need_input handover handed_over",
};
const LABELS = {
  need_handover: "needs a person",
  need_input: "needs an answer",
  unmet: "require unmet",
  unknown: "outcome unknown",
  retryable: "failed",
  final: "failed",
};
const MOST_CHARACTERS = 10_000;
const MOST_NOTICES = 5;

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(state.toLowerCase())) ?? "calm";

export const stateName = (state) => LABELS[state.toLowerCase()] ?? words(state);

export const badge = (state, label = stateName(state)) => h("span.badge", { "data-tone": toneOf(state) }, label);

export const ago = (at) => h("time", { title: clock(at) }, `${roughly(now() - at)} ago`);

export const taskHref = (id) => path`#/tasks/${id}`;

export const taskLink = (id) => h("a.id", { href: taskHref(id) }, id);

export const agentLink = (id) => h("a.name", { href: withQuery("#/tasks", { agent: id }) }, id);

export const heading = (title, ...beside) => h("div.heading", h("h1", { tabindex: -1 }, title), beside);

export const card = (title, aside, ...body) =>
  h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("header", h("h2", title), h("div.aside", aside)),
    body,
  );

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

export const loading = () => h("p.loading", "Loading…");

export const failure = (error) =>
  h(
    "div.failure",
    { role: "alert" },
    h("strong", error.isPassing ? "This cannot be loaded just now" : "This cannot be shown"),
    h("p", explain(error)),
    error.isPassing && h("p", "Still trying."),
  );

export const notice = (key, tone, ...body) => h("div.notice", { "data-key": key, "data-tone": tone }, body);

/** The first few notices, and the rest behind a line that counts them. `inInbox` more were not sent to this page. */
export function few(noun, all, inInbox = 0) {
  const rest = all.slice(MOST_NOTICES);
  const summary = h("summary", `And ${count(rest.length + inInbox, `more ${noun}`)}`);
  const beyond = inInbox > 0 && h("p.muted", `${number(inInbox)} of them are only in the Inbox.`);
  return [
    all.slice(0, MOST_NOTICES),
    rest.length > 0 && h("details.more", { "data-key": noun }, summary, h("div.stack", rest, beyond)),
  ];
}

export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(
      ([name, value]) => value && h("div", { "data-key": name }, h("dt", name), h("dd", value)),
    ),
  );

/** Each row is [key, ...cells]. A column whose title starts with # holds numbers. */
export function table(kind, titles, rows) {
  const columns = titles.map((title) => ({ label: title.replace("#", ""), style: title[0] === "#" ? ".figure" : "" }));
  const cell = (content, index) => h(`td${columns[index].style}`, { "data-label": columns[index].label }, content);
  return h(
    `table.${kind}`,
    h(
      "thead",
      h(
        "tr",
        columns.map(({ label, style }) => h(`th${style}`, { scope: "col" }, label)),
      ),
    ),
    h(
      "tbody",
      rows.map(([key, ...cells]) => h("tr", { "data-key": key }, cells.map(cell))),
    ),
  );
}

export const json = (value) => [jsonText(value), fileLinks(value)];

function jsonText(value) {
  const text = pretty(value);
  if (text.length <= MOST_CHARACTERS) return h("pre.json", { tabindex: 0 }, text);
  return h(
    "details.long",
    h("summary", `Show all ${text.length.toLocaleString("en")} characters`),
    h("pre.json", { tabindex: 0 }, text),
  );
}

export const labelled = (label, ...body) => h("div.labelled", { "data-key": label }, h("h3", label), body);

export const meter = (share, tone) =>
  h("span.meter", { "data-tone": tone }, h("span", { style: `width: ${Math.max(Math.min(share, 1), 0) * 100}%` }));

export function diff(text) {
  const line = (each) => h({ "+": "ins", "-": "del" }[each[0]] ?? "span", `${each}\n`);
  return text
    ? h("pre.diff", { tabindex: 0 }, text.split("\n").map(line))
    : h("p.note", "No line of the fleet differs.");
}

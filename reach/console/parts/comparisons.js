// Comparisons of a candidate with the incumbents: the counts, their uncertainty, and the pairs that differ.

import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, dollars, duration, number, percent, words } from "../lib/format.js";
import { agentLink, card, empty, json, labelled, table, taskLink } from "./widgets.js";

const FAILURES = { error: "Errors", invalid_result: "Invalid results", handover: "Handovers" };
const FINDINGS = { worse: ["Worse", "bad"], unclear: ["May be worse", "warn"], no_worse: ["No sign of worse", "good"] };
const TONES = { worse: "bad", better: "good" };

const mark = (label, tone) => h("span.badge", { "data-tone": tone ?? "calm" }, label);
const range = ([low, high]) => `${Math.round(low * 100)}% to ${Math.round(high * 100)}%`;

export const comparisons = ({ rows, open }) =>
  card(
    "Comparisons",
    rows.length > 0 && "Newest first",
    rows.length
      ? rows.map((row) => (row.comparison_id === open.comparison_id ? comparison(open) : comparison(row)))
      : empty(
          "There has been no comparison",
          "Try a candidate on stored tasks with ",
          h("code", "reach compare CAPABILITY --candidate ID"),
          ".",
        ),
  );

function comparison(report) {
  const { comparison_id: id, candidate, capability, live, over, compared, pairs } = report;
  return h(
    "div.body.comparison.stack",
    { "data-key": id },
    h(
      "div.line",
      h("h3", agentLink(candidate.agent_id), " for ", h("span.name", capability)),
      compared > 0 && mark(...FINDINGS[report.finding]),
      h("span.muted", count(compared, live ? "live step" : "stored step"), !over && " so far"),
      h("span.gap"),
      !pairs && h("a.button.small", { href: withQuery("#/changes", { comparison: id }) }, "Show"),
    ),
    pairs && [h("div.halves", finding(report), sides(report)), pairs.map(pair)],
  );
}

export function finding({ compared, same, dropped, judge, tie, unjudged, better_interval: wins, ...report }) {
  const lost = dropped > 0 && ` Dropped without an answer: ${number(dropped)}.`;
  if (!compared) return h("div", h("p", "No copy has been compared.", lost));
  const verdict = {
    worse: `It is worse: ${report.reason}.`,
    unclear: `It may be worse: ${report.reason}, but that could be chance.`,
    no_worse: "These copies show no sign that it is worse.",
  };
  const judged = `The judge called ${number(tie)} even, and gave no verdict on ${number(unjudged)}.`;
  return h(
    "div",
    h("p", h("strong", verdict[report.finding])),
    h("p", `Of ${number(compared)} copies, ${number(same)} gave the same result.`, lost),
    judge && h("p", judged, wins && ` Where it chose, the candidate wins ${range(wins)}.`),
    !judge && unjudged > 0 && h("p", `${number(unjudged)} results differ, which with no judge is not counted as worse.`),
    h("p.muted", "Ranges are 95% intervals."),
  );
}

export function sides({ candidate, incumbent, compared, judge, better, worse }) {
  if (!compared) return h("div");
  const row = (key, title, cell) => [key, title, cell(candidate), cell(incumbent)];
  const success = (side) => [percent(side.success_rate), h("span.muted", ` (${range(side.success_interval)})`)];
  return table(
    "evidence",
    ["", `#${candidate.agent_id}`, `#${incumbent.agent_id}`],
    [
      row("success", "Success", success),
      ...Object.entries(FAILURES)
        .filter(([name]) => candidate[name] || incumbent[name])
        .map(([name, title]) => row(name, title, (side) => number(side[name]))),
      row("time", "Time, p95", (side) => duration(side.p95_ms)),
      row("cost", "Cost", (side) => dollars(side.cost_usd)),
      ...(judge ? [["judged", "Judged better", number(better), number(worse)]] : []),
    ],
  );
}

const failedSides = (candidate, incumbent) =>
  `${candidate.outcome === "success" ? "incumbent" : incumbent.outcome === "success" ? "candidate" : "both"} failed`;

/** From the candidate's side, so the incumbent's failure is not red. */
const toneOf = (verdict, candidate) => (candidate.outcome === "success" ? TONES[verdict] : "bad");

function pair({ task_id: taskId, step_id: stepId, verdict, params, candidate, incumbent }) {
  const side = (role, { agent_id: agentId, outcome, result, error }) =>
    labelled(
      `${role}: ${agentId}`,
      outcome === "success" || result !== null ? json(result) : h("p", error?.message ?? words(outcome)),
    );
  return h(
    "div.pair",
    { "data-key": `${taskId}|${stepId}` },
    h("div.line", mark(verdict === "failed" ? failedSides(candidate, incumbent) : verdict, toneOf(verdict, candidate)), taskLink(taskId)),
    h("div.columns", labelled("Params", json(params)), side("Candidate", candidate), side("Incumbent", incumbent)),
  );
}

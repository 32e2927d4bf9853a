// A rollout's stages, and the evidence on which it advances or rolls back.

import { path, post, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { NONE, dollars, duration, number, percent } from "../lib/format.js";
import { ask } from "./actions.js";
import { finding, sides } from "./comparisons.js";
import { agentLink, badge, card, empty, meter, table } from "./widgets.js";

const SIGNS = { error: "Errors", invalid_result: "Invalid results", handover: "Handovers", bad: "Bad feedback" };

export const rollouts = (rows, isAdmin) =>
  card(
    "Rollouts",
    rows.length > 0 && "The latest of each capability",
    rows.length
      ? rows.map((row) => rollout(row, isAdmin))
      : empty(
          "There has been no rollout",
          "Start one with ",
          h("code", "reach rollout start CAPABILITY --candidate ID"),
          ".",
        ),
  );

function rollout(report, isAdmin) {
  const { capability, candidate, state, reason, share, compared, needed, window, evidence } = report;
  const isRunning = state === "running";
  const onCopies = report.comparison && !report.passed_shadow;
  const gets = onCopies ? `only copies, of ${report.shadow_percent}%` : `${share}%`;
  const progress = [
    `It gets ${gets} of the work; ${number(compared)} of this stage's ${number(needed)} attempts are compared.`,
    needed > window && " The stage is longer than its window while the candidate looks worse.",
  ];
  const pairs = h("a", { href: withQuery("#/changes", { comparison: report.rollout_id }) }, "See the pairs that differ");
  return h(
    "div.body.rollout",
    { "data-key": capability },
    h(
      "div.line",
      h("h3", agentLink(candidate), " for ", h("span.name", capability)),
      badge(state),
      h("span.gap"),
      isRunning && isAdmin && h("button.small", { onclick: () => abort(report) }, "Abort…"),
    ),
    h(
      "div.halves",
      h(
        "div.stack",
        h("div", stages(report), h("p", reason ? `${isRunning ? "It is" : "It ended because"} ${reason}.` : progress)),
        onCopies ? h("div", finding(report.comparison), h("p", pairs)) : strength(evidence),
      ),
      onCopies ? sides(report.comparison) : comparison(report),
    ),
  );
}

const strength = (evidence) =>
  h(
    "div",
    meter(evidence.strength / evidence.rolls_back_at, "bad"),
    h(
      "p",
      "The evidence against it adds up to ",
      h("strong", evidence.strength),
      `. Up to 1 is none, and at ${evidence.rolls_back_at} it is rolled back.`,
    ),
  );

function stages({ steps, stage: liveStage, state, compared, needed, shadow_percent, passed_shadow }) {
  const labels = [...(shadow_percent ? ["Shadow"] : []), ...steps.map((share) => `${share}%`)];
  const stage = liveStage + (passed_shadow ? 1 : 0);
  const done = (index) => (state === "promoted" || index < stage ? 1 : index === stage ? compared / needed : 0);
  const tone = (index) => (state === "promoted" || index < stage ? "good" : state === "running" ? "busy" : "bad");
  const item = (label, index) =>
    h(
      "li",
      { "aria-current": index === stage && state !== "promoted" && "step" },
      label,
      meter(done(index), tone(index)),
    );
  return h("ol.stages", { "aria-label": "Stages" }, labels.map(item));
}

function comparison({ candidate, incumbents, evidence, cost_factor }) {
  const both = [evidence.candidate, evidence.incumbent];
  const rate = (side, sign) => [
    number(side[sign]),
    side[sign] > 0 && h("span.muted", ` (${percent(side[sign] / side.attempts)})`),
  ];
  const cost = (side) => (side.attempts ? dollars(side.mean_cost_usd ?? 0) : NONE);
  return table(
    "evidence",
    ["", `#${candidate}`, `#${incumbents.join(", ")}`, "#Evidence against"],
    [
      ["attempts", "Attempts", ...both.map((side) => number(side.attempts)), ""],
      ...Object.entries(SIGNS).map(([sign, title]) => [
        sign,
        title,
        ...both.map((side) => rate(side, sign)),
        evidence.against[sign],
      ]),
      ["slow", "Mean time", ...both.map((side) => duration(side.mean_ms)), evidence.against.slow],
      ["cost", "Mean cost", ...both.map(cost), `may be ${cost_factor} times`],
    ],
  );
}

const abort = ({ rollout_id, capability, candidate, incumbents, shadow }) =>
  ask({
    title: `Abort the rollout of ${candidate}?`,
    body: h("p", shadow ? "It gets no more copies. No real work moves." : `Its share goes back to ${incumbents.join(", ")}.`),
    verb: "Abort",
    danger: true,
    async send() {
      await post(path`v1/rollouts/${capability}/abort?rollout_id=${rollout_id}`);
      return "The rollout is aborted.";
    },
  });

// A rollout's stages, and the evidence on which it advances or rolls back.

import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number, percent } from "../lib/format.js";
import { ask } from "./actions.js";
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
  const { capability, candidate, state, reason, share, compared, window, evidence } = report;
  const isRunning = state === "running";
  const progress = `It gets ${share}% of the work; ${number(compared)} of this stage's ${number(window)} attempts are compared.`;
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
        h(
          "div",
          meter(evidence.strength / evidence.rolls_back_at, "bad"),
          h(
            "p",
            "The evidence against it adds up to ",
            h("strong", evidence.strength),
            `; at ${evidence.rolls_back_at} it is rolled back.`,
          ),
        ),
      ),
      comparison(report),
    ),
  );
}

function stages({ steps, stage, state, compared, window }) {
  const done = (index) => (state === "promoted" || index < stage ? 1 : index === stage ? compared / window : 0);
  const tone = (index) => (state === "promoted" || index < stage ? "good" : state === "running" ? "busy" : "bad");
  const item = (share, index) =>
    h(
      "li",
      { "aria-current": index === stage && state !== "promoted" && "step" },
      `${share}%`,
      meter(done(index), tone(index)),
    );
  return h("ol.stages", { "aria-label": "Stages" }, steps.map(item));
}

function comparison({ candidate, incumbents, evidence }) {
  const sides = [evidence.candidate, evidence.incumbent];
  const rate = (side, sign) => [
    number(side[sign]),
    side[sign] > 0 && h("span.muted", ` (${percent(side[sign] / side.attempts)})`),
  ];
  return table(
    "evidence",
    ["", `#${candidate}`, `#${incumbents.join(", ")}`, "#Evidence against"],
    [
      ["attempts", "Attempts", ...sides.map((side) => number(side.attempts)), ""],
      ...Object.entries(SIGNS).map(([sign, title]) => [
        sign,
        title,
        ...sides.map((side) => rate(side, sign)),
        evidence.against[sign],
      ]),
      ["slow", "Mean time", ...sides.map((side) => duration(side.mean_ms)), evidence.against.slow],
    ],
  );
}

const abort = ({ rollout_id, capability, candidate, incumbents }) =>
  ask({
    title: `Abort the rollout of ${candidate}?`,
    body: h("p", `All of ${capability} goes back to ${incumbents.join(", ")}.`),
    verb: "Abort",
    danger: true,
    async send() {
      await post(path`v1/rollouts/${capability}/abort?rollout_id=${rollout_id}`);
      return "The rollout is aborted.";
    },
  });

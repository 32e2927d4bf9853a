// What is changing and what has changed: rollouts and comparisons, then the fleet's revisions.

import { get, page, path, post, withQuery } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { count, explain, sentence } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ask, toast } from "../parts/actions.js";
import { comparisons } from "../parts/comparisons.js";
import { rollouts } from "../parts/rollouts.js";
import { ago, card, diff, empty, heading, loading } from "../parts/widgets.js";

export function changes({ query: { cursor, comparison }, caller, signal }) {
  const isAdmin = caller.role === "admin";
  const [trials, compared, history] = [h("div", loading()), h("div"), h("div")];
  live(trials, signal, { load: () => get("v1/rollouts"), render: (rows) => rollouts(rows, isAdmin) });
  live(compared, signal, { load: () => loadComparisons(comparison), render: comparisons });
  if (isAdmin) {
    const load = () => page("v1/revisions", { limit: 20, cursor });
    live(history, signal, { load, render: (found) => revisions(found, cursor), everyMs: 5000 });
  } else {
    history.append(
      card("Revisions", null, empty("Revisions are for admins", "They hold the whole fleet, endpoints included.")),
    );
  }
  return [heading("Changes"), trials, compared, history];
}

/** The one that was asked for, else the latest, comes with its pairs. */
async function loadComparisons(wanted) {
  const rows = await get("v1/comparisons");
  const id = (rows.find((row) => row.comparison_id === wanted) ?? rows[0])?.comparison_id;
  return { rows, open: id && (await get(path`v1/comparisons/${id}`)) };
}

function revisions({ rows, next }, cursor) {
  const link = (label, from) => h("a.button", { href: withQuery("#/changes", { cursor: from }) }, label);
  return card(
    "Revisions",
    rows.length > 0 && "Newest first",
    rows.length
      ? rows.map((row, index) => revision(row, !cursor && index === 0))
      : empty(
          "The fleet has not been changed yet",
          "Each ",
          h("code", "reach apply"),
          " makes a revision, with its author and diff.",
        ),
    (cursor || next) && h("footer", cursor && link("Newest", null), next && link("Older", next)),
  );
}

function revision({ revision: number, action, author, at, diff: text }, isCurrent) {
  const lines = (sign) => text.split("\n").filter((line) => line[0] === sign).length;
  return h(
    "details.revision",
    { "data-key": number, open: isCurrent },
    h(
      "summary",
      h("strong", `#${number}`),
      h("span.action", action, " ", isCurrent && h("span.tag", "current")),
      h("span.size", h("ins", `+${lines("+")}`), " ", h("del", `−${lines("-")}`)),
      h("span.muted", h("bdi", author), ", ", ago(at)),
    ),
    h(
      "div.body",
      diff(text),
      !isCurrent && h("div", h("button", { onclick: () => rollBack(number) }, `Roll back to #${number}…`)),
      isCurrent && number > 1 && h("div", h("button", { onclick: () => rollBack(number - 1) }, `Undo #${number}…`)),
    ),
  );
}

async function rollBack(number) {
  const url = path`v1/revisions/${number}/rollback`;
  const preview = await get(url).catch((error) => toast(explain(error)));
  if (!preview) return;
  const [force, waiting] = [h("input", { type: "checkbox" }), h("div.stack")];

  function showWaiting({ moving_steps: moving, failing_steps: failing }) {
    const steps = (some) => count(some, "waiting step");
    morph(
      waiting,
      moving > 0 && h("p", `${steps(moving)} will move to other agents.`),
      failing > 0 && h("label.consent", force, `Fail ${steps(failing)} that no other agent can take`),
    );
  }

  /** Steps may have begun to wait since the preview. */
  async function askForConsent(error) {
    if (error.code !== "agent_in_use") throw error;
    showWaiting(await get(url));
    throw new Error("Nothing was changed, since waiting steps would fail. Let them finish, or tick the box.");
  }

  showWaiting(preview);
  ask({
    title: `Roll back to #${number}?`,
    body: [
      h("p", "This is what would change now. It makes a new revision."),
      preview.warnings.map((text) => h("div.notice", { "data-tone": "warn" }, h("p", sentence(text)))),
      preview.removed.length > 0 && h("p", `It removes ${preview.removed.join(", ")}.`),
      diff(preview.diff),
      waiting,
    ],
    verb: "Roll back",
    danger: true,
    async send() {
      const seen = { "If-Match": `"${preview.revision}"` };
      const { revision } = await post(url, { force: force.checked }, seen).catch(askForConsent);
      return `Rolled back to #${number}. The fleet is now at #${revision}.`;
    },
  });
}

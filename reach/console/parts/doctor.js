// `reach doctor`, in a dialog. It tries agents' endpoints, so it runs only when asked.

import { get } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { explain } from "../lib/format.js";
import { open } from "./actions.js";
import { badge, loading } from "./widgets.js";

const LEVELS = ["problem", "warning", "ok"];

export const doctorButton = () => h("button", { onclick: diagnose }, "Run the doctor");

async function diagnose() {
  const body = h("div", loading());
  const dialog = open(
    "The doctor's findings",
    body,
    h("div.buttons", h("button", { onclick: () => dialog.close() }, "Close")),
  );
  try {
    const findings = await get("v1/doctor");
    findings.sort((one, other) => LEVELS.indexOf(one.level) - LEVELS.indexOf(other.level));
    morph(body, h("ul.findings", findings.map(finding)));
  } catch (error) {
    morph(body, h("p.problem", { role: "alert" }, explain(error)));
  }
}

const finding = ({ level, subject, cause, fix }) =>
  h("li", badge(level), h("div", h("span.name", subject), h("p", cause), fix && h("code", fix)));

// One handover: why it is here, the hops that led to it, and the three things that a person can do.

import { getExact, path, post } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { count, now, roughly } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ask, field, form, toast } from "../parts/actions.js";
import { jsonIn, paramsEditor } from "../parts/params.js";
import {
  agentLink,
  ago,
  badge,
  card,
  empty,
  facts,
  failure,
  json,
  labelled,
  loading,
  taskHref,
} from "../parts/widgets.js";

export const REASONS = {
  approval: { label: "approval", state: "handover", verb: "Approve", why: "It runs only once someone approves." },
  agent: { label: "agent asks", state: "handover", verb: "Resume", why: "Its agent asked for help." },
  rule: {
    label: "failed",
    state: "warning",
    verb: "Resume",
    why: "It failed, and a rule of its workflow hands it over.",
  },
  outcome_unknown: {
    label: "outcome unknown",
    state: "problem",
    verb: "Run it again",
    why: "The call may or may not have happened. Check the other system first, then complete it or run it again.",
  },
};

/** A form outlives its page, so that someone can look at the task and come back to their edits. */
const forms = new Map();

export function handover(id, signal) {
  const [about, decision, before] = [h("div", loading()), h("div"), h("div")];
  live(about, signal, {
    load: () => getExact(path`v1/handovers/${id}`),
    render(found) {
      if (!forms.has(id)) forms.set(id, decisionForm(found));
      if (!decision.firstChild) decision.append(forms.get(id));
      morph(before, hops(found.hops));
      return summary(found);
    },
    refused(error) {
      if (error.status !== 404) return failure(error);
      for (const button of decision.querySelectorAll("button")) button.disabled = true;
      return h(
        "div.card",
        { role: "alert" },
        empty("This handover is no longer open", "Someone has decided it, or it has expired."),
      );
    },
    everyMs: 3000,
  });
  return h("div.stack", { tabindex: -1, "data-start": true }, about, decision, before);
}

const summary = ({ capability, reason, note, task_id, step_id, agent_id, created_at, expires_at }) =>
  card(
    capability,
    badge(REASONS[reason].state, REASONS[reason].label),
    h(
      "div.body",
      h("p", REASONS[reason].why),
      note && h("p.text", note),
      facts({
        Task: h("a.id", { href: taskHref(task_id) }, task_id),
        Step: h("span.name", step_id),
        Agent: agent_id && agentLink(agent_id),
        Arrived: ago(created_at),
        Expires: expires_at && `in ${roughly(expires_at - now())}`,
      }),
    ),
  );

function decisionForm({ handover_id: id, task_id, reason, params }) {
  const { verb } = REASONS[reason];
  const isRisky = reason === "outcome_unknown";
  const resume = h(isRisky ? "button" : "button.primary", verb);
  const editor = paramsEditor(params, (edits) => morph(resume, edits ? `${verb} with ${count(edits, "edit")}` : verb));

  async function decide(decision, body, done) {
    await post(path`v1/handovers/${id}/${decision}`, body);
    forms.delete(id);
    location.hash = taskHref(task_id);
    return done;
  }

  async function onResume() {
    const body = { params: editor.edits() };
    const send = () => decide("resume", body, "The step goes on.");
    if (!isRisky) return toast(await send());
    const warning = h("p", "If the first call went through, this does it a second time.");
    ask({ title: "Run it again?", body: warning, verb, danger: true, send });
  }

  const result = h("textarea.code", { rows: 6, required: true, spellcheck: "false" });
  const complete = () =>
    ask({
      title: "Complete this step",
      body: field("Result, as JSON", result, "No agent is called. Later steps get this as the step's result."),
      verb: "Complete",
      send: async () => decide("complete", { result: jsonIn(result, "the result") }, "Completed."),
    });

  const because = h("input");
  const reject = () =>
    ask({
      title: "Reject this step?",
      body: field("Reason", because, "The whole task ends as terminated. This cannot be undone."),
      verb: "Reject",
      danger: true,
      send: () => decide("reject", { reason: because.value || null }, "Rejected."),
    });

  const buttons = [
    resume,
    h(isRisky ? "button.primary" : "button", { type: "button", onclick: complete }, "Complete…"),
    h("span.gap"),
    h("button.risky", { type: "button", onclick: reject }, "Reject…"),
  ];
  return card("Params", "The step runs with exactly these", h("div.body", form(editor.element, buttons, onResume)));
}

function hops(list) {
  const hop = ({ step_id, agent_id, status, input, output, causes }) =>
    h(
      "li.body",
      h("div.line", h("strong.name", step_id), agent_id && agentLink(agent_id), badge(status)),
      causes.map((cause) => h("p.cause", cause)),
      h("div.halves", labelled("Input", json(input)), labelled("Output", json(output))),
    );
  return card(
    "Last hops",
    list.length > 1 && "Oldest first",
    list.length ? h("ol.hops", list.map(hop)) : empty("Nothing ran before this step", "It is the first of its task."),
  );
}

// One handover: why it is here, the hops that led to it, and the three things that a person can do.

import { getExact, path, post } from "../lib/api.js";
import { h, morph } from "../lib/dom.js";
import { count, now, roughly, sentence } from "../lib/format.js";
import { pretty } from "../lib/json.js";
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
  taskLink,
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
    why: "The call may or may not have happened. Check the other system first, then complete it or run it again.",
  },
  possible_repeat: {
    label: "possible repeat",
    state: "problem",
    why: "It has not been sent, since it may repeat an earlier call. If it does, complete it with that call's result.",
  },
};

/** A stopped task starts nothing, so all that is left is to say what happened. */
export const whyWaiting = (reason, stopped) =>
  stopped
    ? "The call may or may not have happened, and cannot run again. Check the other system: complete it if it did, and reject it if not."
    : REASONS[reason].why;

const RISKS = {
  certain: {
    label: "already happened",
    verb: "Run it again",
    warning: "The call has already gone through. This does it a second time.",
  },
  repeat: { verb: "Send it too", warning: "If the earlier call was for the same thing, this does it a second time." },
  possible: {
    label: "may have happened",
    verb: "Run it again",
    warning: "If the first call went through, this does it a second time.",
  },
};

/** How running the step could do something twice; null if it cannot. */
function riskOf({ reason, already_happened, may_have_happened }) {
  if (already_happened) return RISKS.certain;
  if (reason === "possible_repeat") return RISKS.repeat;
  return may_have_happened ? RISKS.possible : null;
}

/** Its reason, and its risk where the reason does not say that already. */
export function badges(row) {
  const [{ state, label }, risk] = [REASONS[row.reason], riskOf(row)];
  return h("span.badges", badge(state, label), risk && state !== "problem" && badge("problem", risk.label));
}

/** A form outlives its page, so that someone can look at the task and come back to their edits. */
const forms = new Map();
const formKey = ({ handover_id, stopped }) => `${handover_id} ${Boolean(stopped)}`;

export function handover(id, signal) {
  const [about, decision, before] = [h("div.stack", loading()), h("div"), h("div")];
  let taskId;
  live(about, signal, {
    load: () => getExact(path`v1/handovers/${id}`),
    render(found) {
      const key = formKey(found);
      taskId = found.task_id;
      if (!forms.has(key)) forms.set(key, decisionForm(found));
      if (decision.firstChild !== forms.get(key)) decision.replaceChildren(forms.get(key));
      morph(before, hops(found.hops));
      return [summary(found), found.earlier_calls?.length > 0 && earlierCalls(found.earlier_calls)];
    },
    refused(error) {
      if (error.status !== 404) return failure(error);
      for (const button of decision.querySelectorAll("button")) button.disabled = true;
      return h(
        "div.card",
        { role: "alert" },
        empty(
          "This handover is no longer open",
          sentence(error.message.split("; ").slice(1).join("; ") || error.message),
          taskId && [" ", h("a", { href: taskHref(taskId) }, "See the task.")],
        ),
      );
    },
    everyMs: 3000,
  });
  return h("div.stack", { tabindex: -1, "data-start": true }, about, decision, before);
}

function summary(found) {
  const { capability, reason, note, task_id, step_id, agent_id, idempotency_key, created_at, expires_at } = found;
  const wasSent = found.may_have_happened && reason !== "possible_repeat"; // else no other system knows its key
  return card(
    capability,
    badges(found),
    h(
      "div.body",
      h("p", whyWaiting(reason, found.stopped)),
      note && h("p.text", note),
      found.already_happened && labelled("The call went through, with this result", json(found.result)),
      facts({
        Task: taskLink(task_id),
        Tenant: found.tenant !== "default" && found.tenant,
        Step: h("span.name", step_id),
        Agent: agent_id && agentLink(agent_id),
        "Idempotency key": wasSent && idempotency_key && h("span.id", idempotency_key),
        Arrived: ago(created_at),
        Expires: expires_at && `in ${roughly(expires_at - now())}`,
      }),
    ),
  );
}

/** A step with no result is not shown as one whose result is null. */
const resultOf = (status, value) => (status === "SUCCEEDED" || value !== null ? json(value) : h("p.muted", "None was accepted."));

function earlierCalls(calls) {
  const call = ({ task_id, capability, params, status, result }) =>
    h(
      "li.body",
      h("div.line", h("strong.name", capability), taskLink(task_id), badge(status)),
      h("div.halves", labelled("Params", json(params)), labelled("Result", resultOf(status, result))),
    );
  return card("Earlier calls", "Compare them with the params below", h("ol.hops", calls.map(call)));
}

function decisionForm(found) {
  const { handover_id: id, task_id, reason, params, already_happened } = found;
  const risk = riskOf(found);
  const { verb } = risk ?? REASONS[reason];
  const resume = h(risk ? "button" : "button.primary", verb);
  const editor = paramsEditor(params, (edits) => morph(resume, edits ? `${verb} with ${count(edits, "edit")}` : verb));

  async function decide(decision, body, done) {
    await post(path`v1/handovers/${id}/${decision}`, body);
    forms.delete(formKey(found));
    location.hash = taskHref(task_id);
    return done;
  }

  async function onResume() {
    const body = { params: editor.edits(), ...(already_happened && { repeat: true }) };
    const send = () => decide("resume", body, "The step goes on.");
    if (!risk) return toast(await send());
    ask({ title: `${verb}?`, body: h("p", risk.warning), verb, danger: true, send });
  }

  const result = h("textarea.code", { rows: 6, required: true, spellcheck: "false" });
  const known = already_happened ? [found] : (found.earlier_calls ?? []).filter((call) => call.status === "SUCCEEDED");
  if (known.length === 1) result.value = pretty(known[0].result);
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
      body: [
        risk && h("p", "Rejecting does not undo a call that went through."),
        field("Reason", because, "The whole task ends as terminated. This cannot be undone."),
      ],
      verb: "Reject",
      danger: true,
      send: () => decide("reject", { reason: because.value || null }, "Rejected."),
    });

  const after = [
    h(risk ? "button.primary" : "button", { type: "button", onclick: complete }, "Complete…"),
    h("span.gap"),
    h("button.risky", { type: "button", onclick: reject }, "Reject…"),
  ];
  if (found.stopped) return card("Params", null, h("div.body", json(params), h("div.buttons", after)));
  const element = form({ fields: editor.element, button: resume, after, send: onResume });
  return card("Params", "The step runs with exactly these", h("div.body", element));
}

function hops(list) {
  const hop = ({ step_id, agent_id, status, input, output, causes }) =>
    h(
      "li.body",
      h("div.line", h("strong.name", step_id), agent_id && agentLink(agent_id), badge(status)),
      causes.map((cause) => h("p.cause", cause)),
      h("div.halves", labelled("Input", json(input)), labelled("Output", resultOf(status, output))),
    );
  return card(
    "Last hops",
    list.length > 1 && "Oldest first",
    list.length ? h("ol.hops", list.map(hop)) : empty("Nothing ran before this step", "It is the first of its task."),
  );
}

// The fleet: what is wrong first, then the headline rates, each agent, and the routes.

import { everyPage, get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, explain, number, percent, withCode } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ask, toast } from "../parts/actions.js";
import { doctorButton } from "../parts/doctor.js";
import { routes } from "../parts/routes.js";
import { sparkline } from "../parts/sparkline.js";
import { agentLink, ago, badge, card, empty, heading, loading, table, taskHref } from "../parts/widgets.js";

const POOR_RATE = 0.9;
const LONG_WAIT_MS = 30_000;
const MOST_TROUBLES = 6;
const MOST_AGENTS = 200;

export function fleet({ signal }) {
  const [rates, agents, shares] = [h("div.rates"), h("div.live-agents", loading()), h("div")];
  const filter = h("input", { type: "search", placeholder: "Filter agents", "aria-label": "Filter agents" });
  const { redraw } = live(agents, signal, {
    load: () => everyPage("v1/agents"),
    render: (rows) => [troubles(rows), agentsCard(rows, filter.value.trim().toLowerCase())],
  });
  filter.oninput = redraw;
  live(rates, signal, { load: () => get("v1/stats"), render: headlines, everyMs: 5000, refused: () => null });
  live(shares, signal, { load: () => get("v1/routes"), render: routes, everyMs: 5000, refused: () => null });
  return [heading("Fleet", filter, doctorButton()), rates, agents, shares];
}

function headlines(stats) {
  const tile = (label, value, meaning) => h("div.rate", h("span", label), h("strong", value), h("small", meaning));
  return [
    tile("Tasks ended", number(stats.tasks), "in the last 24 hours"),
    tile("First-touch success", percent(stats.first_touch_success), "with no retry and no person"),
    tile("Workflow completion", percent(stats.workflow_completion), "of ended workflows succeeded"),
    tile("Handover rate", percent(stats.handover_rate), "of ended tasks needed a person"),
    tile("Mean recovery", duration(stats.mean_recovery_ms), "from first failure to success"),
  ];
}

const isPoor = (agent) => agent.success_rate !== null && agent.success_rate < POOR_RATE && !agent.has_recovered;

const isFailing = (agent) => isPoor(agent) || agent.breaker !== "closed" || agent.status === "retrying";

function troubleOf(agent) {
  const cause = {
    dead: "has no live worker.",
    offline: "has missed its heartbeats.",
    blocked: `kept failing, so its breaker is ${agent.breaker}${agent.breaker === "open" ? "" : "; one success closes it"}.`,
    paused: "is paused, and starts nothing.",
  }[agent.status];
  if (cause) return cause;
  if (isPoor(agent)) return `succeeded in ${percent(agent.success_rate)} of its attempts in the last 15 minutes.`;
  if (agent.pace && agent.queued + agent.backing_off > 0)
    return `is throttled by 429s, so it gets at most ${Number(agent.pace.toPrecision(2))} calls a second.`;
  return agent.oldest_wait_ms > LONG_WAIT_MS && "is behind with its queue.";
}

const lastError = (error) =>
  h(
    "p.last-error",
    h("span.clipped", { title: withCode(error) }, withCode(error)),
    h("a", { href: taskHref(error.task_id) }, "See the task"),
    ago(error.at),
  );

function troubles(rows) {
  const weight = (agent) => ["dead", "offline", "blocked"].includes(agent.status) * 1e12 + agent.oldest_wait_ms;
  const found = rows.filter(troubleOf).sort((one, other) => weight(other) - weight(one));
  const item = (agent) =>
    h(
      "li",
      { "data-key": agent.agent_id },
      agentLink(agent.agent_id),
      ` ${troubleOf(agent)}`,
      agent.queued > 0 && ` ${count(agent.queued, "step")} queued, the oldest for ${duration(agent.oldest_wait_ms)}.`,
      agent.breaker === "open" && agent.status === "blocked" && [" ", button(agent.agent_id, "Probe", probe)],
      agent.last_error && isFailing(agent) && lastError(agent.last_error),
    );
  return (
    found.length > 0 &&
    h(
      "section.troubles",
      { "aria-label": "Needs attention" },
      h("h2", `${count(found.length, "agent")} ${found.length === 1 ? "needs" : "need"} attention`),
      h("ul", found.slice(0, MOST_TROUBLES).map(item)),
      found.length > MOST_TROUBLES && h("p.muted", `And ${found.length - MOST_TROUBLES} more, below.`),
    )
  );
}

function agentsCard(all, wanted) {
  if (!all.length) {
    const advice = ["Add some with ", h("code", "reach apply --file reach.yaml"), ", and they appear here."];
    return card("Agents", null, empty("No agents yet", advice));
  }
  const said = (agent) => [agent.agent_id, agent.name, agent.status, ...agent.capabilities].join(" ").toLowerCase();
  const rows = all.filter((agent) => said(agent).includes(wanted));
  const titles = ["Agent", "Status", "Breaker", "#Workers", "#Running", "#Queued", "#Success", "Latency", "#P95", ""];
  return card(
    "Agents",
    wanted ? `${rows.length} of ${all.length}` : `${count(all.length, "agent")}; success is over the last 15 minutes`,
    rows.length
      ? table("agents", titles, rows.slice(0, MOST_AGENTS).map(agentRow))
      : empty("No agent matches", "The filter looks at ids, names, statuses and capabilities."),
    rows.length > MOST_AGENTS && h("p.note", `These are the first ${MOST_AGENTS}; filter to see the others.`),
  );
}

function agentRow(agent) {
  const alarming = (value, isSo) => h(isSo ? "span.alarming" : "span", value);
  const [offers, error] = [agent.capabilities.join(", "), agent.last_error];
  return [
    agent.agent_id,
    [agentLink(agent.agent_id), " ", h("bdi", agent.name), h("small.clipped", { title: offers }, offers)],
    [badge(agent.status), agent.standby && h("small", "on standby")],
    agent.breaker === "closed" ? h("span.muted", "closed") : badge(agent.breaker),
    alarming(agent.workers, !agent.workers),
    number(agent.running),
    [
      number(agent.queued),
      agent.queued > 0 && h("small", duration(agent.oldest_wait_ms)),
      agent.suspended > 0 && h("small", `${number(agent.suspended)} suspended`),
      agent.backing_off > 0 && h("small", `${number(agent.backing_off)} backing off`),
    ],
    [
      alarming(percent(agent.success_rate), isPoor(agent)),
      error && h("small", h("a", { href: taskHref(error.task_id), title: withCode(error) }, "last error")),
    ],
    sparkline(agent.recent_ms),
    duration(agent.p95_ms),
    agent.status === "paused" ? button(agent.agent_id, "Resume", resume) : button(agent.agent_id, "Pause", pause),
  ];
}

const button = (id, verb, act) => h("button.small", { onclick: () => act(id), "aria-label": `${verb} ${id}` }, verb);

const askAbout = (id, verb, effect, url, done) =>
  ask({ title: `${verb} ${id}?`, body: h("p", effect), verb, send: () => post(url).then(() => done) });

function pause(id) {
  const effect = "Running attempts finish. Its other work moves to other agents, or waits.";
  askAbout(id, "Pause", effect, path`v1/agents/${id}/pause`, `Paused ${id}.`);
}

/** The gateway lifts no pause made since `at`, however long a dialog was left open. */
const resumeUrl = (id, at) => path`v1/agents/${id}/resume?paused_before=${at}`;

async function resume(id) {
  const seen = await get("v1/console").catch((error) => toast(explain(error)));
  if (seen) askAbout(id, "Resume", "It takes work again.", resumeUrl(id, seen.now), `Resumed ${id}.`);
}

function probe(id) {
  const effect = "Its breaker lets its next few steps through. No call is made until there is a step for it.";
  askAbout(id, "Probe", effect, resumeUrl(id, 0), `The next step for ${id} will probe it.`);
}

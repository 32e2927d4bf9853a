// A task's steps from left to right, each one column after the last that it depends on.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { tally } from "./step.js";
import { stateName, toneOf } from "./widgets.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [216, 84, 48, 18];

export function graph({ graph: nodes, task, handovers }, chosen, choose) {
  const places = layOut(nodes);
  const all = [...places.values()];
  const edges = nodes.flatMap((node) =>
    node.depends_on.map((id) => edge(places.get(id), places.get(node.step_id), all)),
  );
  const width = Math.max(...all.map(({ x }) => x)) + WIDTH;
  const height = Math.max(...all.map(({ y }) => y)) + HEIGHT;

  function box({ step_id: id, name, approval, repeat }) {
    const { progress, rounds, ...step } = Object.hasOwn(task.steps, id) ? task.steps[id] : { status: "PENDING" };
    const hasPartWithPerson = handovers.some(({ step_id }) => step_id.split(/[[@/]/)[0] === id);
    const status = hasPartWithPerson ? "NEED_HANDOVER" : step.status;
    const parts = progress ? tally(progress) : repeat && `${rounds ? count(rounds, "round") : "repeats"}, at most ${repeat.max}`;
    const { x, y } = places.get(id);
    const style = `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${HEIGHT}px`;
    return h(
      "button.node",
      {
        style,
        "data-key": id,
        "data-tone": toneOf(status),
        "aria-pressed": String(id === chosen),
        onclick: () => choose(id),
      },
      h("strong.clipped", id),
      h("span.clipped", name),
      h("small.clipped", stateName(status), approval && status === "PENDING" && ", needs approval"),
      parts && h("span.counts.clipped", { title: parts }, parts),
    );
  }

  const canvas = h(
    "div",
    { style: `width: ${width}px; height: ${height}px` },
    h("svg", { width, height }, edges),
    nodes.map(box),
  );
  return h("div.graph", canvas);
}

function layOut(nodes) {
  const byId = new Map(nodes.map((node) => [node.step_id, node]));
  const [places, filled] = [new Map(), []];

  function place(id) {
    if (!places.has(id)) {
      const column = Math.max(-1, ...byId.get(id).depends_on.map((each) => place(each).column)) + 1;
      filled[column] = (filled[column] ?? 0) + 1;
      places.set(id, { column, x: column * (WIDTH + GAP_X), y: (filled[column] - 1) * (HEIGHT + GAP_Y) });
    }
    return places.get(id);
  }

  for (const id of byId.keys()) place(id);
  return places;
}

/** An edge with a step in its way runs in the gap below that row. */
function edge(from, to, all) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = (x, y, toY) => `C${x + GAP_X / 2},${y} ${x + GAP_X / 3},${toY} ${x + GAP_X - 6},${toY} h6`;
  const lane = all.some(({ x, y }) => y === from.y && x > from.x && x < to.x) ? y1 + (HEIGHT + GAP_Y) / 2 : y1;
  const way =
    to.column - from.column > 1
      ? `${bend(x1, y1, lane)} H${x2 - GAP_X} ${bend(x2 - GAP_X, lane, y2)}`
      : bend(x1, y1, y2);
  return h("path", { d: `M${x1},${y1} ${way} m-6,-4 l5,4 l-5,4` });
}

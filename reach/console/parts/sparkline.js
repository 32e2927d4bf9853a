// An agent's latest attempt times, oldest on the left, from zero to its slowest.

import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";

const [WIDTH, HEIGHT, MARGIN] = [140, 30, 3];

export function sparkline(times) {
  if (!times.length) return h("span.muted", "none yet");
  const slowest = Math.max(...times);
  const x = (index) => (WIDTH - MARGIN) * (times.length > 1 ? index / (times.length - 1) : 1);
  const y = (ms) => HEIGHT - (ms / (slowest || 1)) * (HEIGHT - MARGIN);
  const line = times.map((ms, index) => `${x(index).toFixed(1)},${y(ms).toFixed(1)}`).join(" ");
  const said = `The last ${times.length} attempts took ${duration(Math.min(...times))} to ${duration(slowest)}`;
  return h(
    "span.sparkline",
    { role: "img", title: said, "aria-label": said },
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
      h("path.area", { d: `M${x(0)},${HEIGHT} ${line} V${HEIGHT}Z` }),
      h("path.line", { d: `M${line}` }),
      h("circle", { cx: x(times.length - 1), cy: y(times.at(-1)), r: 2 }),
    ),
  );
}

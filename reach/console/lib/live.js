// Parts of a page that keep themselves up to date. Forms are never put inside one, so typing is never disturbed.

import { failure } from "../parts/widgets.js";
import { Refusal } from "./api.js";
import { h, morph } from "./dom.js";
import { explain } from "./format.js";

/** A slow load is repeated less often, so that it takes at most a fifth of the time. */
const REST_FACTOR = 4;
const outdated = new Map();

export const outageBanner = h("div.outage", { role: "alert" });

/**
 * Shows `render(await load())` in `region` until `signal` aborts. `everyMs` may be a function of the data.
 * Through an outage the last data stays, under a banner. A hidden tab loads nothing.
 */
export function live(region, signal, { load, render, everyMs = 2000, refused = failure }) {
  let data, loadedAt, wake, isWanted;
  const redraw = () => data !== undefined && morph(region, render(data));
  const refresh = () => {
    isWanted = true;
    wake?.();
  };

  async function once() {
    try {
      data = await load();
      loadedAt = new Date();
      if (signal.aborted) return;
      redraw();
      setOutdated(region, null);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (signal.aborted) return;
      if (!error.isPassing) data = undefined;
      setOutdated(region, data !== undefined && { error, loadedAt });
      if (data === undefined) morph(region, refused(error));
    }
  }

  async function keepUp() {
    while (!signal.aborted) {
      const began = performance.now();
      isWanted = false;
      if (!document.hidden || data === undefined) await once();
      const usual = typeof everyMs !== "function" ? everyMs : data === undefined ? 2000 : everyMs(data);
      const restMs = Math.max(usual, Math.min(REST_FACTOR * (performance.now() - began), 15_000));
      if (isWanted) continue;
      await new Promise((resolve) => {
        wake = resolve;
        if (restMs < Infinity) setTimeout(resolve, restMs);
      });
    }
  }

  signal.addEventListener("abort", () => setOutdated(region, null));
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  addEventListener("changed", refresh, { signal });
  keepUp();
  return { redraw };
}

/** After an action, everything on the page loads again at once. */
export const changed = () => dispatchEvent(new Event("changed"));

function setOutdated(region, cause) {
  if (cause) outdated.set(region, cause);
  else outdated.delete(region);
  const [first] = outdated.values();
  morph(
    outageBanner,
    first &&
      `${explain(first.error)} This page is as it was at ${first.loadedAt.toLocaleTimeString()}; still trying.`,
  );
}

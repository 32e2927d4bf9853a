// What a task's steps stream, as they write it.

import { path, serverEvents } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parse } from "../lib/json.js";
import { card } from "./widgets.js";

const MOST_STEPS = 10;
const MOST_CHARACTERS = 50_000;
const REDRAW_MS = 80;

/** Gives a function that draws the card. A stream is read once for each time that the task ends. */
export function stream(id, signal, redraw) {
  const texts = new Map();
  let lastId = "";
  let isReading = false;
  let readUntil = null;
  let timer = null;

  function take({ type, step_id, data }) {
    if (type === "reset") texts.delete(step_id);
    if (type === "chunk") {
      const text = (texts.get(step_id) ?? "") + (typeof data === "string" ? data : `${JSON.stringify(data)}\n`);
      texts.set(step_id, text.length > 2 * MOST_CHARACTERS ? `…${text.slice(-MOST_CHARACTERS)}` : text);
    }
    timer ??= setTimeout(() => {
      timer = null;
      if (!signal.aborted) redraw();
    }, REDRAW_MS);
  }

  async function read() {
    isReading = true;
    for await (const sent of serverEvents(path`v1/tasks/${id}/stream`, lastId, signal)) {
      const event = parse(sent.data);
      lastId = sent.id;
      if (event.type === "end") readUntil = String(event.task.ended_at);
      else take(event);
    }
    setTimeout(() => (isReading = false), 500);
  }

  return ({ task, has_stream }) => {
    if (has_stream && !isReading && readUntil !== String(task.ended_at)) read();
    if (!texts.size) return null;
    const shown = [...texts].slice(-MOST_STEPS).map(([stepId, text]) =>
      h(
        "div.streamed",
        { "data-key": stepId },
        stepId !== "main" && h("span.name", stepId),
        h("div.scroll", h("p.text", text)),
      ),
    );
    const note = texts.size > MOST_STEPS ? `The last ${MOST_STEPS} of ${texts.size} steps` : null;
    const streamCard = card("Stream", note, h("div.body", shown));
    streamCard.dataset.key = "stream";
    return streamCard;
  };
}

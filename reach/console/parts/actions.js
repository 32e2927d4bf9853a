// Doing things: forms that send once, dialogs that ask first, and the note that says it is done.

import { h, morph } from "../lib/dom.js";
import { explain } from "../lib/format.js";
import { changed } from "../lib/live.js";

let fading;

addEventListener("download-failed", ({ detail }) => toast(detail));

export function toast(text) {
  const element = document.getElementById("toast");
  morph(element, text);
  clearTimeout(fading);
  fading = setTimeout(() => morph(element), 6000);
}

/**
 * Only `button` sends, since Enter in a field could pay. If `send` throws, the form keeps what was typed, and shows why
 * above its buttons. The second half of a double click sends nothing, since it may land on a dialog that the first opened.
 * `before` and `after` are what stands beside `button`.
 */
export function form({ fields, before, button, after, send, sendsOnEnter }) {
  const problem = h("p.problem", { role: "alert" });
  async function submit() {
    if (element.ariaBusy || !element.reportValidity()) return;
    element.ariaBusy = "true";
    morph(problem);
    try {
      await send();
      changed();
    } catch (error) {
      morph(problem, explain(error));
      if (!element.isConnected) toast(explain(error)); // its dialog was closed meanwhile
    } finally {
      element.ariaBusy = null;
    }
  }
  function onsubmit(event) {
    event.preventDefault();
    if (sendsOnEnter) submit();
  }
  Object.assign(button, { type: "button", onclick: (event) => event.detail > 1 || submit() });
  const element = h("form", { onsubmit }, fields, problem, h("div.buttons", before, button, after));
  return element;
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

/** It takes the place of a dialog with the same title. */
export function open(title, ...body) {
  for (const twin of document.querySelectorAll("dialog")) if (twin.ariaLabel === title) twin.remove();
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), body);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** `send` gives the words to show when it is done. */
export function ask({ title, body, verb, danger, send }) {
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const confirmed = async () => {
    toast(await send());
    dialog.close();
  };
  const button = h(danger ? "button.danger" : "button.primary", verb);
  const dialog = open(title, form({ fields: body, before: back, button, send: confirmed }));
}

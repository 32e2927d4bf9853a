// Editing params. Only what a person changed is sent, so the rest cannot change on the way.

import { h, morph } from "../lib/dom.js";
import { hasUnseen, parse, pretty, visible } from "../lib/json.js";

export function jsonIn(control, what) {
  try {
    return parse(control.value);
  } catch (error) {
    control.focus();
    throw new Error(`Cannot read ${what} as JSON: ${error.message}`);
  }
}

/** `onChange` is told how many params are edited. */
export function paramsEditor(params, onChange) {
  const edited = () => rows.filter((row) => row.isEdited());
  const notify = () => onChange(edited().length);
  const rows = Object.entries(params).map(([name, value]) => existing(name, value, notify));
  const list = h(
    "div.params",
    rows.map((row) => row.element),
  );

  function add() {
    rows.push(added(notify));
    list.append(rows.at(-1).element);
    list.lastChild.querySelector("input").focus();
  }

  function edits() {
    const entries = edited().map((row) => [row.name(), row.value()]);
    const names = rows.map((row) => row.name()).filter((name) => name !== null);
    const twice = names.find((name, index) => names.indexOf(name) !== index);
    if (twice !== undefined) throw new Error(`There are two params named ${twice}`);
    if (entries.some(([name]) => name === null)) throw new Error("A new param needs a name");
    return Object.fromEntries(entries);
  }

  return { edits, element: [list, h("button.small", { type: "button", onclick: add }, "Add a param")] };
}

/** A value is typed as plain text, or as JSON. */
function valueControls(label, text, kind, oninput) {
  const rows = Math.min(text.split("\n").length, 12);
  const box = h("textarea.code", { rows, spellcheck: "false", "aria-label": label, oninput });
  const as = h(
    "select",
    { "aria-label": `Type of ${label}`, onchange: oninput },
    h("option", "text"),
    h("option", "JSON"),
  );
  [box.value, as.value] = [text, kind];
  return { box, as, value: () => (as.value === "text" ? box.value : jsonIn(box, label)) };
}

function existing(name, given, notify) {
  const isPlain = typeof given === "string" && !hasUnseen(given) && given === given.trim();
  const [text, kind] = isPlain ? [given, "text"] : [pretty(given), "JSON"];
  const { box, as, value } = valueControls(visible(name), text, kind, onEdit);
  const was = h("small.was");
  const isEdited = () => box.value !== text || as.value !== kind;

  function undo() {
    [box.value, as.value] = [text, kind];
    box.focus();
    onEdit();
  }

  function onEdit() {
    const button = h("button.small", { type: "button", onclick: undo }, "Undo");
    morph(was, isEdited() && [h("span.clipped", "Was ", h("code", pretty(given, 0))), button]);
    notify();
  }

  return { name: () => name, value, isEdited, element: h("div.param", h("span.name", visible(name)), box, as, was) };
}

function added(notify) {
  const name = h("input.code", { placeholder: "name", "aria-label": "Name of the new param", oninput: notify });
  const { box, as, value } = valueControls("the new param", "", "text", notify);
  return {
    name: () => name.value || null,
    value,
    isEdited: () => Boolean(name.value || box.value),
    element: h("div.param", name, box, as),
  };
}

// The files that a payload names. Each is saved, and never shown: it could be a page.

import { download, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { visible } from "../lib/json.js";

const MOST_SHOWN = 50;
const UNITS = ["byte", "kilobyte", "megabyte", "gigabyte"];

function filesIn(value, found = new Map()) {
  if (value === null || typeof value !== "object" || found.size >= MOST_SHOWN) return found;
  if (typeof value.$file === "string" && /^[0-9a-f]{32}$/.test(value.$file)) found.set(value.$file, value);
  for (const each of Object.values(value)) filesIn(each, found);
  return found;
}

function sizeOf(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  const unit = { style: "unit", unit: UNITS[power], unitDisplay: power ? "short" : "long", maximumFractionDigits: 1 };
  return (bytes / 1000 ** power).toLocaleString("en", unit);
}

function link({ $file: id, name, size }) {
  const shown = visible(typeof name === "string" ? name : id);
  const onclick = async (event) => {
    event.preventDefault();
    try {
      const href = URL.createObjectURL(await download(path`v1/files/${id}`));
      h("a", { href, download: shown }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      dispatchEvent(new CustomEvent("download-failed", { detail: `${shown} was not saved: ${error.message}` }));
    }
  };
  const beside = Number.isInteger(size) && size >= 0 && ` (${sizeOf(size)})`;
  return h("li", { "data-key": id }, h("a", { href: location.hash || "#", onclick }, `Save ${shown}`), beside);
}

export function fileLinks(value) {
  const files = [...filesIn(value).values()];
  return files.length > 0 && h("ul.files", files.map(link));
}

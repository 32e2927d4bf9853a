// JSON that is shown and sent exactly as it is stored.

/** A number that JavaScript would write differently, such as 1.0 or 2**63. */
class Exact extends Number {
  constructor(source) {
    super(source);
    this.source = source;
  }

  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? new Exact(source) : value,
  );

// Characters that have no shape, or that reorder their neighbours, so that "100" could read as "001".
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

export const hasUnseen = (text) => text.search(UNSEEN) >= 0;

const escaped = (character) =>
  character
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

export const visible = (text) => text.replace(UNSEEN, escaped);

export const pretty = (value, indent = 2) => visible(JSON.stringify(value, null, indent));

// Numbers, times and names, as people read them.

export const NONE = "–";
let skewMs = 0;

/** Ages are measured on the ledger's clock, whatever this machine's says. */
export const setClock = (ledgerNow) => (skewMs = ledgerNow - Date.now());
export const now = () => Date.now() + skewMs;

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 9.95) return `${Number(Math.max(ms, 0).toFixed(1))} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const s = Math.round(ms / 1000);
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  if (s < 86_400) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  return `${Math.floor(s / 86_400)} d ${Math.floor(s / 3600) % 24} h`;
}

export function roughly(ms) {
  const [unit, size] = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
  ].find(([, size]) => ms >= size) ?? ["s", 1000];
  return `${Math.max(Math.floor(ms / size), 0)} ${unit}`;
}

export const clock = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** Never rounds to all or nothing what is not. */
export function percent(share) {
  if (share == null) return NONE;
  const tenths = share > 0 && share < 1 ? Math.min(Math.max(Math.round(share * 1000), 1), 999) : share * 1000;
  return `${tenths / 10}%`;
}

export const number = (value) => value.toLocaleString("en");
/** To the cent, and below a dollar to the millionth, as on the command line. */
export const dollars = (usd) =>
  usd.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: usd < 1 ? 6 : 2 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (name) => name.toLowerCase().replaceAll("_", " ");
/** A task's or an attempt's error, with the code that `on_fail` rules and callers match. */
export const withCode = ({ code, message }) => `${code}: ${message}`;
/** A first word such as `params.city` or `risk-v2` is a name, and keeps its case. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*(?: |$))/, (letter) => letter.toUpperCase());
export const sentence = (text) => capital(text) + (/[.?!]$/.test(text) ? "" : ".");
/** Why an action or a page was refused. Its code means nothing to the person who reads it. */
export const explain = (error) => sentence(error.message);

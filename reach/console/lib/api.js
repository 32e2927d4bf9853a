// Calls to the gateway. The token travels only in a header.

import { parse } from "./json.js";
import { token } from "./token.js";

const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }

  get isPassing() {
    return this.status === 0 || this.status >= 500;
  }
}

/** A tag for templates, which escapes each value: path`v1/tasks/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(base, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text ? `${base}?${text}` : base;
}

async function send(method, url, body, headers) {
  let response, text;
  try {
    response = await fetch(url, {
      method,
      body: JSON.stringify(body),
      headers: { Authorization: `Bearer ${token.get()}`, ...headers },
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    throw new Refusal(0, { code: "unreachable", message: `the gateway does not answer${doubt}` });
  }
  if (response.ok) return { text, link: response.headers.get("Link") };
  const refusal = new Refusal(response.status, errorIn(text, response.status));
  if (refusal.status === 401) dispatchEvent(new CustomEvent("unauthenticated", { detail: refusal.message }));
  throw refusal;
}

function errorIn(text, status) {
  const fromProxy = { code: "unreachable", message: `something before the gateway answered ${status}` };
  try {
    return JSON.parse(text).error ?? fromProxy;
  } catch {
    return fromProxy;
  }
}

export const get = async (url) => JSON.parse((await send("GET", url)).text);

/** For replies that hold params or results. */
export const getExact = async (url) => parse((await send("GET", url)).text);

export const post = async (url, body, headers) => JSON.parse((await send("POST", url, body, headers)).text);

export async function page(url, query, read = JSON.parse) {
  const { text, link } = await send("GET", withQuery(url, query));
  return { rows: read(text), next: link && new URL(link.match(/<(.*)>/)[1], location).searchParams.get("cursor") };
}

export async function everyPage(url) {
  const all = [];
  for (let cursor = ""; cursor !== null;) {
    const { rows, next } = await page(url, { limit: 1000, cursor });
    all.push(...rows);
    cursor = next;
  }
  return all;
}

/** The gateway's server-sent events, until the connection ends for any reason. EventSource cannot send a token. */
export async function* serverEvents(url, lastId, signal) {
  try {
    const headers = { Authorization: `Bearer ${token.get()}`, "Last-Event-ID": lastId };
    const response = await fetch(url, { headers, cache: "no-store", signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let read; response.ok && !(read = await reader.read()).done;) {
      const frames = (rest + read.value).split("\n\n");
      rest = frames.pop();
      for (const frame of frames) {
        const [, id, data] = frame.match(/^id: (.*)\ndata: (.*)$/m) ?? [];
        if (data) yield { id, data };
      }
    }
  } catch {
    // Its reader resumes from the last id.
  }
}

/** A file's bytes, under a type that no browser shows as a page. */
export async function download(url) {
  const response = await fetch(url, { headers: { Authorization: `Bearer ${token.get()}` }, cache: "no-store" });
  if (!response.ok) throw new Refusal(response.status, errorIn(await response.text(), response.status));
  return new Blob([await response.blob()], { type: "application/octet-stream" });
}

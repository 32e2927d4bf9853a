// An agent for Node.js 18 or later, with no dependencies. It offers trip.advise, and calls weather.query.
//
//   reach token create trip-bot --role agent --offers 'trip.*' --may-call weather.query
//   REACH_TOKEN=… node agent.mjs
//   reach submit trip.advise --params '{"city": "Oslo"}' --wait
import { createHmac, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

const gateway = process.env.REACH_PUBLIC_URL ?? "http://127.0.0.1:8787";
const agentId = "trip-bot";
const MOST_BYTES = 32 * 1024 * 1024;

async function post(path, body, headers = {}) {
  const response = await fetch(gateway + path, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.REACH_TOKEN}`, ...headers },
    body: JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { refused: response.status < 500 });
  return answer;
}

// With the attempt's traceparent the call is nested: it shares the trace, the deadline and a cancel.
async function call(capability, params, traceparent) {
  const task = await post("/v1/tasks?wait=55", { capability, params }, { traceparent });
  if (task.status === "SUCCEEDED") return task.result;
  throw Object.assign(new Error(task.error?.message ?? `${capability} is ${task.status}`), { refused: !!task.error });
}

async function advise({ city }, traceparent) {
  const { temperature } = await call("weather.query", { city }, traceparent);
  return { advice: `Pack ${temperature < 15 ? "a coat" : "sunglasses"} for ${city}.` };
}

// Reach signs each call as a Standard Webhook, with the secret that registration returned.
function isFromReach({ "webhook-id": id, "webhook-timestamp": at, "webhook-signature": given = "" }, body) {
  const key = Buffer.from(secret.slice("whsec_".length), "base64");
  const expected = Buffer.from(`v1,${createHmac("sha256", key).update(`${id}.${at}.`).update(body).digest("base64")}`);
  const isRecent = Math.abs(Date.now() / 1000 - at) < 300;
  return isRecent && Buffer.byteLength(given) === expected.length && timingSafeEqual(Buffer.from(given), expected);
}

async function serve(request, response) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    if ((size += chunk.length) > MOST_BYTES) return response.writeHead(413).end();
    chunks.push(chunk);
  }
  const body = Buffer.concat(chunks);
  if (!isFromReach(request.headers, body)) return response.writeHead(401).end();
  const reply = await advise(JSON.parse(body).params, request.headers.traceparent).then(
    (result) => ({ result }),
    (error) => ({ status: error.refused ? "failed_final" : "failed_retryable", error: error.message }),
  );
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(reply));
}

const server = createServer((request, response) => serve(request, response).catch(() => response.destroy()));
await once(server.listen(process.env.PORT ?? 0, "127.0.0.1"), "listening");

const { webhook_secret: secret, heartbeat_ms } = await post("/agent/register", {
  agent_id: agentId,
  endpoint: `http://127.0.0.1:${server.address().port}/`,
  heartbeat_ms: 1000,
  capabilities: [{ name: "trip.advise", description: "What to pack", params: { city: "string" } }],
}).catch((error) => {
  console.error(`${agentId} cannot register at ${gateway}: ${error.message}`);
  process.exit(1);
});
const beat = () => post("/agent/heartbeat", { agent_id: agentId }).catch((error) => console.error(error.message));
setInterval(beat, heartbeat_ms);
console.log(`${agentId} is ready`);

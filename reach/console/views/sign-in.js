// Asking for a token.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { token } from "../lib/token.js";
import { field, form } from "../parts/actions.js";

export function signIn(start, why) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });

  async function send() {
    const given = input.value.trim().replace(/^REACH_ADMIN_TOKEN=/, "");
    if (/[^ -~]/.test(given)) throw new Error("A token has only ASCII letters, digits and signs.");
    if (!given) throw new Error("Paste a token first.");
    token.set(given);
    try {
      await start();
    } catch (error) {
      token.forget();
      throw error;
    }
  }

  return h(
    "main.sign-in",
    h("img", { src: "console/icon.svg", alt: "" }),
    h("h1", "Sign in to Agent-Reach"),
    why && h("p.problem", { role: "alert" }, `You were signed out. ${sentence(why)}`),
    form({ fields: field("Token", input), button: h("button.primary", "Sign in"), send, sendsOnEnter: true }),
    h("p.muted", "After ", h("code", "reach up"), ", use REACH_ADMIN_TOKEN from ", h("code", ".reach/env"), "."),
    h("p.muted", "To make one for a colleague: ", h("code", "reach token create NAME --role operator")),
  );
}

// The token stays in this tab's session storage. It is good only while the browser's local storage holds the same
// random id as the tab does, so removing that id signs out every tab: also one that is asleep, or is reopened later.
// A new tab asks the open ones for the token, which is so never written to local storage.

import { randomId } from "./random.js";

const [TOKEN, SIGN_IN] = ["reach-token", "reach-sign-in"];
const PATIENCE_MS = 1500;

const isCurrent = () => SIGN_IN in sessionStorage && sessionStorage[SIGN_IN] === localStorage[SIGN_IN];

export const token = {
  get: () => (isCurrent() ? sessionStorage[TOKEN] : null),

  set(value) {
    sessionStorage[SIGN_IN] = localStorage[SIGN_IN] ??= randomId();
    sessionStorage[TOKEN] = value;
  },

  /** Answers new tabs until `signal` aborts. */
  share(signal) {
    const tabs = new BroadcastChannel(SIGN_IN);
    const offer = () => tabs.postMessage({ value: token.get(), signIn: sessionStorage[SIGN_IN] });
    tabs.onmessage = ({ data }) => data === "wanted" && isCurrent() && offer();
    signal.addEventListener("abort", () => tabs.close());
  },

  /** Takes the token of another tab, if one is signed in. */
  async borrow() {
    if (!(SIGN_IN in localStorage)) return;
    const tabs = new BroadcastChannel(SIGN_IN);
    const offer = await new Promise((resolve) => {
      tabs.onmessage = ({ data }) => data.value && resolve(data);
      tabs.postMessage("wanted");
      setTimeout(resolve, PATIENCE_MS);
    });
    tabs.close();
    if (offer) Object.assign(sessionStorage, { [TOKEN]: offer.value, [SIGN_IN]: offer.signIn });
  },

  forget() {
    delete sessionStorage[TOKEN];
    delete sessionStorage[SIGN_IN];
  },

  /** A tab that is already signed out leaves a later sign-in alone. */
  forgetInEveryTab() {
    if (isCurrent()) delete localStorage[SIGN_IN];
    token.forget();
  },
};

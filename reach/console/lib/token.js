// The token stays in this tab's session storage. It is good only while the browser's local storage holds the same
// random id as the tab does, so removing that id signs out every tab: also one that is asleep, or is reopened later.

import { randomId } from "./random.js";

const [TOKEN, SIGN_IN] = ["reach-token", "reach-sign-in"];

const isCurrent = () => SIGN_IN in sessionStorage && sessionStorage[SIGN_IN] === localStorage[SIGN_IN];

export const token = {
  get: () => (isCurrent() ? sessionStorage[TOKEN] : null),

  set(value) {
    sessionStorage[SIGN_IN] = localStorage[SIGN_IN] ??= randomId();
    sessionStorage[TOKEN] = value;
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

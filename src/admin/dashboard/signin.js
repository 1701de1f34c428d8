// @ts-check
// Asks for the admin token.

import { token } from "./api.js";
import { find, notice, onSubmit } from "./dom.js";

let wasSignedIn = false;

export function setUpSignIn() {
  const { password } = new URL(document.baseURI);
  if (password) token.set(decodeURIComponent(password));
  onSubmit("#signin", (values) => {
    token.set(values.token);
    wasSignedIn = false;
    notice("#signin-trouble", "");
    dispatchEvent(new Event("refresh"));
  });
  find("#signout").addEventListener("click", () => {
    token.set("");
    location.replace(location.origin + location.pathname);
  });
}

/** @param {boolean} isSignedIn */
export function showSignedIn(isSignedIn) {
  const isChange = find("#signin").hidden !== isSignedIn;
  find("#signin").hidden = isSignedIn;
  find("main").hidden = find("#search").hidden = !isSignedIn;
  find("#signout").hidden = !isSignedIn || !token.get();
  if (isSignedIn) {
    wasSignedIn = true;
    if (isChange) {
      /** @type {HTMLFormElement} */ (find("#signin")).reset();
      find("main").focus({ preventScroll: true });
    }
    return;
  }
  const wrong = wasSignedIn ? "The node's token has changed. Give the new one." : "That token is wrong.";
  notice("#signin-trouble", token.get() || wasSignedIn ? wrong : "");
  if (isChange) find("#signin input").focus();
}

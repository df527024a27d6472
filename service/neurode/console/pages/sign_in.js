// The sign-in page, shown when the server requires an API key.

import { h } from "../lib/dom.js";
import { createLiveSlot, renderField, renderForm } from "../lib/forms.js";
import { refreshPage } from "../lib/navigation.js";
import { signIn } from "../lib/session.js";
import { renderError, renderHeading } from "../lib/widgets.js";

export function renderSignInPage() {
  const attributes = { type: "password", required: true, autocomplete: "off", autofocus: true };
  const keyInput = h("input", attributes);
  const result = createLiveSlot();
  async function submitKey() {
    const secret = keyInput.value.trim();
    // Keys are printable ASCII, and other characters are invalid in a header.
    if (/^[ -~]+$/.test(secret) && (await signIn(secret))) return void refreshPage();
    return renderError({ detail: "The server does not know that key. Check it and try again." });
  }
  const keyField = renderField("Key", keyInput, "It is kept in this tab only, until you close it.");
  return h(
    "section.card.narrow",
    renderHeading("Sign in", "This server needs a key. Whoever runs it can give you one."),
    renderForm("Sign in", submitKey, result, keyField, result),
  );
}

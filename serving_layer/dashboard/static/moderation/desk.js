// What the moderation tabs share: calls with the token, and the message that says what came of one.

import { request } from "../api.js";
import { h } from "../dom.js";
import { notice } from "../parts.js";

export const SHOWN = 200;

export function connection(token, signOut) {
  const outcome = h("div.outcome", { "aria-live": "polite" });
  let warnings = [];

  async function call(method, path, { parameters, json, file } = {}) {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": file ? "text/csv" : "application/json" };
    try {
      return await request(`admin/${path}`, parameters, { method, headers, body: file ?? JSON.stringify(json) });
    } catch (error) {
      if ([401, 403].includes(error.status)) signOut("That is not the admin token, nor a moderator’s that still holds.");
      throw error;
    }
  }

  async function decide(method, path, json) {
    const answer = await (await call(method, path, { json })).json();
    if (answer.warning) warnings.push(answer.warning);
    return answer;
  }

  /** Runs a change, says what came of it, and reloads `list`. */
  async function act(control, list, change) {
    control.disabled = true;
    warnings = [];
    const said = await change().then(
      (done) => (warnings.length ? notice("warn", "Recorded.", h("bdi", null, warnings.join(" "))) : notice("good", "Done.", done)),
      (error) => notice("bad", "Not done.", error.message));
    control.disabled = false;
    outcome.replaceChildren(said);
    await list.refresh();
    if (document.activeElement === document.body) (control.isConnected ? control : document.querySelector("main")).focus({ preventScroll: true });
  }

  return { outcome, call, decide, act, read: async (path, parameters) => (await call("GET", path, { parameters })).json() };
}

/** The second click of a double click may land on the row that has moved up, so it does nothing. */
export const action = (style, text, name, onclick) =>
  h(`button${style}`, { type: "button", "aria-label": `${text} ${name}`, onclick: (event) => event.detail < 2 && onclick(event) }, text);

export const input = (name, required) => h("input", { name, required, dir: "auto", autocomplete: "off", spellcheck: "false" });

export const filterBox = (label, oninput) => h("input", { type: "search", dir: "auto", placeholder: "Filter", "aria-label": label, oninput });

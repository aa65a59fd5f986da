import { h, patch } from "./dom.js";
import { clock } from "./format.js";
import { emptyState, notice } from "./parts.js";

const TIMEOUT = 30_000;

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, parameters = {}, options = {}) {
  const set = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  const url = `api/v1/${path}?${new URLSearchParams(set)}`;
  const response = await fetch(url, { cache: "no-cache", signal: AbortSignal.timeout(TIMEOUT), ...options }).catch(() => {
    throw new ApiError(0, "The server can’t be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

/** With its #, or a browser would take a search for ".." as a step up the path. */
export const tagInPath = (tag) => encodeURIComponent(`#${tag}`);

export const get = async (path, parameters) => (await request(path, parameters)).json();

/** An element that shows `draw(await load())` until `signal` ends it, again `every` so many milliseconds.
 * After a failure it keeps the last good answer under a warning. `element.refresh()` loads at once. */
export function feed({ signal, load, draw, every, paused = () => false }) {
  const element = h("div.stack", { "aria-busy": "true" }, h("div.card.skeleton", { "data-key": "loading" }));
  let last, timer;
  let newest = 0;

  async function refresh() {
    clearTimeout(timer);
    const turn = ++newest;
    const { answer, error } = await load().then((answer) => ({ answer }), (error) => ({ error }));
    if (signal.aborted || turn !== newest) return;
    const refused = error?.status >= 400 && error.status < 500;
    if (!error) last = { answer, at: Date.now() };
    element.removeAttribute("aria-busy");
    patch(element, error && failure(error, refused), last && draw(last.answer));
    if (error ? !refused : every) wait();
  }

  function failure(error, refused) {
    if (last) return notice("bad", error.message, `This is what was known at ${clock(last.at, true)}. Trying again.`);
    const again = refused ? h("a.button", { href: "?" }, "Go to the live list") : h("button", { onclick: refresh }, "Try again");
    return h("div", { role: "alert", "data-key": "error" }, emptyState("This can’t be shown", error.message, again));
  }

  function wait() {
    timer = setTimeout(() => signal.aborted || (document.hidden || paused() ? wait() : refresh()), every ?? 5000);
  }

  refresh();
  return Object.assign(element, { refresh });
}

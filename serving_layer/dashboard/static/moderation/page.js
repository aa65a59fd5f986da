import { h } from "../dom.js";
import { heading, notice } from "../parts.js";
import { field, segments } from "../pickers.js";
import { accountsTab } from "./accounts.js";
import { connection } from "./desk.js";
import { listTab } from "./lists.js";
import { logTab } from "./log.js";
import { queueTab } from "./queue.js";

const TOKEN = "upswell-admin-token"; // in sessionStorage: it goes with the tab, and never into a URL
const TABS = { review: "Review queue", accounts: "Accounts", blocks: "Blocks", aliases: "Aliases", bans: "Bans", log: "Log" };
const OWN_TABS = { review: queueTab, accounts: accountsTab, log: logTab };

export function moderationPage({ tab }, signal) {
  const page = h("div");
  let ending;

  function show(complaint) {
    ending?.abort();
    ending = new AbortController();
    const token = sessionStorage.getItem(TOKEN);
    page.replaceChildren(...(token ? desk(token, AbortSignal.any([signal, ending.signal])) : signIn(complaint)));
  }

  function signOut(complaint) {
    sessionStorage.removeItem(TOKEN);
    show(complaint);
    page.querySelector("input").focus();
  }

  function signIn(complaint) {
    const token = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN, token.value.trim());
      show();
    };
    return [
      heading("Moderation", "Review held tags, and keep blocks, aliases and bans."),
      h("div.stack.sign-in", null,
        complaint && notice("bad", complaint),
        h("form.card.entry", { onsubmit },
          field("Admin token, or your own", token),
          h("button.primary", null, "Sign in"),
          h("p", null, h("code", null, "upswell token admin"), " prints the first, and ", h("code", null, "upswell token create"), " makes a moderator’s own. It is kept until this tab closes."))),
    ];
  }

  function desk(token, signal) {
    const admin = connection(token, signOut);
    const chosen = Object.hasOwn(TABS, tab) ? tab : "review";
    return [
      heading("Moderation", "Review held tags, and keep blocks, aliases and bans.", h("button", { type: "button", onclick: () => signOut() }, "Sign out")),
      h("div.pickers.tabs", null, segments("List", "tab", TABS, chosen)),
      h("div.stack", null, admin.outcome, OWN_TABS[chosen]?.(admin, signal) ?? listTab(chosen, admin, signal)),
    ];
  }

  show();
  return { title: "Moderation", content: [page] };
}

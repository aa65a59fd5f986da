import { feed, request, tagInPath } from "./api.js";
import { h } from "./dom.js";
import { WINDOWS, counted, moment, number, scopeName } from "./format.js";
import { badge, emptyState, heading, notice, table, tagName, unseen } from "./parts.js";
import { field, segments } from "./pickers.js";

const TOKEN = "upswell-admin-token"; // in sessionStorage: it goes with the tab, and never into a URL
const SHOWN = 200;

const LISTS = {
  blocks: {
    subject: "Tag", add: "Block", lift: "Unblock", nameOf: (row) => row.hashtag,
    meaning: "A blocked tag or search is shown nowhere, in any spelling, within seconds.",
  },
  aliases: {
    subject: "Tag", add: "Add alias", lift: "Remove", nameOf: (row) => row.hashtag,
    meaning: "A tag with an alias is counted and shown as the other tag.",
  },
  bans: {
    subject: "User id", add: "Ban", lift: "Unban", nameOf: (row) => row.userId,
    meaning: "A banned author’s new posts stop counting within seconds, and earlier ones at the next batch run.",
  },
};

function connection(token, signOut) {
  const outcome = h("div.outcome", { "aria-live": "polite" });

  async function call(method, path, { parameters, json, file } = {}) {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": file ? "text/csv" : "application/json" };
    try {
      return await request(`admin/${path}`, parameters, { method, headers, body: file ?? JSON.stringify(json) });
    } catch (error) {
      if ([401, 403].includes(error.status)) signOut("That is not the admin token.");
      throw error;
    }
  }

  /** Runs a change, says what came of it, and reloads `list`. */
  async function act(control, list, change) {
    control.disabled = true;
    const said = await change().then((done) => notice("good", "Done.", done), (error) => notice("bad", "Not done.", error.message));
    control.disabled = false;
    outcome.replaceChildren(said);
    await list.refresh();
    if (document.activeElement === document.body) (control.isConnected ? control : document.querySelector("main")).focus({ preventScroll: true });
  }

  return { outcome, call, act, read: async (path, parameters) => (await call("GET", path, { parameters })).json() };
}

const action = (style, text, name, onclick) =>
  h(`button${style}`, { type: "button", "aria-label": `${text} ${name}`, onclick }, text);

function reviewTab({ call, act, read }, signal) {
  const button = (style, text, name, method, path, done) =>
    action(style, text, name, ({ currentTarget }) =>
      act(currentTarget, list, () => call(method, path.replace("*", () => tagInPath(name))).then(() => [h("bdi", null, name), done])));

  const held = (row) =>
    h("li.held", { "data-key": `${row.kind} ${row.hashtag}` },
      h("div", null,
        h("h2.name", null, tagName(row.hashtag, row.kind)),
        h("p", null, row.reason),
        h("p.note", null, `${counted(row.count, "use")} by ${counted(row.authors, "author")} in the last ${WINDOWS[row.window]} · `,
          h("bdi", null, scopeName(row)))),
      h("div.actions", null,
        button(".primary", "Approve", row.hashtag, "POST", "review/*/approve", " may now trend."),
        button("", "Reject", row.hashtag, "POST", "review/*/reject", " stays out of trends."),
        button(".danger", "Block", row.hashtag, "PUT", "blocks/*", " is blocked.")));

  const draw = ({ queue, total, decided, scopesLeftOut }) => [
    total > 0 && h("p.footnote", null, `${counted(total, "tag")} held, those with the most authors first.`),
    queue.length ? h("ul.card", null, queue.map(held)) : emptyState("Nothing waits for review", "A spike that looks bought or scripted is held here, with the reason."),
    total > queue.length && h("p.footnote", null, `The first ${queue.length} are shown.`),
    scopesLeftOut > 0 && h("p.footnote", null, `The ${number(scopesLeftOut)} narrowest scopes were not searched.`),
    decided.length > 0 && table("Earlier verdicts", [
      { title: "Decided", names: true, style: "name", cell: (row) => tagName(row.hashtag) },
      { title: "Verdict", cell: (row) => badge(row.verdict === "approved" ? "good" : "bad", row.verdict) },
      { title: "When", style: "when wide", cell: (row) => moment(row.at) },
      { title: unseen("Undo"), style: "actions", cell: (row) => button("", "Reopen", row.hashtag, "DELETE", "review/*", " has no verdict now.") },
    ], decided, (row) => row.hashtag),
  ];
  const list = feed({ signal, load: () => read("review", { limit: SHOWN }), draw, every: 20_000 });
  return [list];
}

function transfers({ call, act }, list) {
  const picker = h("input", { type: "file", accept: ".csv,.txt", hidden: true, "aria-label": "File of blocks" });
  const upload = h("button", { type: "button", onclick: () => picker.click() }, "Import");
  picker.onchange = () => act(upload, list, async () => {
    const [file] = picker.files;
    const { read, added } = await (await call("POST", "blocks", { file }).finally(() => (picker.value = ""))).json();
    return `Read ${counted(read, "tag")}, and added ${number(added)}.`;
  });
  const download = ({ currentTarget }) => act(currentTarget, list, async () => {
    const href = URL.createObjectURL(await (await call("GET", "blocks", { parameters: { format: "csv" } })).blob());
    h("a", { href, download: "blocks.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "Saved as blocks.csv.";
  });
  return [picker, upload, h("button", { type: "button", onclick: download }, "Export")];
}

function listTab(name, admin, signal) {
  const { call, act, read } = admin;
  const { subject, add, lift, nameOf, meaning } = LISTS[name];
  const pathOf = (text) => `${name}/${(name === "bans" ? encodeURIComponent : tagInPath)(text)}`;
  const input = (name, required) => h("input", { name, required, dir: "auto", autocomplete: "off", spellcheck: "false" });

  function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const { subject: text, ...json } = Object.fromEntries(new FormData(form));
    act(form.querySelector("button"), list, async () => {
      await call("PUT", pathOf(text.trim()), { json });
      form.reset();
      return [h("bdi", null, text), ` is on the list of ${name}.`];
    });
  }

  const lifter = (row) => action("", lift, nameOf(row), ({ currentTarget }) =>
    act(currentTarget, list, () => call("DELETE", pathOf(nameOf(row))).then(() => [h("bdi", null, nameOf(row)), ` is off the list of ${name}.`])));

  const draw = ({ [name]: rows, total }) => [
    rows.length
      ? table(`The ${name}`, [
        { title: subject, names: true, style: "name", cell: (row) => tagName(nameOf(row), name === "bans" ? "user" : "post") },
        name === "aliases" && { title: "Counts as", style: "name", cell: (row) => tagName(row.target) },
        { title: "Note", style: "note", cell: (row) => h("bdi", null, row.note) },
        { title: "Since", style: "when wide", cell: (row) => moment(row.at) },
        { title: unseen(lift), style: "actions", cell: lifter },
      ], rows, nameOf)
      : emptyState(filter.value ? "None match" : `No ${name}`, filter.value ? "Try a shorter filter." : "Add one with the form above."),
    total > rows.length && h("p.footnote", null, `The newest ${rows.length} of ${number(total)} are shown. Filter to find others.`),
  ];

  const filter = h("input", { type: "search", dir: "auto", placeholder: "Filter", "aria-label": `Filter the ${name}`, oninput: () => list.refresh() });
  const list = feed({ signal, load: () => read(name, { limit: SHOWN, q: filter.value }), draw, every: 10_000 });
  return [
    h("form.card.entry", { onsubmit },
      h("p", null, meaning),
      field(subject, input("subject", true)),
      name === "aliases" && field("Counts as", input("target", true)),
      field("Note (optional)", input("note")),
      h("button.primary", null, add)),
    h("div.tools", null, filter, name === "blocks" && transfers(admin, list)),
    list,
  ];
}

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
          field("Admin token", token),
          h("button.primary", null, "Sign in"),
          h("p", null, h("code", null, "upswell token admin"), " prints it. It is kept until this tab closes."))),
    ];
  }

  function desk(token, signal) {
    const admin = connection(token, signOut);
    const chosen = Object.hasOwn(LISTS, tab) ? tab : "review";
    return [
      heading("Moderation", "Review held tags, and keep blocks, aliases and bans.", h("button", { type: "button", onclick: () => signOut() }, "Sign out")),
      h("div.pickers", null, segments("List", "tab", { review: "Review queue", blocks: "Blocks", aliases: "Aliases", bans: "Bans" }, chosen)),
      h("div.stack", null, admin.outcome, chosen === "review" ? reviewTab(admin, signal) : listTab(chosen, admin, signal)),
    ];
  }

  show();
  return { title: "Moderation", content: [page] };
}

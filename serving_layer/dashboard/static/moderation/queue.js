import { feed, tagInPath } from "../api.js";
import { h } from "../dom.js";
import { WINDOWS, counted, moment, number, scopeName } from "../format.js";
import { badge, emptyState, table, tagName, unseen } from "../parts.js";
import { query } from "../route.js";
import { SHOWN, action } from "./desk.js";

export function queueTab({ decide, act, read }, signal) {
  const button = (style, text, name, method, path, done) =>
    action(style, text, name, ({ currentTarget }) =>
      act(currentTarget, list, () => decide(method, path.replace("*", () => tagInPath(name))).then(() => [h("bdi", null, name), done])));

  const accounts = ({ hashtag, kind, region, lang, window }) =>
    h("a.button", { href: query({ view: "moderation", tab: "accounts", tag: hashtag, kind, region, lang, window }), "aria-label": `Accounts behind ${hashtag}` }, "Accounts");

  const entry = (row) =>
    h("li.held", { "data-key": `${row.kind} ${row.hashtag}` },
      h("div", null,
        h("h2.name", null, tagName(row.hashtag, row.kind), " ", row.held ? badge("warn", "Held") : badge("plain", "Not held")),
        h("p", null, row.reason),
        h("p.note", null, `${counted(row.count, "use")} by ${counted(row.authors, "author")} in the last ${WINDOWS[row.window]} · `,
          h("bdi", null, scopeName(row)))),
      h("div.actions", null,
        accounts(row),
        button(".primary", "Approve", row.hashtag, "POST", "review/*/approve", " may now trend."),
        button("", "Reject", row.hashtag, "POST", "review/*/reject", " stays out of trends."),
        button(".danger", "Block", row.hashtag, "PUT", "blocks/*", " is blocked.")));

  const draw = ({ queue, total, decided, scopesLeftOut }) => [
    total > 0 && h("p.footnote", null, `${counted(total, "tag")} to look at: the held ones first, by their authors. One that is not held has some suspect accounts.`),
    queue.length ? h("ul.card", null, queue.map(entry)) : emptyState("Nothing waits for review", "A spike that looks bought or scripted is held here, with the reason."),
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

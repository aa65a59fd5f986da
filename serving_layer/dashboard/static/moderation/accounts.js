// The accounts behind one tag. It loads only when asked, so that no row moves while some are chosen.

import { feed, tagInPath } from "../api.js";
import { h } from "../dom.js";
import { WINDOWS, clock, counted, number, scopeName } from "../format.js";
import { badge, emptyState, notice, table, tagLink, tagName, unseen } from "../parts.js";
import { field, windowPicker } from "../pickers.js";
import { changed, current, go, scopeOf } from "../route.js";
import { input } from "./desk.js";

const MOST = 2000;

export function accountsTab({ decide, act, read }, signal) {
  const choices = current();
  const { tag, window, kind } = choices;
  const wanted = Object.assign(input("tag", true), { value: tag ?? "" });
  const onsubmit = (event) => {
    event.preventDefault();
    go(changed({ tag: wanted.value.trim().replace(/^[#＃]/, "") }));
  };
  const lookUp = h("form.card.entry", { onsubmit }, field("Tag", wanted), windowPicker(), h("button", null, "Look up"));
  if (!tag) return [lookUp];

  const boxes = () => [...list.querySelectorAll("tbody input:enabled")];
  const chosen = () => boxes().filter((box) => box.checked).map((box) => box.value);
  const note = input("note");
  const ban = h("button.danger", { disabled: true });
  function count() {
    const { length } = chosen();
    Object.assign(ban, { disabled: !length, textContent: `Ban ${counted(length, "account")}` });
  }
  const chooser = (text, test) => h("button", { type: "button", onclick: () => {
    for (const box of boxes()) box.checked = test(box);
    count();
  } }, text);

  async function banChosen(event) {
    event.preventDefault();
    await act(ban, list, async () => {
      const { read } = await decide("POST", "bans", { userIds: chosen(), note: note.value });
      for (const box of boxes()) box.checked = false;
      return `Banned ${counted(read, "account")}. The lists correct themselves within seconds.`;
    });
    count();
  }

  const box = (row) =>
    h("input", { type: "checkbox", value: row.userId, disabled: row.banned, "aria-label": `Choose ${row.userId}`, "data-suspect": row.signals.length > 0 });
  const signals = (row) => [row.banned && badge("bad", "banned"), row.signals.map((name) => badge("warn", name))];
  const details = (row) => [row.client, row.region, counted(row.tags, "tag"), `posts such as ${row.examples.join(", ")}`].filter(Boolean);

  const draw = ({ authors, total, anonymousPosts, complete, from }) => [
    !complete && notice("warn", "Only the newest posts were read.", `They start at about ${clock(from, true)}.`),
    h("p.footnote", null, `${counted(total, "account")} behind `, tagLink(tag, { kind }), ` in the last ${WINDOWS[window]} · `, h("bdi", null, scopeName(choices)),
      anonymousPosts > 0 && ` · ${counted(anonymousPosts, "post")} with no user id`),
    authors.length
      ? table("Accounts", [
        { title: unseen("Choose"), style: "choose", cell: box },
        { title: "Account", names: true, style: "name", cell: (row) => [tagName(row.userId, "user"), h("p.note", null, details(row).map((text, at) => [at > 0 && " · ", h("bdi", null, text)]))] },
        { title: "Signals", style: "signals", cell: signals },
        { title: "Posts", style: "number", cell: (row) => number(row.posts) },
      ], authors, (row) => row.userId)
      : emptyState("No accounts", "No post that stands in this window names a user and has the tag."),
    total > authors.length && h("p.footnote", null, `The ${number(authors.length)} with the most posts are shown. `, h("code", null, "upswell moderate authors --ban"), " takes them all."),
  ];
  const load = () => read(`hashtags/${tagInPath(tag)}/authors`, { ...scopeOf(choices), window, kind, limit: MOST });
  const list = Object.assign(feed({ signal, load, draw }), { onchange: count });
  count();
  return [
    lookUp,
    h("form.card.entry", { onsubmit: banChosen },
      chooser("Choose all", () => true), chooser("Those with signals", (box) => "suspect" in box.dataset), chooser("None", () => false),
      field("Note (optional)", note), ban),
    list,
  ];
}

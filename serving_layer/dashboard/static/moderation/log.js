import { feed } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { emptyState, table, tagName, unseen } from "../parts.js";
import { SHOWN, action, filterBox } from "./desk.js";

const ACTIONS = {
  block: "Blocked", unblock: "Unblocked", ban: "Banned", unban: "Unbanned", alias: "Aliased", unalias: "Removed the alias of",
  approve: "Approved", reject: "Rejected", reopen: "Reopened", erase: "Erased",
};

export function logTab({ decide, act, read }, signal) {
  let offset = 0;
  const turnTo = (first) => {
    offset = first;
    list.refresh();
  };
  const filter = filterBox("Filter the log", () => turnTo(0));
  const kind = h("select", { "aria-label": "Action", onchange: () => turnTo(0) },
    h("option", { value: "" }, "All actions"), Object.keys(ACTIONS).map((value) => h("option", { value }, value)));

  const undo = (text, name, rows) => h("span", { "data-key": `${text} ${rows.length}` }, action("", text, name, ({ currentTarget }) =>
    act(currentTarget, list, () => decide("POST", "log/undo", { ids: rows.map((row) => row.id) }).then(() => `Undid ${counted(rows.length, "decision")}.`))));

  function draw({ log, total }) {
    // An id starts with its millisecond, which the decisions of one step share.
    const stepOf = (row) => `${row.id.split("-")[0]} ${row.by} ${row.action}`;
    const steps = Map.groupBy(log.filter((row) => row.undo), stepOf);
    const undos = (row) => {
      const step = steps.get(stepOf(row));
      return row.undo && [step.length > 1 && step[0] === row && undo(`Undo these ${step.length}`, "decisions", step), undo("Undo", `${row.action} ${row.subject}`, [row])];
    };
    const what = (row) => [
      h("span.verb", null, ACTIONS[row.action]), " ", tagName(row.subject, /ban|erase/.test(row.action) ? "user" : "post"),
      row.target && [h("span.verb", null, " to "), tagName(row.target)],
      h("p.note", null, h("bdi", null, row.by || "Unnamed"), ` · ${moment(row.at)}`, row.note && [" · ", h("bdi", null, row.note)]),
    ];
    const pager = (text, step) => h("button", { type: "button", "data-key": text, onclick: () => turnTo(offset + step) }, text);
    return [
      log.length
        ? table("The log", [{ title: "Decision", names: true, style: "name", cell: what }, { title: unseen("Undo"), style: "actions", cell: undos }], log, (row) => row.id)
        : emptyState("No decisions", filter.value || kind.value ? "Try a shorter filter." : "Every decision and every lifting will be listed here."),
      total > SHOWN && h("div.under", null,
        h("p.footnote", null, `${number(offset + 1)} to ${number(offset + log.length)} of ${number(total)}`),
        h("div.tools", null, offset > 0 && pager("Newer", -SHOWN), offset + SHOWN < total && pager("Older", SHOWN))),
    ];
  }

  const list = feed({ signal, load: () => read("log", { q: filter.value, action: kind.value, limit: SHOWN, offset }), draw, every: 10_000 });
  return [h("div.tools", null, filter, kind), list];
}

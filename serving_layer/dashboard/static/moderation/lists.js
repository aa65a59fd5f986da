// The blocks, aliases and bans that stand.

import { feed, tagInPath } from "../api.js";
import { h } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { emptyState, table, tagName, unseen } from "../parts.js";
import { field } from "../pickers.js";
import { SHOWN, action, filterBox, input } from "./desk.js";

const LISTS = {
  blocks: {
    subject: "Tag", add: "Block", lift: "Unblock", nameOf: (row) => row.hashtag,
    meaning: "A blocked tag or search is shown nowhere, in any spelling, within seconds. Separate several with commas.",
    several: /[,;]|\s(?=[#＃])/,
  },
  aliases: {
    subject: "Tag", add: "Add alias", lift: "Remove", nameOf: (row) => row.hashtag,
    meaning: "A tag with an alias is counted and shown as the other tag.",
  },
  bans: {
    subject: "User id", add: "Ban", lift: "Unban", nameOf: (row) => row.userId,
    meaning: "A banned author’s posts stop counting: the last hour’s within seconds, older ones by the next batch run. Separate several with commas.",
    several: /[,;]/,
  },
};

function transfers({ call, act }, list) {
  const picker = h("input", { type: "file", accept: ".csv,.txt", hidden: true, "aria-label": "File of blocks" });
  const upload = h("button", { type: "button", onclick: () => picker.click() }, "Import");
  picker.onchange = () => act(upload, list, async () => {
    const [file] = picker.files;
    const { read, added, unreadColumns } = await (await call("POST", "blocks", { file }).finally(() => (picker.value = ""))).json();
    return `Read ${counted(read, "tag")}, and added ${number(added)}.${unreadColumns ? ` These columns were not read: ${unreadColumns.join(", ")}.` : ""}`;
  });
  const download = ({ currentTarget }) => act(currentTarget, list, async () => {
    const href = URL.createObjectURL(await (await call("GET", "blocks", { parameters: { format: "csv" } })).blob());
    h("a", { href, download: "blocks.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "Saved as blocks.csv.";
  });
  return [picker, upload, h("button", { type: "button", onclick: download }, "Export")];
}

export function listTab(name, admin, signal) {
  const { decide, act, read } = admin;
  const { subject, add, lift, nameOf, meaning, several } = LISTS[name];
  const pathOf = (text) => `${name}/${(name === "bans" ? encodeURIComponent : tagInPath)(text)}`;

  function onsubmit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const { subject: text, ...json } = Object.fromEntries(new FormData(form));
    act(form.querySelector("button"), list, async () => {
      const subjects = (several ? text.split(several) : [text]).map((one) => one.trim()).filter(Boolean);
      if (!subjects.length) throw new Error(`${subject} is empty.`);
      for (const one of subjects) await decide("PUT", pathOf(one), json);
      form.reset();
      return [subjects.map((one, at) => [at > 0 && ", ", h("bdi", null, `“${one}”`)]), ` ${subjects.length > 1 ? "are" : "is"} on the list of ${name}.`];
    });
  }

  const lifter = (row) => action("", lift, nameOf(row), ({ currentTarget }) =>
    act(currentTarget, list, () => decide("DELETE", pathOf(nameOf(row))).then(() => [h("bdi", null, nameOf(row)), ` is off the list of ${name}.`])));

  const draw = ({ [name]: rows, total }) => [
    rows.length
      ? table(`The ${name}`, [
        { title: subject, names: true, style: "name", cell: (row) => tagName(nameOf(row), name === "bans" ? "user" : "post") },
        name === "aliases" && { title: "Counts as", style: "name", cell: (row) => tagName(row.target) },
        { title: "Note", style: "note", cell: (row) => h("bdi", null, row.note) },
        { title: "By", style: "when wide", cell: (row) => h("bdi", null, row.by) },
        { title: "Since", style: "when wide", cell: (row) => moment(row.at) },
        { title: unseen(lift), style: "actions", cell: lifter },
      ], rows, nameOf)
      : emptyState(filter.value ? "None match" : `No ${name}`, filter.value ? "Try a shorter filter." : "Add one with the form above."),
    total > rows.length && h("p.footnote", null, `The newest ${rows.length} of ${number(total)} are shown. Filter to find others.`),
  ];

  const filter = filterBox(`Filter the ${name}`, () => list.refresh());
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

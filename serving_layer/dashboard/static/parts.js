// What several pages share.

import { h } from "./dom.js";
import { clock, number } from "./format.js";
import { link } from "./route.js";

/** <bdi> keeps a right-to-left tag, or a direction mark inside one, from reordering its neighbours. */
export const tagName = (name, kind = "post") =>
  h("bdi.tag", null, kind === "post" && h("span.hash", null, "#"), name);

export const tagLink = (name, choices = {}) =>
  h("a.tag-link", { href: link("tag", { ...choices, tag: name }) }, tagName(name, choices.kind));

export const heading = (title, subtitle, ...aside) =>
  h("div.heading", null, h("div", null, h("h1", null, title), h("p", null, subtitle)), aside);

export const notice = (tone, title, detail) =>
  h(`div.notice.${tone}`, { role: "status", "data-key": `notice ${title}` }, h("strong", null, title), " ", detail);

export const staleNotice = ({ stale, computedAt }) =>
  stale &&
  notice("warn", "These counts may be out of date or incomplete.", [
    `They were last computed at ${clock(computedAt, true)}. `,
    h("a", { href: link("health") }, "See the pipeline’s health"),
  ]);

export const emptyState = (title, detail, action) =>
  h("div.card.empty", { "data-key": `empty ${title}` },
    h("img", { src: "assets/icon.svg", alt: "", width: 40, height: 40 }),
    h("h2", null, title), h("p", null, detail), action);

export const badge = (tone, ...text) => h(`span.badge.${tone}`, null, text);

export const tile = (label, value, detail) =>
  h("div.card.tile", null, h("dt", null, label), h("dd.value", null, value), h("dd.detail", null, detail));

/** A column is {title, style, cell(row), hint}. The one marked `names` heads its row. */
export function table(caption, columns, rows, keyOf) {
  const used = columns.filter(Boolean);
  const head = ({ title, style, hint }) => h("th", { scope: "col", class: style, title: hint }, title);
  const cell = ({ names, style, cell }, row) => h(names ? "th" : "td", { class: style, scope: names && "row" }, cell(row));
  return h("div.card.rows", { "data-key": caption },
    h("table", null,
      h("caption.unseen", null, caption),
      h("thead", null, h("tr", null, used.map(head))),
      h("tbody", null, rows.map((row) => h("tr", { "data-key": keyOf(row) }, used.map((column) => cell(column, row)))))));
}

export const unseen = (text) => h("span.unseen", null, text);

export function countWithBounds({ count, countBounds: [low, high] }) {
  if (low === high) return number(count);
  return h("span.rough", { title: `Between ${number(low)} and ${number(high)}` }, `≈ ${number(count)}`);
}

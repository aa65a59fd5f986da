import { feed, get } from "./api.js";
import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { WINDOWS, clock, counted, number, scopeName } from "./format.js";
import { badge, countWithBounds, emptyState, heading, staleNotice, table, tagLink, unseen } from "./parts.js";
import { menu, scopePicker, segments, windowPicker } from "./pickers.js";
import { changed, scopeOf } from "./route.js";

const SORTS = {
  trending: ["Trending", "Tags with far more authors than is usual for them at this hour."],
  count: ["Most used", "Tags by their number of uses."],
  authors: ["Most authors", "Tags by the number of people who used them."],
  zscore: ["Z-score", "How far each count lies from the tag’s own last seven days."],
  velocity: ["Fastest rising", "Count, weighed by its growth since the window before."],
  decayed: ["Most recent", "Each use weighs half as much for every 15 minutes of age."],
};
const MOVEMENT_SPAN = 5 * 60_000;
const earlierLists = new Map();

/** The ranks in the oldest answer of the last few minutes that this page has seen of the same list. */
function earlierRanks(list, answer) {
  const at = Date.parse(answer.computedAt);
  const seen = (earlierLists.get(list) ?? []).filter((old) => old.at >= at - MOVEMENT_SPAN && old.at !== at);
  const ranks = new Map(answer.trending.map(({ hashtag, rank }) => [hashtag.toLowerCase(), rank]));
  earlierLists.set(list, [...seen, { at, ranks }]);
  return seen[0]?.ranks ?? ranks;
}

function movement({ hashtag, rank }, earlier) {
  const gain = earlier.get(hashtag.toLowerCase()) - rank;
  if (Number.isNaN(gain)) return h("span.move.new", null, "new");
  if (gain === 0) return h("span.move", null, unseen("unchanged"));
  const way = gain > 0 ? "up" : "down";
  return h(`span.move.${way}`, null, unseen(`${way} `), Math.abs(gain));
}

function againstUsual({ count, expected }) {
  if (expected == null) return h("span.muted", { title: "There is no history to compare with yet" }, "–");
  if (expected < 1) return badge("accent", "unusual");
  const times = count / expected;
  return badge(times >= 2 ? "accent" : "plain", `${number(times < 10 ? times : Math.round(times))}×`);
}

function list(answer, { kind, window, sort }, earlier) {
  const uses = kind === "search" ? "Searches" : "Posts";
  return table("The live list", [
    { title: "Rank", style: "rank", cell: (row) => [h("b", null, row.rank), movement(row, earlier)],
      hint: "Arrows show the movement that this page has seen in the last five minutes" },
    { title: kind === "search" ? "Search" : "Tag", names: true, style: "name",
      cell: (row) => [tagLink(row.hashtag, { kind }), h("small.narrow", null, counted(row.authors, "author"))] },
    { title: [h("span.wide", null, `Last ${WINDOWS[window]}`)], style: "graph",
      cell: (row) => sparkline(row.series, { open: true, label: `${uses} per ${window === "24h" ? "hour" : "minute"}` }) },
    { title: uses, style: "number", cell: countWithBounds },
    { title: "Authors", style: "number wide", cell: (row) => number(row.authors) },
    { title: "vs usual", style: "number wide", hint: "The count over the expected count", cell: againstUsual },
    !["count", "authors"].includes(sort) && { title: "Score", style: "number wide score", cell: (row) => number(row.score) },
  ], answer.trending, (row) => row.hashtag);
}

function nothing(choices) {
  const { sort, kind, window } = choices;
  const where = [`in the last ${WINDOWS[window]} (`, h("bdi", null, scopeName(choices)), ")."];
  if (sort === "trending") {
    const action = h("a.button", { href: changed({ sort: "count" }) }, "Show the most used");
    return emptyState("Nothing is trending", ["Nothing has stood out, with enough authors, ", where], action);
  }
  const hint = [" Send some with ", h("code", null, "upswell ingest"), " or ", h("code", null, "upswell simulate"), "."];
  return emptyState(`No ${kind === "search" ? "searches" : "posts"} yet`, ["None came ", where, hint]);
}

const summary = ({ from, computedAt, exactUntil, window }) =>
  h("p.footnote", null,
    `From ${clock(from)}${window === "24h" ? " yesterday" : ""} to ${clock(computedAt, true)}. `,
    exactUntil && `Exact until ${clock(exactUntil)}, and live since. `,
    "A count with ≈ is an estimate; the tag’s page gives its bounds.");

export function livePage(choices, signal) {
  const { window, sort, kind, k } = choices;
  const asked = { ...scopeOf(choices), window, sort, kind, k, series: true };
  const [title, meaning] = SORTS[sort] ?? SORTS.trending;
  const pause = h("button.pulse", { type: "button", "aria-pressed": "false", "aria-label": "Pause updates" }, "Live");
  const paused = () => pause.ariaPressed === "true";
  pause.onclick = () => {
    pause.ariaPressed = String(!paused());
    pause.textContent = paused() ? "Paused" : "Live";
  };
  const draw = (answer) => {
    const earlier = earlierRanks(JSON.stringify(asked), answer);
    return [staleNotice(answer), answer.trending.length ? [list(answer, choices, earlier), summary(answer)] : nothing(choices)];
  };
  return {
    title,
    content: [
      heading(sort === "trending" ? "Trending now" : title, meaning, pause),
      h("div.pickers", null,
        scopePicker(),
        menu("Sort", "sort", Object.fromEntries(Object.entries(SORTS).map(([name, [text]]) => [name, text]))),
        windowPicker(),
        segments("Source", "kind", { post: "Posts", search: "Searches" }),
        menu("Rows", "k", { 10: "10", 25: "25", 50: "50", 100: "100" })),
      feed({ signal, load: () => get("trending", asked), draw, every: 2000, paused }),
    ],
  };
}

import { feed, get } from "./api.js";
import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { WINDOWS, clock, counted, moment, number, scopeName, score } from "./format.js";
import { badge, countWithBounds, emptyState, heading, staleNotice, table, tagLink, unseen } from "./parts.js";
import { menu, rowsPicker, scopePicker, segments, windowPicker } from "./pickers.js";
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

function usual({ count, expected }) {
  if (expected == null) return h("span.muted", { title: "There is no history to compare with yet" }, "–");
  if (expected < 1) return h("span.muted", null, "< 1");
  const times = count / expected;
  return [times >= 2 && badge("plain", `${Math.round(times)}×`), h("span.muted", null, number(Math.round(expected)))];
}

/** An hour's minutes are too many to read at this size, so they are added in threes, back from the open one. */
function recent({ series }, window, uses) {
  const threes = () => Array.from({ length: 20 }, (_, place) => series.slice(3 * place + 1, 3 * place + 4).reduce((sum, count) => sum + count, 0));
  const step = { "5m": "minute", "1h": "three minutes", "24h": "hour" }[window];
  return sparkline(window === "1h" ? threes() : series, { open: true, label: `${uses} per ${step}` });
}

function list(answer, { kind, window, sort }, earlier) {
  const uses = kind === "search" ? "Searches" : "Posts";
  return table("The live list", [
    { title: "Rank", style: "rank", cell: (row) => [h("b", null, row.rank), movement(row, earlier)],
      hint: "Arrows show the movement that this page has seen in the last five minutes" },
    { title: kind === "search" ? "Search" : "Tag", names: true, style: "name",
      cell: (row) => [tagLink(row.hashtag, { kind }), h("small.narrow", null, counted(row.authors, "author"))] },
    { title: [h("span.wide", null, `Last ${WINDOWS[window]}`)], style: "graph", cell: (row) => recent(row, window, uses) },
    { title: uses, style: "number", cell: countWithBounds },
    { title: "Usual", style: "number wide usual", hint: "The count that was expected at this hour", cell: usual },
    { title: "Authors", style: "number wide", cell: (row) => number(row.authors) },
    !["count", "authors"].includes(sort) && { title: "Score", style: "number wide", cell: (row) => badge("accent", score(row.score)) },
  ], answer.trending, (row) => row.hashtag);
}

function nothing(choices) {
  const { sort, kind, window } = choices;
  const where = [`in the last ${WINDOWS[window]} (`, h("bdi", null, scopeName(choices)), ")."];
  if (sort === "trending") {
    const action = h("a.button", { href: changed({ sort: "count" }) }, "Show the most used");
    return emptyState("Nothing is trending", ["No tag has had unusually many authors ", where], action);
  }
  const hint = [" Send some with ", h("code", null, "upswell ingest"), " or ", h("code", null, "upswell simulate"), "."];
  return emptyState(`No ${kind === "search" ? "searches" : "posts"} yet`, ["None came ", where, hint]);
}

const summary = ({ from, computedAt, exactUntil, window, trending }) =>
  h("p.footnote", null,
    `Counted since ${(window === "24h" ? moment : clock)(from)}, and updated at ${clock(computedAt, true)}. `,
    exactUntil && `Exact until ${moment(exactUntil)}. `,
    trending.some(({ countBounds: [low, high] }) => low < high) && "A count with ≈ is an estimate; the tag’s page gives its bounds.");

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
        rowsPicker(),
        windowPicker(),
        segments("Source", "kind", { post: "Posts", search: "Searches" })),
      feed({ signal, load: () => get("trending", asked), draw, every: 2000, paused }),
    ],
  };
}

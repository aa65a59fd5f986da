import { feed, get, tagInPath } from "./api.js";
import { curves } from "./charts.js";
import { h, patch } from "./dom.js";
import { WINDOWS, clock, number, scopeName } from "./format.js";
import { badge, countWithBounds, heading, staleNotice, table, tagName, tile } from "./parts.js";
import { scopePicker, windowPicker } from "./pickers.js";
import { link, scopeOf } from "./route.js";

function overview(answer, uses) {
  const [low, high] = answer.countBounds;
  return [
    staleNotice(answer),
    h("section.card.why", { "data-key": "why" },
      answer.listed ? badge("accent", "Listed") : badge("plain", "Not listed"),
      h("p", null, answer.why)),
    h("dl.tiles", null,
      tile(uses, countWithBounds(answer), low === high ? "With no margin of error" : `Between ${number(low)} and ${number(high)}`),
      tile("Expected", number(answer.expected), answer.expected == null ? "No history yet" : "Usual at this hour"),
      tile("Authors", number(answer.authors), "Each has one vote"),
      tile("Trend score", number(answer.score), "Higher is more surprising")),
  ];
}

function seriesOf({ from, exactUntil, series: { stepSeconds, counts, expected } }) {
  const times = counts.map((_, place) => Date.parse(from) / 1000 + place * stepSeconds);
  // A point stands at its bucket's start, so the shade ends between the last exact point and the next.
  return { times, counts, expected, exactUntil: exactUntil && Date.parse(exactUntil) / 1000 - stepSeconds / 2 };
}

const figures = ({ times, counts, expected, exactUntil }, uses) =>
  table("The chart’s numbers", [
    { title: "From", names: true, cell: (place) => clock(times[place] * 1000) },
    { title: "Counted", cell: (place) => (times[place] < exactUntil ? "Exactly" : "Live") },
    { title: uses, style: "number", cell: (place) => number(counts[place]) },
    { title: "Expected", style: "number", cell: (place) => number(expected?.[place]) },
  ], [...times.keys()].reverse(), (place) => times[place]);

export function tagPage(choices, signal) {
  const { window, kind } = choices;
  const tag = (choices.tag ?? "").replace(/^[#＃]/, "");
  const uses = kind === "search" ? "Searches" : "Posts";
  const [name, key, numbers] = [h("span", null, tagName(tag, kind)), h("p.key"), h("div")];
  const chart = curves(signal, uses);
  const panel = h("section.card.chart", { hidden: true },
    h("header", null, h("h2", null, `${uses} per ${window === "24h" ? "hour" : "minute"}`), key),
    chart,
    h("details", null, h("summary", null, "Show the numbers"), numbers));

  function draw(answer) {
    const series = seriesOf(answer);
    panel.hidden = false;
    chart.show(series);
    patch(name, tagName(answer.hashtag, kind));
    patch(numbers, figures(series, uses));
    patch(key, answer.exactUntil
      ? [h("i.swatch"), `Exact until ${clock(answer.exactUntil)}, live since`]
      : "All counted live");
    return overview(answer, uses);
  }

  const load = () => get(`hashtags/${tagInPath(tag)}`, { ...scopeOf(choices), window, kind });
  return {
    title: kind === "post" ? `#${tag}` : tag,
    content: [
      h("a.back", { href: link("live") }, "← Live list"),
      heading(name, [h("bdi", null, scopeName(choices)), ` · last ${WINDOWS[window] ?? window}`]),
      h("div.pickers", null, scopePicker(), windowPicker()),
      h("div.stack", null, feed({ signal, load, draw, every: 4000 }), panel),
    ],
  };
}

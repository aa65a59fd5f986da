import { feed, get } from "./api.js";
import { bar, sparkline } from "./charts.js";
import { h } from "./dom.js";
import { counted, moment, number, regionName } from "./format.js";
import { emptyState, heading, notice, table, tagLink } from "./parts.js";
import { field, rowsPicker, scopePicker, segments } from "./pickers.js";
import { changed, go } from "./route.js";

const DAY = 86_400_000;
const dateOf = (time) => new Date(time).toISOString().slice(0, 10);
const inWords = (date) => new Date(date).toLocaleDateString("en", { dateStyle: "full", timeZone: "UTC" });

function ranking(top, period) {
  const most = top[0].count;
  return table("The report", [
    { title: "Rank", style: "rank", cell: (row) => h("b", null, row.rank) },
    { title: "Tag", names: true, style: "name",
      cell: (row) => [tagLink(row.hashtag, { kind: "post", window: "24h" }), h("small.narrow", null, counted(row.authors, "author"))] },
    period === "year"
      ? { title: h("span.wide", null, "By month"), style: "graph", cell: (row) => sparkline(row.months, { label: "Posts per month" }) }
      : { title: h("span.unseen", null, "Share of the first"), style: "graph", cell: (row) => bar(row.count / most) },
    { title: "Posts", style: "number", cell: (row) => number(row.count) },
    { title: "Authors", style: "number wide", cell: (row) => number(row.authors) },
  ], top, (row) => row.hashtag);
}

/** The calendar of days or of years: how one is named, and its neighbours. */
function calendar({ period, date, year }) {
  if (period === "year") {
    const chosen = /^\d{4}$/.test(year) ? Number(year) : new Date().getUTCFullYear();
    return { name: "year", chosen, path: `reports/year/${chosen}`, title: `${chosen} in review`,
      step: (by) => chosen + by, input: { type: "number", min: 1970, max: 9999 } };
  }
  const chosen = /^\d{4}-\d\d-\d\d$/.test(date) && Date.parse(date) >= 0 ? dateOf(date) : dateOf(Date.now() - DAY);
  return { name: "date", chosen, path: `reports/daily/${chosen}`, title: inWords(chosen),
    step: (by) => dateOf(Date.parse(chosen) + by * DAY), input: { type: "date", min: "1970-01-01" } };
}

function stepper({ name, chosen, step, input }) {
  const arrow = (by, label, sign) => h("a.button", { id: `step-${label}`, href: changed({ [name]: step(by) }), "aria-label": label }, sign);
  let typing;
  // Each digit that is typed may make a valid date, so wait for the rest.
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && target.value && target.validity.valid && go(changed({ [name]: target.value })), 700);
  };
  return h("div.stepper", null,
    arrow(-1, "Earlier", "‹"),
    field(name === "year" ? "Year" : "Day", h("input", { id: name, value: chosen, oninput, ...input })),
    arrow(1, "Later", "›"));
}

async function missing({ name, chosen }) {
  const { batch } = await get("status");
  if (!batch?.firstPostAt) return emptyState("No reports yet", ["They appear after the first run of ", h("code", null, "upswell batch"), "."]);
  const latest = dateOf(batch.cutoff).slice(0, name === "year" ? 4 : 10);
  return emptyState(`Nothing counted for this ${name === "year" ? "year" : "day"}`,
    `The archive has been counted from ${moment(batch.firstPostAt)} to ${moment(batch.cutoff)}.`,
    latest !== String(chosen) && h("a.button", { href: changed({ [name]: latest }) }, "Go to the latest"));
}

export function reportsPage(choices, signal) {
  const { region, k } = choices;
  const dates = calendar(choices);
  const period = dates.name === "year" ? "year" : "day";
  const load = async () => {
    const report = await get(dates.path, { region, k }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    return report?.top.length ? report : { instead: await missing(dates) };
  };
  const whole = period === "year" &&
    h("a.button.primary", { href: `api/v1/${dates.path}?${new URLSearchParams({ format: "html", region })}` }, "Open the full review");
  const draw = ({ top, instead, complete, partial, firstDay, lastDay, zone }) => instead ?? [
    partial && notice("plain", "This is part of the year.", `The records run from ${inWords(firstDay)} to ${inWords(lastDay)}.`),
    complete === false && notice("plain", "This is part of the day.", "Later batch runs will add to it."),
    ranking(top, period),
    h("div.under", null, h("p.footnote", null, `A day runs from midnight to midnight, ${zone}.`), whole),
  ];
  return {
    title: dates.title,
    content: [
      heading(dates.title, [h("bdi", null, regionName(region)), " · exact counts, with repeats, bans and deletes taken out."]),
      h("div.pickers", null,
        segments("Report", "period", { day: "Daily", year: "Year" }, period),
        stepper(dates),
        scopePicker({ withLanguages: false }),
        rowsPicker()),
      feed({ signal, load, draw }),
    ],
  };
}

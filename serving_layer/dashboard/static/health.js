import { feed, get } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, moment, number } from "./format.js";
import { badge, heading, notice, tile } from "./parts.js";

const STALE_SECONDS = 60;
const secondsSince = (time) => Math.max(0, Math.round((Date.now() - Date.parse(time)) / 1000));
const inWords = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const part = (name, [tone, state], role) =>
  h("li.card.part", null, h("h2", null, name), badge(tone, state), h("p", null, role));

function parts({ kafka, cassandra, stream, batch }) {
  const reached = (up) => (up ? ["good", "Reachable"] : ["bad", "Unreachable"]);
  const absent = ["plain", cassandra ? "Has not run" : "Unknown"];
  const speed = stream && (stream.behindSeconds > STALE_SECONDS ? ["warn", "Behind"] : ["good", "Up to date"]);
  return h("ul.tiles", null,
    part("Kafka", reached(kafka), "Takes in every message"),
    part("Speed layer", speed ?? absent, "Counts live, with bounds"),
    part("Batch layer", batch ? ["plain", `${duration(secondsSince(batch.finishedAt))} ago`] : absent, "Counts exactly, by the hour"),
    part("Cassandra", reached(cassandra), "Holds both layers’ views"));
}

const facts = (title, rows) =>
  h("section.card.facts", null,
    h("h2", null, title),
    h("dl", null, rows.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value)))));

const speedFacts = (stream) =>
  facts("Speed layer", [
    ["Last round", moment(stream.computedAt)],
    ["Messages read", number(stream.messages)],
    ["Uses of tags", number(stream.uses)],
    ["Repeats dropped", number(stream.repeats)],
    ["Set aside as unreadable", number(stream.setAside)],
    ["Scopes with lists", number(stream.scopes)],
  ]);

const batchFacts = (batch) =>
  facts("Batch layer", [
    ["Last run", moment(batch.finishedAt)],
    ["Exact until", moment(batch.cutoff)],
    ["First post", batch.firstPostAt ? moment(batch.firstPostAt) : "–"],
  ]);

const archiveFacts = ({ messages }) =>
  facts("Archived messages", Object.entries(messages).map(([outcome, count]) => [inWords(outcome), number(count)]));

function draw(status) {
  const { stream, batch, problems } = status;
  return [
    status.state === "ok" ? notice("good", "All is well.", "The live lists are current.") : problems.map((problem) => notice("warn", problem)),
    parts(status),
    h("dl.tiles", null,
      tile("Events a second", number(stream?.usesPerSecond), "Uses of a tag"),
      tile("Behind by", stream ? duration(stream.behindSeconds) : "–", stream && `${counted(stream.lag, "message")} unread`),
      tile("A round takes", stream ? duration(stream.roundSeconds) : "–", "From Kafka to the lists"),
      tile("Live error", batch?.liveError == null ? "–" : `${(batch.liveError * 100).toFixed(2)}%`, "Against exact counts")),
    h("div.pair", null, stream && speedFacts(stream), batch && [batchFacts(batch), archiveFacts(batch)]),
  ];
}

export const healthPage = (_, signal) => ({
  title: "Health",
  content: [
    heading("Pipeline health", "How messages are getting from Kafka to the lists."),
    feed({ signal, load: () => get("status"), draw, every: 3000 }),
  ],
});

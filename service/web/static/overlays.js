// What is drawn with a stream: its events, its peers, and the earlier stretch that was most alike.
"use strict";

const EVENTS_DRAWN = 200;
const EVENTS_LISTED = 6;
const PEERS_LISTED = 20;
const STRETCH_POINTS = 128; // As many as the server compares to find `last_alike`.

/** Those that select the stream, newest first. The same `version` gets the same answer. */
async function eventsOf(stream, [from, to], version) {
  const parameters = { stream, start: isoTime(from), end: isoTime(to), limit: EVENTS_DRAWN };
  const reply = await (version ? kept("v1/events", parameters, version) : api("v1/events", parameters)).catch(absent);
  return reply?.events.map(({ id, time, text }) => ({ id, x: seconds(time), text })) ?? [];
}

/** Their whole texts, for which a chart has no room. */
function eventList(events, [from, to]) {
  const shown = [...new Map(events.map((event) => [event.id, event])).values()].filter(({ x }) => x >= from && x <= to);
  const listed = shown.sort((a, b) => a.x - b.x).slice(-EVENTS_LISTED);
  const more = shown.length - listed.length;
  return listed.length > 0 && el("ul.events", { ariaLabel: "Events" },
    more > 0 && el("li", `${counted(more, "earlier event")}${shown.length >= EVENTS_DRAWN ? ", and perhaps more that are not drawn" : ""}`),
    listed.map(({ x, text }) => el("li", el("i.key.event"), el("span", `${moment(x)} `, el("span.event-text", text)))));
}

/** For an incident of an unfamiliar shape: the stretch that was most like it and what followed, moved onto it. */
async function alikeOf(incident, chart) {
  if (!incident?.last_alike || !(chart?.points > 1)) return null;
  const { stream, field } = incident;
  const [began, then] = [seconds(incident.started), seconds(incident.last_alike)];
  // Rounded, so that the request stays the same while points arrive.
  const length = STRETCH_POINTS * Number(((chart.x.at(-1) - chart.x[0]) / (chart.points - 1)).toPrecision(2));
  const range = [then - length, then + Math.max(1, Math.min(length, began - length - then))];
  const reply = await kept("dashboard/chart", { stream, start: isoTime(range[0]), end: isoTime(range[1]) }).catch(absent);
  const { x, fields } = reply?.chart ?? NO_CHART;
  const { name, values } = fields.find((each) => each.name === field) ?? (fields.length === 1 ? fields[0] : {});
  if (!values?.length) return null;
  const href = link({ stream, ...rangeParts(range), ...fieldParts(field ? [field] : []) });
  return { field: name, then, href, points: x.map((time, index) => [time + began - then, null, null, values[index]]) };
}

function alikeKey({ then, href }) {
  return legendKey("line.alike", el("span", "Most alike earlier stretch, ", el("a", { href, key: "alike" }, `around ${moment(then)}`)));
}

let refusedPeers = {}; // The server reads a great deal before it refuses, so it is not asked twice.

/**
 * A `chart` of the stream as it is compared, and `points` of its peers' median and band. Null if it has no peers,
 * and only a `refusal` if they have too many points to read.
 */
async function peersOf(stream, [from, to]) {
  // They are compared minute by minute, so within a minute the answer stays the same.
  const minutes = [Math.floor(from / 60), Math.ceil(Math.min(to, now()) / 60)];
  const parameters = { start: isoTime(60 * minutes[0]), end: isoTime(60 * minutes[1]), points: LANE_POINTS };
  const question = JSON.stringify([stream, parameters]);
  if (question === refusedPeers.question) return refusedPeers;
  const reply = await kept(`${streamPath(stream)}/peers`, parameters).catch((error) => absent(error) ?? error);
  if (reply.field === "start") return (refusedPeers = { question, refusal: sentence(reply.message) });
  if (!reply.points?.some(({ median }) => median !== null)) return null;
  // The server gives only the minutes in which the stream had a value. Before a new pod's first, a peer knows the rest.
  const end = reply.points[0].timestamp;
  const isNew = seconds(end) - from > (60 * minutes[1] - from) / 10;
  const earlier = isNew && await kept(`${streamPath(reply.peers[0])}/peers`, { ...parameters, end }).catch(absent);
  const before = earlier?.points?.filter(({ timestamp }) => seconds(timestamp) < seconds(end)).map((point) => ({ ...point, value: null })) ?? [];
  const rows = withGaps([...before, ...reply.points].map((point) => ({ ...point, x: seconds(point.timestamp) })));
  const values = rows.map(({ value }) => value ?? null);
  const chart = { ...NO_CHART, x: rows.map(({ x }) => x), score: values, fields: [{ name: "value", values }] };
  return { ...reply, chart, points: rows.map(({ x, lower, upper, median }) => [x, lower, upper, median]) };
}

/** With a row of nothing but `x` in each wait of over three usual steps, which breaks the line. */
function withGaps(rows) {
  const steps = rows.slice(1).map(({ x }, index) => x - rows[index].x);
  const usual = steps.toSorted((a, b) => a - b)[Math.floor(0.9 * (steps.length - 1))];
  return rows.flatMap((row, index) => (steps[index] > 3 * usual ? [row, { x: row.x + usual }] : row));
}

const peersKey = () => legendKey("peers", "Peers: median and usual range");

/** Links to the same times of each. */
function peerList({ stream, peers, count, refusal }, range) {
  if (refusal) return el("p.legend", `Its peers are not drawn. ${refusal}`);
  const others = Math.max(peers.length, count - 1);
  const [from, to] = differingPart([stream, ...peers]);
  const links = peers.map((peer) => el("a", { href: link({ stream: peer, ...rangeParts(range) }), title: peer }, peer.slice(from, peer.length - to)));
  return el("p.legend.peer-list", el("span", "Peers:"), links.slice(0, PEERS_LISTED), others > PEERS_LISTED && el("span", `and ${whole(others - PEERS_LISTED)} more`));
}

/** How much to cut from the start and the end of ids, to leave the whole values of the labels in which they differ. */
function differingPart(ids) {
  const [first] = ids;
  let [from, to] = [0, 0];
  while (from < first.length && ids.every((id) => id[from] === first[from])) from++;
  while (to < first.length - from && ids.every((id) => id.at(-1 - to) === first.at(-1 - to))) to++;
  const closing = first.indexOf('"', first.length - to);
  return [first.lastIndexOf('"', from - 1) + 1, closing < 0 ? 0 : first.length - closing];
}

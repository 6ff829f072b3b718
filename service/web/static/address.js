// The address holds all that says what is shown, so a link, a reload and Back agree.
"use strict";

const TIME_PARTS = ["from", "to", "alert"];
const RFC_3339 = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+]\d\d:?\d\d)?)?$/i;

function address() {
  const parts = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  // The + of a zone is decoded as a space.
  for (const name of TIME_PARTS) parts[name] &&= parts[name].replace(/(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$/, "$1+$2");
  return parts;
}

/** Empty parts are left out. */
function link(parts) {
  const given = Object.entries(parts).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`.replaceAll("%3A", ":").replaceAll("%2F", "/").replaceAll("%2C", ",");
}

/** A step that Back undoes. */
function go(changes) {
  location.hash = link({ ...address(), ...changes });
}

/** Writes down what is shown without making a step of it. */
function amend(changes) {
  history.replaceState(null, "", link({ ...address(), ...changes }));
}

/** Epoch seconds, or NaN. As in the API, a time without a zone is UTC. `Date.parse` alone would guess at anything. */
function addressedTime(text) {
  const [, day, clock = "00:00", zone = "Z"] = RFC_3339.exec(text ?? "") ?? [];
  const isDay = isoTime(seconds(day))?.startsWith(day); // 30 February would be taken for a day in March.
  const time = isDay ? seconds(`${day}T${clock}${zone.toUpperCase()}`) : NaN;
  return time > -6e10 && time < 2e11 ? time : NaN;
}

/** The range that the address names, in epoch seconds; null if it names none that makes sense. */
function addressedRange({ from, to }) {
  const range = [from, to].map(addressedTime);
  return range[0] < range[1] ? range : null;
}

/** Why the address does not open the times that it seems to name; null if it does. */
function addressFault(parts) {
  const { from, to, span } = parts;
  const unread = TIME_PARTS.find((name) => parts[name] && Number.isNaN(addressedTime(parts[name])));
  if (unread) return `its “${unread}”, ${parts[unread]}, is not a time such as 2026-01-31T09:30:00+01:00`;
  if (!from !== !to) return `it has a “${from ? "from" : "to"}” but no “${from ? "to" : "from"}”`;
  if (from && !addressedRange(parts)) return "its “from” is not before its “to”";
  return span && !SPANS.has(span) ? `its “span”, ${span}, is not one of ${[...SPANS.keys()].join(", ")}` : null;
}

function showAddressFault() {
  const fault = addressFault(address());
  byId("bad-link").hidden = !fault;
  refill(byId("bad-link"), fault && [el("strong", "This link cannot be read in full: "), `${fault}. That part is ignored.`]);
}

for (const news of ["DOMContentLoaded", "hashchange"]) addEventListener(news, showAddressFault);

// Names are listed with commas, so their own commas are escaped.
const fieldParts = (names) => ({ fields: names.map((name) => name.replace(/[%,]/g, encodeURIComponent)).join(",") });
const addressedFields = ({ fields }) => (fields ? fields.split(",").map((name) => name.replace(/%2[5C]/g, decodeURIComponent)) : []);

const rangeParts = (range) => ({ from: isoTime(range?.[0]), to: isoTime(range?.[1]) });
const addressedOffset = ({ page }) => (/^[1-9]\d{0,8}$/.test(page) ? (page - 1) * PAGE_SIZE : 0);
const queryParts = (search, offset) => ({ search, page: offset ? offset / PAGE_SIZE + 1 : null });

function viewOf(hash) {
  const parts = new URLSearchParams(hash.slice(1));
  return parts.get("view") ?? (parts.has("stream") ? "streams" : "incidents");
}

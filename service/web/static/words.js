// Wording numbers, times and names.
"use strict";

const USUAL_DIGITS = 4;
const LONGEST_NAME = 90;

const whole = (count) => Math.round(count).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.floor(100 * share + 1e-9)}%`;
const scoreText = (score) => (score == null ? "–" : score.toFixed(2));
const seconds = (time) => Date.parse(time) / 1000;
const isoTime = (time) => (Number.isFinite(time) ? new Date(Math.round(time * 1000)).toISOString() : null);
const now = () => Date.now() / 1000;
const isDrop = ({ reason, value, expected }) => reason === "spike" && value != null && value < expected;
const magnitude = (value) => Math.floor(Math.log10(Math.abs(value)));

/** The significant digits of `value` that show a change of `step`. */
function digitsFor(value, step) {
  const digits = magnitude(value) - magnitude(step) + 1;
  return Number.isFinite(digits) ? Math.max(1, Math.min(17, digits)) : 1;
}

/** With enough digits to show a change of `step`. */
function amount(value, step = 0) {
  if (typeof value !== "number") return value ?? "–";
  const size = Math.abs(value);
  const digits = Math.max(USUAL_DIGITS, digitsFor(value, step));
  if (size >= 1e18 || (size < 1e-4 && size > 0)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(digits, magnitude(value) + 1) });
}

/** Two values, with the digits that tell them apart. */
function apart(first, second) {
  const step = first == null || second == null ? 0 : (first - second) / 10;
  return [amount(first, step), amount(second, step)];
}

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function lasting(span) {
  const units = [["y", 31557600], ["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => span >= (length > 60 ? 2 * length : length)) ?? ["s", 1];
  return `${Math.max(0, Math.floor(span / length))} ${unit}`;
}

/** In its two largest units, such as 3 h 5 min. */
function exactly(span) {
  const total = Math.round(span);
  const parts = [[total / 86400, "d"], [(total / 3600) % 24, "h"], [(total / 60) % 60, "min"], [total % 60, "s"]];
  return parts.filter(([count]) => count >= 1).slice(0, 2).map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ") || "0 s";
}

const ago = (time) => (now() - time < 60 ? "just now" : `${lasting(now() - time)} ago`);

/** Words epoch seconds in a zone; without one, in the browser's. */
function timeFormat(timeZone, parts) {
  const format = new Intl.DateTimeFormat("en-GB", { timeZone, hourCycle: "h23", ...parts });
  return (time) => format.format(time * 1000);
}

function placeFormat(timed, timeZone) {
  if (!timed) return (row) => `row ${whole(row)}`;
  return timeFormat(timeZone, { dateStyle: "medium", timeStyle: "medium" });
}

/** In the browser's zone, with the year only if it is not this one. */
function dated(parts) {
  const [short, long] = [{}, { year: "numeric" }].map((year) => timeFormat(undefined, { day: "numeric", month: "short", ...year, ...parts }));
  return (time) => (new Date(time * 1000).getFullYear() === new Date().getFullYear() ? short : long)(time);
}

const day = dated({});
const moment = dated({ hour: "2-digit", minute: "2-digit" });
const instant = dated({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
const timeOfDay = timeFormat(undefined, { timeStyle: "medium" });
const weekday = timeFormat(undefined, { weekday: "short" });

/** As a date and time input holds it. */
const localText = (time) => isoTime(time - 60 * new Date(time * 1000).getTimezoneOffset()).slice(0, 16);

/** When a date such as 2026-01-31 begins in the browser's zone, or a day so many later. NaN for other text. */
function dayStart(date, later = 0) {
  const midnight = new Date(/^\d{4}-\d\d-\d\d$/.test(date) ? `${date}T00:00` : NaN);
  return midnight.setDate(midnight.getDate() + later) / 1000;
}

const zoneName = (timeZone) => timeZone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;

const clipped = (text) => (text.length > LONGEST_NAME ? `${text.slice(0, LONGEST_NAME).toWellFormed()}…` : text);

/** Cuts a long name, but never where it parts from the others. */
function shortName(name, others) {
  if (name.length <= LONGEST_NAME) return name;
  const shared = (other) => {
    let length = 0;
    while (length < name.length && name[length] === other[length]) length++;
    return length;
  };
  const partings = others.filter((other) => other !== name).map(shared);
  const near = (at) => at < 32 || at >= name.length - 24 || partings.some((parting) => Math.abs(at - parting) < 12);
  let short = "";
  for (let at = 0; at < name.length; at++) short += near(at) ? name[at] : near(at - 1) ? "…" : "";
  return short.toWellFormed();
}

/** Whether the text holds every word of the search, in any order and any case. */
function matches(text, search) {
  return search.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));
}

// Wording an incident.
"use strict";

const CAUSES = {
  sequence: "Unfamiliar pattern",
  spike: "Spike",
  shift: "Shift in level",
  range: "Out of range",
  flat: "Flat line",
  category: "Unfamiliar category",
  rhythm: "Missing regular job",
  trend: "Creeping level",
  relation: "Break with the other fields",
  shape: "Unfamiliar shape",
  peer: "Unlike its peers",
};
const ENDINGS = {
  recovered: "Recovered",
  accepted: "Accepted as the new normal",
  no_data: "No more data",
  muted: "Muted",
  removed: "No longer watched",
  expected: "Marked as expected",
};

// These three take an incident or a group.
const isOpen = ({ status }) => status === "open";
const isOngoing = (subject) => isOpen(subject) && !subject.calm_since && subject.ongoing_incidents !== 0;

/** Only what still needs a person has a colour of alarm. */
function severityTone(subject) {
  if (subject.muted || !isOngoing(subject)) return "";
  return subject.severity === "critical" ? "bad" : "warm";
}

const isExpected = ({ feedback }) => Boolean(feedback?.expected);
const canBeExpected = (incident) => incident.kind !== "silence" && incident.resolution !== "removed" && !isExpected(incident);

function causeText(incident) {
  const { kind, reason, field } = incident;
  const cause = isDrop(incident) ? "Drop" : CAUSES[reason];
  return kind === "silence" ? "No data" : `${cause ?? "Anomaly"}${field ? ` in ${field}` : ""}`;
}

/** Of an incident or a group. */
function durationText({ started, ended, calm_since }) {
  const end = ended ?? calm_since;
  if (!end) return `for ${lasting(now() - seconds(started))}`;
  return `for ${lasting(seconds(end) - seconds(started))}, ${ended ? "ended" : "calm again"} ${ago(seconds(end))}`;
}

/** To the second. The end leaves out a day that it shares with the start. */
function spanText(started, ended) {
  const [from, to] = [started, ended ?? started].map(seconds);
  return `from ${instant(from)}${ended ? ` to ${(day(from) === day(to) ? timeOfDay : instant)(to)}` : ""}`;
}

/** Its value now while it is in trouble, and afterwards its worst. */
function valueText(incident) {
  const { value, expected, field } = (isOngoing(incident) ? incident.latest : incident.peak) ?? incident;
  if (value == null || expected == null) return null;
  const [seen, usual] = apart(value, expected);
  const norm = incident.kind === "peer" ? `against ${usual} for its ${counted(incident.peers - 1, "peer")}` : `expected ${usual}`;
  // Another field may lead by now, and its numbers must not pass for those of the one that alerted.
  const other = field && field !== incident.field ? `${field} ` : "";
  return `${other}${isOngoing(incident) ? "now" : "peak"} ${seen}, ${norm}`;
}

function eventText({ started, event }) {
  const wait = seconds(started) - seconds(event.time);
  return `${wait < 1 ? "just" : lasting(wait)} after “${clipped(event.text)}”`;
}

/** Of an acknowledgement or of feedback. */
const markText = ({ at, by, note }) => `${instant(seconds(at))}${by ? ` by ${by}` : ""}${note ? `: “${note}”` : ""}`;

/** With enough before it to see what is usual. The end moves in steps, so that charts can be kept. */
function rangeAround({ started, ended }) {
  const [from, to] = [seconds(started), ended ? seconds(ended) : now()];
  const length = Math.max(900, 900 * Math.ceil((to - from) / 900));
  const last = ended ? Math.min(now(), to + length) : to;
  return [from - 2 * length, 10 * Math.ceil(Math.max(from, last) / 10)];
}

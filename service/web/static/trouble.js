// Wording an incident.
"use strict";

const CAUSES = {
  sequence: "Unfamiliar pattern",
  spike: "Spike",
  shift: "Shift in level",
  range: "Out of range",
  flat: "Flat line",
  category: "Unfamiliar category",
  rhythm: "Missed run",
  trend: "Creeping trend",
  relation: "Fields have parted",
  shape: "Unfamiliar shape",
};
const ENDINGS = {
  recovered: "Recovered",
  accepted: "Accepted as the new normal",
  no_data: "No more data",
  muted: "Muted",
  removed: "No longer watched",
  expected: "Expected",
};

const severityTone = ({ severity }) => (severity === "critical" ? "bad" : "warm");
const canBeExpected = ({ kind, status }) => kind === "anomaly" && status === "open";

function causeText(incident) {
  const { kind, reason, field } = incident;
  const cause = isDrop(incident) ? "Drop" : CAUSES[reason];
  return kind === "silence" ? "No data" : `${cause ?? "Anomaly"}${field ? ` in ${field}` : ""}`;
}

/** Of an incident or a group. */
function durationText({ started, ended }) {
  if (!ended) return `for ${lasting(now() - seconds(started))}`;
  return `for ${lasting(seconds(ended) - seconds(started))}, ended ${ago(seconds(ended))}`;
}

/** Its value now while it is open, and afterwards its worst. */
function valueText(incident) {
  const isOpen = incident.status === "open";
  const { value, expected, field } = (isOpen ? incident.latest : incident.peak) ?? incident;
  if (value == null || expected == null) return null;
  const [seen, usual] = apart(value, expected);
  // Another field may lead by now, and its numbers must not pass for those of the one that alerted.
  const other = field && field !== incident.field ? `${field} ` : "";
  return `${other}${isOpen ? "now" : "peak"} ${seen}, expected ${usual}`;
}

/** With enough before it to see what is usual. The end moves in steps, so that charts can be kept. */
function rangeAround({ started, ended }) {
  const [from, to] = [seconds(started), ended ? seconds(ended) : now()];
  const length = Math.max(900, 900 * Math.ceil((to - from) / 900));
  const last = ended ? Math.min(now(), to + length) : to;
  return [from - 2 * length, 10 * Math.ceil(Math.max(from, last) / 10)];
}

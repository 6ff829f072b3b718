// The ranges and labels of a chart's axes.
"use strict";

const LARGEST_DRAWN = 1e30; // uPlot has no axis steps beyond this.
const DATE_WIDTH = 88; // Pixels.
const drawable = (value) => value && Math.max(-LARGEST_DRAWN, Math.min(LARGEST_DRAWN, value));

/** The lowest and highest value between two times; null if there is none. */
function extent(x, values, [from, to]) {
  let [low, high] = [Infinity, -Infinity];
  values.forEach((value, index) => {
    if (value == null || x[index] < from || x[index] > to) return;
    [low, high] = [Math.min(low, value), Math.max(high, value)];
  });
  return low <= high ? [drawable(low), drawable(high)] : null;
}

/** Holds the values, and as much of the bands as leaves the values readable. */
function valueRange(values, bands) {
  if (!values) return [0, 1];
  const room = (values[1] - values[0]) / 2;
  const low = Math.max(values[0] - room, Math.min(values[0], ...bands.map(([least]) => least)));
  const high = Math.min(values[1] + room, Math.max(values[1], ...bands.map(([, most]) => most)));
  const size = Math.max(Math.abs(low), Math.abs(high));
  // Never so narrow that a float could not step across it.
  const pad = Math.max(0.06 * (high - low || size || 10), 1e-11 * size, 1e-24);
  return [values[0] >= 0 ? Math.max(0, low - pad) : low - pad, high + pad];
}

/** As short as can be while each differs from the next. */
function valueLabels(ticks) {
  const size = Math.max(...ticks.map(Math.abs));
  const step = ticks.length > 1 ? (ticks[1] - ticks[0]) * 1.001 : size;
  const digits = Math.min(17, digitsFor(size, step) + 1); // A step of 2.5 needs one more.
  const isZero = (tick) => Math.abs(tick) < step / 1000;
  if (size >= 1e15 || size < 1e-3) {
    return ticks.map((tick) => (isZero(tick) ? "0" : Number(tick.toPrecision(digits)).toExponential()));
  }
  const notation = size >= 1e4 && digits <= 5 ? "compact" : "standard";
  const { format } = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: digits });
  return ticks.map((tick) => (isZero(tick) ? "0" : format(tick)));
}

/** The pixels that the labels of this range need. */
function axisWidth([low, high]) {
  const step = 10 ** magnitude((high - low) / 4);
  const labels = [low, high - 2 * step].flatMap((end) => valueLabels([0, 1].map((n) => (Math.ceil(end / step) + n) * step)));
  return Math.max(46, 20 + 7 * Math.max(...labels.map((label) => label.length)));
}

/** Labels grow as they gain seconds, and then their fractions. */
function tickSpace(plot, _, from, to) {
  return to - from < 20 ? 104 : plot.width < 500 ? 64 : 90;
}

/** A second line names the date under the first label, and wherever it changes. */
function timeLabels(timeZone) {
  const format = (parts) => timeFormat(timeZone, parts);
  const [year, date] = [format({ year: "numeric" }), format({ dateStyle: "medium" })];
  const levels = [
    [28 * 86400, format({ month: "short" }), year],
    [86400, format({ weekday: "short", day: "numeric" }), format({ month: "short", year: "numeric" })],
    [60, format({ timeStyle: "short" }), date],
    [1, format({ timeStyle: "medium" }), date],
    [0, format({ hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 }), date],
  ];
  return (_, ticks, _axis, space, step) => {
    const [, upper, lower] = levels.find(([least]) => step >= least);
    const isNew = (tick, index) => !index || lower(tick) !== lower(ticks[index - 1]);
    const isCrowded = space < DATE_WIDTH && ticks.length > 1 && isNew(ticks[1], 1); // The first date would run into the next.
    return ticks.map((tick, index) => upper(tick) + (isNew(tick, index) && !(isCrowded && !index) ? `\n${lower(tick)}` : ""));
  };
}

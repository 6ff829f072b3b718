// One uPlot chart: a line, with its band, forecast and alerts.
"use strict";

const AXIS_FONT = "12px system-ui, sans-serif";
const TIME_AXIS_HEIGHT = 42;
const RIGHT_MARGIN = 20;
const EVENT_ROW_HEIGHT = 24;
const EVENT_REACH = 6; // Pixels within which the cursor reads out an event.
const BAND_REACH = 12; // Points across which a field's band is joined while another field leads.
const DARK = matchMedia("(prefers-color-scheme: dark)");

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const axisStyle = (isGridded) => ({
  font: AXIS_FONT,
  stroke: () => colour("muted"),
  grid: { show: isGridded, stroke: () => colour("grid"), width: 1 },
  ticks: { show: false },
});

const zoned = (timeZone) => timeZone && { tzDate: (time) => uPlot.tzDate(new Date(time * 1000), timeZone) };

function timeAxis({ timed, timeZone, isLabelled }) {
  const labels = timed ? timeLabels(timeZone) : (_, ticks) => ticks.map((tick) => amount(tick));
  return { space: tickSpace, size: isLabelled ? TIME_AXIS_HEIGHT : 0, gap: 6, lineGap: 1.3, values: isLabelled ? labels : () => [] };
}

class Plot {
  /** Plots of one `group` share a cursor. Most leave the labels of the time axis to their column. */
  constructor({ height, isScore, isLabelled, timed, timeZone, group, onZoom }) {
    Object.assign(this, { isScore, height: height + (isLabelled ? TIME_AXIS_HEIGHT : 0) });
    this.place = placeFormat(timed, timeZone);
    this.node = el("div.plot");
    this.reading = el("span.reading");
    this.flags = el("div.flags");
    this.view = { range: [0, 1], x: [], values: [], band: [], alerts: [], labelled: [] };
    this.valueRange = [0, 1];
    const axis = axisStyle(true);
    const ink = () => colour(isScore ? "score" : "accent");
    this.plot = new uPlot({
      width: 300,
      height: this.height,
      padding: [() => 8 + (this.headroom ?? 0), RIGHT_MARGIN, isLabelled ? 0 : 8, 0],
      legend: { show: false },
      ...zoned(timeZone),
      cursor: {
        y: false,
        sync: { key: group, filters: { pub: (type) => type === "mousemove" || type === "mouseleave" } },
        bind: { mousedown: () => null, dblclick: () => null },
      },
      scales: { x: { time: timed, range: () => this.view.range }, y: { range: () => this.valueRange } },
      axes: [
        { ...axis, ...timeAxis({ timed, timeZone, isLabelled }) },
        { ...axis, size: () => this.margin ?? 46, space: 22, values: (_, ticks) => valueLabels(ticks), ...(isScore && { splits: [0, 0.5, 1] }) },
      ],
      series: [{}, { stroke: ink, fill: isScore ? () => colour("score-fill") : undefined, width: 1.25, points: { size: 4, space: 12, fill: ink } }],
      hooks: { drawAxes: [() => this.#drawBehind()], draw: [() => this.#drawAbove()], setCursor: [() => this.#read()] },
    }, [[], []], this.node);
    this.plot.over.append(this.flags);
    if (onZoom) watchGestures(this.plot, onZoom);
  }

  /**
   * `field` is a name, or null for the score. `marks` may have threshold, limit, picked, shaded, began, preview and
   * events; and forecast, peers and alike, which are lists of [x, lower, upper, value].
   */
  load(chart, field, range, marks) {
    const index = chart.fields.findIndex(({ name }) => name === field);
    const values = this.isScore ? chart.score : bridged(chart.fields[index]?.values ?? [], chart.score);
    const alerts = chart.alerts.map((alert) => ({ ...alert, isOwn: this.isScore || (alert.field ?? field) === field }));
    const band = this.isScore ? [] : bandRuns(chart, index);
    this.view = { ...marks, range, x: chart.x, values, band, alerts, warmUntil: chart.warmUntil, labelled: chart.labelled ?? [] };
    const bands = [...band, marks.forecast ?? [], marks.peers ?? []].flat();
    const ends = [1, 2].map((end) => extent(bands.map(([x]) => x), bands.map((point) => point[end]), range));
    const shown = extent(chart.x, values, range);
    const others = [marks.forecast, marks.peers, marks.alike].flatMap((points) => points ?? []);
    const beside = extent(others.map(([x]) => x), others.map((point) => point[3]), range);
    const held = [shown, beside, drawable(marks.limit)].flat().filter((value) => value != null);
    this.valueRange = this.isScore ? [0, 1] : valueRange(held.length ? [Math.min(...held), Math.max(...held)] : null, ends.filter(Boolean));
  }

  /** `margin` is the width of the value axis, the same for plots that are to line up. `named` events get their text. */
  draw(width, margin, named) {
    const { plot, view } = this;
    Object.assign(this, { margin, headroom: named.length ? EVENT_ROW_HEIGHT - 8 : 0 });
    fill(this.flags, eventFlags(named, view.range, width - margin - RIGHT_MARGIN));
    plot.batch(() => {
      plot.setData([view.x, view.x.map((_, index) => drawable(view.values[index]))]);
      plot.setScale("x", { min: view.range[0], max: view.range[1] });
      plot.setScale("y", { min: this.valueRange[0], max: this.valueRange[1] });
      plot.setSize({ width, height: this.height + this.headroom });
    });
  }

  #read() {
    const { x, values, forecast, events, peers, alike } = this.view;
    const { idx, left } = this.plot.cursor;
    if (idx == null || idx >= x.length) return fill(this.reading);
    const step = (this.valueRange[1] - this.valueRange[0]) / 100;
    const time = this.plot.posToVal(left, "x");
    const ahead = time > x.at(-1) && forecast?.find(([at]) => at >= time);
    const value = this.isScore ? scoreText(values[idx]) : amount(ahead ? ahead[3] : values[idx], step);
    const event = events?.find((each) => Math.abs(this.plot.valToPos(each.x, "x") - left) <= EVENT_REACH);
    const beside = (label, points) => {
      const point = points?.[0]?.[0] <= x[idx] && points.find(([at]) => at >= x[idx]);
      return point && point[3] != null ? el("span.muted", `${label} ${amount(point[3], step)}`) : null;
    };
    fill(this.reading,
      event && el("span.event-text", event.text),
      el("span.muted", this.place(ahead ? ahead[0] : x[idx]), ahead && ", forecast"), el("strong", value),
      !ahead && [beside("peers", peers), beside("earlier", alike)]);
  }

  #paint(margin, draw) {
    const { ctx: pen, bbox } = this.plot;
    pen.save();
    pen.beginPath();
    pen.rect(bbox.left - margin, bbox.top - margin, bbox.width + 2 * margin, bbox.height + 2 * margin);
    pen.clip();
    pen.lineWidth = devicePixelRatio;
    const far = 10 * bbox.height; // A canvas drops a shape that reaches too far outside it.
    const y = (value) => Math.max(-far, Math.min(far, this.plot.valToPos(drawable(value), "y", true)));
    draw(pen, (x) => this.plot.valToPos(x, "x", true), y);
    pen.restore();
  }

  #drawBehind() {
    const { top, left, height, width } = this.plot.bbox;
    const { range, warmUntil, shaded, began, alerts, picked, band, forecast, threshold, labelled, events, peers, alike, limit } = this.view;
    this.#paint(0, (pen, atX, atY) => {
      const column = (name, from, to) => Object.assign(pen, { fillStyle: colour(name) }).fillRect(from, top, to - from, height);
      const line = (name, trace, dashes = [4, 3]) => {
        pen.strokeStyle = colour(name);
        pen.setLineDash(dashes.map((length) => length * devicePixelRatio));
        pen.stroke(new Path2D(`M${trace.join("L")}`));
      };
      const edge = (points, end) => points.map((point) => [atX(point[0]), atY(point[end])]);
      if (warmUntil > range[0]) column("warm-fill", left, atX(warmUntil));
      if (shaded) column("shade", atX(shaded[0]), atX(shaded[1]));
      if (began) column("alert-wash", Math.max(left, atX(began[0])), Math.min(left + width, atX(began[1])));
      for (const { start, end, isFound } of labelled) {
        const [from, to] = [Math.max(left, atX(start) - 2 * devicePixelRatio), Math.min(left + width, atX(end) + 2 * devicePixelRatio)];
        if (from > to) continue;
        column("label-fill", from, to);
        Object.assign(pen, { fillStyle: colour(isFound ? "added" : "warm") }).fillRect(from, top, to - from, 5 * devicePixelRatio);
      }
      for (const { x } of alerts) {
        const half = (x === picked ? 5 : 1) * devicePixelRatio;
        column("alert-fill", atX(x) - half, atX(x) + half);
      }
      const area = (name, run) => {
        pen.fillStyle = colour(name);
        pen.fill(new Path2D(`M${[...edge(run, 1), ...edge(run, 2).reverse()].join("L")}Z`));
      };
      const level = (name, value) => line(name, [[left, atY(value)], [left + width, atY(value)]]);
      for (const run of unbroken(peers)) {
        area("peers-fill", run);
        line("peers", edge(run, 3), []);
      }
      for (const run of [...band, ...unbroken(forecast)]) area("band", run);
      for (const run of unbroken(forecast)) line("accent", edge(run, 3));
      for (const run of unbroken(alike)) line("alike", edge(run, 3), []);
      for (const { x } of events ?? []) line("event", [top, top + height].map((y) => [Math.round(atX(x)) + 0.5, y]), [2, 2]);
      if (this.isScore && threshold) level("alert", threshold);
      if (limit != null) level("alert", limit);
    });
  }

  #drawAbove() {
    const { x, values, alerts, preview } = this.view;
    const radius = 4.5 * devicePixelRatio;
    this.#paint(radius + 1, (pen, atX, atY) => {
      const dot = (time, value, size, inside, outside) => {
        if (value == null) return;
        Object.assign(pen, { fillStyle: colour(inside), strokeStyle: colour(outside), lineWidth: radius / 3 });
        pen.beginPath();
        pen.arc(atX(time), atY(value), size, 0, 2 * Math.PI);
        pen.fill();
        pen.stroke();
      };
      // A point between two gaps has no line to show it.
      values.forEach((value, index) => {
        const isAlone = (values[index - 1] === null || !index) && (values[index + 1] === null || index === x.length - 1);
        if (isAlone) dot(x[index], value, radius / 4, "accent", "accent");
      });
      for (const alert of alerts.filter(({ isOwn }) => isOwn)) {
        const inks = preview?.dropped.includes(alert.x) ? ["card", "muted"] : ["alert", "card"];
        dot(alert.x, values[x.indexOf(alert.x)], radius, ...inks);
      }
      for (const time of preview?.added ?? []) dot(time, values[x.findIndex((each) => each >= time)], radius, "added", "card");
    });
  }
}

/** The runs of [x, lower, upper, value] between those that have no value. */
function unbroken(points) {
  const runs = [[]];
  for (const point of points ?? []) point[3] == null ? runs.push([]) : runs.at(-1).push(point);
  return runs.filter((run) => run.length);
}

/** The texts of events, above their lines. Where they would collide, the later one is named. */
function eventFlags(events, [from, to], width) {
  const flags = [];
  let free = width + RIGHT_MARGIN; // Pixels, up to the flag that was placed last.
  for (const { x, text } of events.toSorted((a, b) => b.x - a.x)) {
    const [at, wanted] = [(width * (x - from)) / (to - from), Math.min(240, 14 + 7 * text.length)];
    const pointsLeft = free - at < wanted && at > free - at;
    const room = Math.min(wanted, pointsLeft ? at : free - at);
    if (at > free || room < Math.min(wanted, 48)) continue;
    const flag = el(`span.flag.${pointsLeft ? "before" : ""}`, text);
    Object.assign(flag.style, { maxWidth: `${room}px`, [pointsLeft ? "right" : "left"]: `${pointsLeft ? width - at - 1 : at}px` });
    flags.push(flag);
    free = (pointsLeft ? at - room : at) - 4;
  }
  return flags;
}

/** A field that reports less often than the others is joined up; uPlot breaks only at null. */
function bridged(values, score) {
  const known = values.flatMap((value, index) => (value === null ? [] : index));
  const steps = known.slice(1).map((index, place) => index - known[place]);
  const usual = steps.toSorted((a, b) => a - b)[steps.length >> 1];
  if (!(usual > 1)) return values;
  const joined = [...values];
  steps.forEach((step, place) => {
    for (let index = known[place] + 1; step <= 3 * usual && index < known[place + 1]; index++) {
      if (score[index] !== null) joined[index] = undefined;
    }
  });
  return joined;
}

/** Unbroken runs of [x, lower, upper]. A point has the band of its leading field alone. */
function bandRuns({ x, score, band }, field) {
  const runs = [];
  let last = -Infinity;
  band?.lower.forEach((lower, index) => {
    if (score[index] === null) last = -Infinity;
    if (lower === null || band.upper[index] === null || (band.field?.[index] ?? 0) !== field) return;
    if (index - last > BAND_REACH) runs.push([]);
    runs.at(-1).push([x[index], lower, band.upper[index]]);
    last = index;
  });
  return runs;
}

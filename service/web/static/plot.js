// One uPlot chart: a line, with its band, forecast and alerts.
"use strict";

const AXIS_FONT = "12px system-ui, sans-serif";
const TIME_AXIS_HEIGHT = 42;
const LABELLED_EVERY = 5; // Plots, so that a long column always has its times in sight.
const BAND_REACH = 12; // Points across which a field's band is joined while another field leads.
const DARK = matchMedia("(prefers-color-scheme: dark)");

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

class Plot {
  /** Plots of one `group` share a cursor. Only some have labels on their time axis. */
  constructor({ height, isScore, isLabelled, timed, timeZone, group, onZoom }) {
    Object.assign(this, { isScore, height: height + (isLabelled ? TIME_AXIS_HEIGHT : 0) });
    this.place = placeFormat(timed, timeZone);
    this.node = el("div.plot");
    this.reading = el("span.reading");
    this.view = { range: [0, 1], x: [], values: [], band: [], alerts: [] };
    this.valueRange = [0, 1];
    const axis = {
      font: AXIS_FONT,
      stroke: () => colour("muted"),
      grid: { stroke: () => colour("grid"), width: 1 },
      ticks: { show: false },
    };
    const labels = timed ? timeLabels(timeZone) : (_, ticks) => ticks.map((tick) => amount(tick));
    const ink = () => colour(isScore ? "score" : "accent");
    this.plot = new uPlot({
      width: 300,
      height: this.height,
      padding: [8, 20, isLabelled ? 0 : 8, 0],
      legend: { show: false },
      ...(timeZone && { tzDate: (time) => uPlot.tzDate(new Date(time * 1000), timeZone) }),
      cursor: {
        y: false,
        sync: { key: group, filters: { pub: (type) => type === "mousemove" || type === "mouseleave" } },
        bind: { mousedown: () => null, dblclick: () => null },
      },
      scales: { x: { time: timed, range: () => this.view.range }, y: { range: () => this.valueRange } },
      axes: [
        { ...axis, space: tickSpace, size: isLabelled ? TIME_AXIS_HEIGHT : 0, gap: 6, lineGap: 1.3, values: isLabelled ? labels : () => [] },
        { ...axis, size: () => this.margin ?? 46, space: 22, values: (_, ticks) => valueLabels(ticks), ...(isScore && { splits: [0, 0.5, 1] }) },
      ],
      series: [{}, { stroke: ink, fill: isScore ? () => colour("score-fill") : undefined, width: 1.25, points: { size: 4, space: 12, fill: ink } }],
      hooks: { drawAxes: [() => this.#drawBehind()], draw: [() => this.#drawAbove()], setCursor: [() => this.#read()] },
    }, [[], []], this.node);
    watchGestures(this.plot, onZoom);
  }

  /** `field` is a name, or null for the score. `marks` may have forecast, threshold, picked, shaded, began and preview. */
  load(chart, field, range, marks) {
    const index = chart.fields.findIndex(({ name }) => name === field);
    const values = this.isScore ? chart.score : bridged(chart.fields[index]?.values ?? [], chart.score);
    const alerts = chart.alerts.map((alert) => ({ ...alert, isOwn: this.isScore || (alert.field ?? field) === field }));
    const band = this.isScore ? [] : bandRuns(chart, index);
    this.view = { ...marks, range, x: chart.x, values, band, alerts, warmUntil: chart.warmUntil, labelled: chart.labelled ?? [] };
    const bands = [...band, marks.forecast ?? []].flat();
    const ends = [1, 2].map((end) => extent(bands.map(([x]) => x), bands.map((point) => point[end]), range));
    const shown = extent(chart.x, values, range);
    const ahead = marks.forecast?.map((point) => drawable(point[3])) ?? [];
    const all = shown && [Math.min(shown[0], ...ahead), Math.max(shown[1], ...ahead)];
    this.valueRange = this.isScore ? [0, 1] : valueRange(all, ends.filter(Boolean));
  }

  /** `margin` is the width of the value axis, the same for plots that are to line up. */
  draw(width, margin) {
    const { plot, view } = this;
    this.margin = margin;
    plot.batch(() => {
      plot.setData([view.x, view.x.map((_, index) => drawable(view.values[index]))]);
      plot.setScale("x", { min: view.range[0], max: view.range[1] });
      plot.setScale("y", { min: this.valueRange[0], max: this.valueRange[1] });
      plot.setSize({ width, height: this.height });
    });
  }

  #read() {
    const { x, values, forecast } = this.view;
    const { idx, left } = this.plot.cursor;
    if (idx == null || idx >= x.length) return fill(this.reading);
    const step = (this.valueRange[1] - this.valueRange[0]) / 100;
    const time = this.plot.posToVal(left, "x");
    const ahead = time > x.at(-1) && forecast?.find(([at]) => at >= time);
    const value = this.isScore ? scoreText(values[idx]) : amount(ahead ? ahead[3] : values[idx], step);
    fill(this.reading, el("span.muted", this.place(ahead ? ahead[0] : x[idx]), ahead && ", forecast"), el("strong", value));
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
    const { range, warmUntil, shaded, began, alerts, picked, band, forecast, threshold, labelled } = this.view;
    this.#paint(0, (pen, atX, atY) => {
      const column = (name, from, to) => Object.assign(pen, { fillStyle: colour(name) }).fillRect(from, top, to - from, height);
      const line = (name, trace) => {
        pen.strokeStyle = colour(name);
        pen.setLineDash([4 * devicePixelRatio, 3 * devicePixelRatio]);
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
      pen.fillStyle = colour("band");
      for (const run of forecast?.length ? [...band, forecast] : band) {
        pen.fill(new Path2D(`M${[...edge(run, 1), ...edge(run, 2).reverse()].join("L")}Z`));
      }
      if (forecast?.length) line("accent", edge(forecast, 3));
      if (this.isScore && threshold) line("alert", [[left, atY(threshold)], [left + width, atY(threshold)]]);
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

/** Plots under one another, which line up and follow the page's width and colours. */
class PlotColumn {
  constructor() {
    this.node = el("div.charts");
    this.group = `charts-${Math.random()}`;
    this.plots = [];
    new ResizeObserver(() => this.node.clientWidth !== this.width && this.draw()).observe(this.node);
    DARK.addEventListener("change", () => this.draw());
  }

  /** Each of `kinds` is what one Plot is constructed from. */
  replace(kinds) {
    for (const { plot } of this.plots) plot.destroy();
    this.plots = kinds.map((kind, index) => {
      const isLabelled = index === kinds.length - 1 || (index + 1) % LABELLED_EVERY === 0;
      return new Plot({ ...kind, group: this.group, isLabelled });
    });
  }

  draw() {
    this.width = this.node.clientWidth;
    const margin = Math.max(...this.plots.map((plot) => axisWidth(plot.valueRange)));
    if (this.width) for (const plot of this.plots) plot.draw(this.width, margin);
  }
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

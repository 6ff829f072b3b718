// One stream's charts on one time axis: some of its fields, then its score.
"use strict";

const FIELD_CHARTS = 4;

class ChartStack {
  /** `onFields` gets the names of the fields that someone has chosen to see. */
  constructor(onZoom, onFields) {
    Object.assign(this, { onZoom, onFields, column: new PlotColumn(), fields: [] });
    this.node = this.column.node;
  }

  /**
   * `context` has timeZone and threshold. It may have picked, preview, events, peers, `marks` by field, fieldCharts, and
   * the names of the `fields` that were chosen and of those that are `troubled`.
   */
  show(chart, context, range) {
    const names = chart.fields.map((field) => field.name);
    const layout = JSON.stringify([chart.id, chart.timed, names.toSorted(), Boolean(context.peers)]);
    this.fields = this.fieldsFor(chart, context);
    this.chart = chart;
    if (layout !== this.layout) this.#build(names, context.peers, { timed: chart.timed, timeZone: context.timeZone, onZoom: this.onZoom });
    this.layout = layout;
    const { threshold, picked, preview, events, marks, peers } = context;
    this.column.plots.forEach((plot, index) => {
      if (peers && index === this.fields.length) {
        refill(this.titles[index], `Among its peers by ${peers.across.join(", ")}`);
        return plot.load(peers.chart, "value", range, { events, peers: peers.points, began: peers.began });
      }
      const [field, title] = [this.fields[index] ?? null, this.titles[index]];
      if (title.matches("select") && title.value !== field) title.value = field;
      else if (title.matches("span")) refill(title, field ?? "Anomaly score");
      plot.load(chart, field, range, { threshold, picked, preview, events, ...marks?.get(field) });
    });
    this.column.draw();
  }

  /** Those that were chosen, then those in trouble, then those that led an alert. The rest keep their places. */
  fieldsFor(chart, { fields = [], troubled = [], fieldCharts = FIELD_CHARTS }) {
    const blamed = mostBlamed(chart);
    const [known, alerted] = [new Set(blamed), new Set(chart.alerts.map(({ field }) => field))];
    const shown = this.chart?.id === chart.id ? this.fields : [];
    const ranked = [...fields, ...troubled, ...blamed.filter((name) => alerted.has(name)), ...shown, ...blamed];
    const wanted = [...new Set(ranked)].filter((name) => known.has(name)).slice(0, fieldCharts);
    const isSame = !fields.length && wanted.length === shown.length && wanted.every((name) => shown.includes(name));
    return isSame ? shown : wanted;
  }

  #build(names, peers, kind) {
    const valued = peers ? [...this.fields, "peers"] : this.fields;
    const height = [0, 230, 140, 100][valued.length] ?? 84;
    const hasMore = names.length > this.fields.length;
    this.titles = [...valued.map((_, index) => (hasMore && index < this.fields.length ? this.#picker(index, names) : el("span"))), el("span")];
    this.column.replace([...valued.map(() => ({ ...kind, height })), { ...kind, height: 84, isScore: true }],
      (plot, index) => el("figure", el("figcaption", this.titles[index], plot.reading), plot.node));
  }

  /** A field that is charted already changes places with this one. */
  #picker(index, names) {
    const onchange = ({ target: { value } }) =>
      this.onFields(this.fields.map((name, place) => (place === index ? value : name === value ? this.fields[index] : name)));
    return el("select", { ariaLabel: "Field", onchange }, names.map((name) => new Option(name, name)));
  }
}

/** The names of a chart's fields, by their share in its alerts. */
function mostBlamed({ fields, alerts, highest }) {
  const blame = new Map(fields.map(({ name }) => [name, 0]));
  for (const [name, share] of (alerts.length ? alerts : [highest]).flatMap((alert) => alert?.shares ?? [])) {
    if (blame.has(name)) blame.set(name, blame.get(name) + share);
  }
  return [...blame.keys()].sort((a, b) => blame.get(b) - blame.get(a));
}

/** The chosen fields, led by this one unless it is among them. */
const withField = (fields, name) => (name == null || fields.includes(name) ? fields : [name, ...fields].slice(0, FIELD_CHARTS));

// One stream: its figures, its charts, its alerts and what caused them.
"use strict";

const NARROWEST_SPAN = 0.01;
const POINTS_AROUND_ALERT = 120;

class StreamDetail {
  /**
   * `onZoom` gets [from, to] or null for everything, then whether it was `dragged`, or the `alert` that it is about
   * and the `fields` that show it. `onFields` gets the fields that someone chose.
   */
  constructor(onZoom, onFields, ...controls) {
    this.onZoom = onZoom;
    this.charts = new ChartStack((range, dragged) => this.#zoom(range, { dragged }), onFields);
    this.title = el("h2");
    this.actions = el("div.row");
    this.tiles = el("div.tiles");
    this.notice = el("div");
    this.legend = el("p.legend");
    this.blank = el("p.blank");
    this.events = el("div");
    this.alerts = el("section.card.alerts");
    this.shares = el("section.card.shares");
    const step = (text, title, shift, factor) => button("", text, () => this.#move(shift, factor), { title, ariaLabel: title });
    const steps = el("div.buttons",
      step("‹", "Earlier", -0.5, 1), step("−", "Zoom out", 0, 2), step("+", "Zoom in", 0, 0.5), step("›", "Later", 0.5, 1));
    this.reset = button("", "Reset zoom", () => {
      steps.firstChild.focus(); // This button is about to go.
      onZoom(null, {});
    });
    this.card = el("section.card",
      el("div.head", this.title, el("div.row.actions", this.reset, this.actions)), this.notice,
      el("div.head.figures", this.tiles, el("div.row.controls", controls, steps)),
      this.blank, this.charts.node, this.legend, this.events);
    this.node = el("div.stack.detail", this.card, el("div.causes", this.alerts, this.shares));
  }

  /** `context` has what ChartStack needs, and reasons, zoom, limits, tiles, notice; perhaps since, until, actions, newestFirst, and keys and more for its legend. */
  show(chart, context) {
    const picked = chart.alerts.find(({ x }) => Math.abs(x - context.picked) < 0.001);
    Object.assign(this, { chart, context, picked });
    refill(this.title, chart.id);
    refill(this.actions, context.actions);
    refill(this.tiles, context.tiles);
    refill(this.notice, context.notice);
    this.place = placeFormat(chart.timed, context.timeZone);
    this.listed = context.newestFirst ? chart.alerts.toReversed() : chart.alerts;
    this.chosen = picked ?? this.listed[0] ?? chart.highest;
    const [from, to] = context.zoom ?? [context.since ?? chart.x[0] ?? 0, context.until ?? chart.x.at(-1) ?? 0];
    const margin = from < to ? 0 : chart.timed ? 600 : 10;
    this.range = [from - margin, to + margin];
    this.reset.hidden = !context.zoom;
    this.blank.hidden = chart.points > chart.missing;
    refill(this.blank, chart.points ? `The ${counted(chart.points, "point")} in this range ${chart.points > 1 ? "have" : "has"} no value.` : "There are no points in this range.");
    this.charts.node.hidden = this.legend.hidden = !this.blank.hidden;
    const troubled = [picked?.field, ...context.troubled ?? [], this.listed[0]?.field];
    this.charts.show(chart, { ...context, troubled, picked: picked?.x }, this.range);
    refill(this.events, context.more);
    this.#showLegend();
    this.#showAlerts();
    this.#showShares();
  }

  #zoom(range, about) {
    if (!range) return this.onZoom(null, about);
    const [first, last] = this.context.limits;
    const span = Math.max(NARROWEST_SPAN, range[1] - range[0]);
    const from = Math.max(first, Math.min(range[0], last - span));
    // A second step starts from here, even if its chart has not come yet.
    this.range = [from, Math.min(from + span, Math.max(last, from + NARROWEST_SPAN))];
    this.onZoom(this.range, about);
  }

  #move(shift, factor) {
    const [from, to] = this.range;
    const middle = (from + to) / 2 + shift * (to - from);
    const half = (factor * (to - from)) / 2;
    this.#zoom([middle - half, middle + half], {});
  }

  #choose(alert) {
    const { x } = this.chart;
    const at = x.indexOf(alert.x);
    const fields = this.context.fields?.length ? withField(this.context.fields, alert.field) : [];
    this.#zoom([x[at - POINTS_AROUND_ALERT] ?? x[0], x[at + POINTS_AROUND_ALERT] ?? x.at(-1)], { alert: alert.x, fields });
    reveal(this.charts.node);
  }

  #showLegend() {
    const { chart, context } = this;
    const hints = [chart.thinned && "Thinned, with peaks kept.", chart.timed && `Times in ${zoneName(context.timeZone)}.`];
    refill(this.legend,
      legendKey("dot", "Alert"),
      context.preview && [legendKey("ring", "Would go"), legendKey("added", "Would be new, or later")],
      chart.labelled?.length > 0 && [legendKey("found", "Labelled, found"), legendKey("missed", "Labelled, missed")],
      chart.band && legendKey("band", "Expected range"),
      context.keys,
      legendKey("dash", `Threshold ${context.threshold}`),
      chart.warmUntil !== null && legendKey("warm", "Warm-up"),
      el("span.hint", [...hints, context.hint].filter(Boolean).join(" ")));
  }

  #showAlerts() {
    const { alertCount, alerts } = this.chart;
    const rows = this.listed.map((alert) => {
      const [value, expected] = apart(alert.value, alert.expected);
      return el("tr", { ariaCurrent: alert === this.picked ? "true" : null, onclick: () => this.#choose(alert) },
        el("td", el("button.link", { key: alert.x, title: "Show it in the chart" }, this.place(alert.x))),
        el("td", el("strong.bad-text", scoreText(alert.peak))),
        el("td", value),
        el("td.muted", expected),
        el("td.why",
          alert.reason !== "" && tag(isDrop(alert) ? "drop" : alert.reason),
          alert.field && el("strong", `${alert.field}: `),
          alert.reason && this.context.reasons[alert.reason]));
    });
    const some = alertCount > alerts.length && el("span.muted", ` (the ${alerts.length} highest)`);
    refill(this.alerts,
      el("h3", alertCount ? counted(alertCount, "alert") : "Alerts", some),
      rows.length
        ? el("div.scroll", table(["When", "Peak score", "Value", "Expected", "Why"], rows))
        : el("p.muted", "None in the points shown."));
  }

  #showShares() {
    const shares = (this.chosen?.shares ?? []).filter(([, share]) => share >= 0.01);
    this.shares.hidden = !shares.length;
    if (this.shares.hidden) return;
    const rest = Math.max(0, shares.reduce((left, [, share]) => left - share, 1));
    if (shares.length < this.chart.fields.length && rest >= 0.01) shares.push(["All other fields", rest]);
    const what = this.chart.alerts.includes(this.chosen) ? "the alert" : "the highest score";
    const bars = shares.map(([name, share]) =>
      el("div.share", el("span", name), el("span.muted", percent(share)), meter(share)));
    refill(this.shares,
      el("h3", "Field contributions"),
      el("p.muted", `To ${what} at ${this.place(this.chosen.x)}`),
      bars);
  }
}

function warmUpNotice(share, text) {
  return el("div.banner.warm", el("span", el("strong", `Warming up, ${percent(share)}. `), text), meter(share, "warm"));
}

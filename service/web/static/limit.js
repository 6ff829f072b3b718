// When a stream will reach a limit: the date, and the forecast up to it.
"use strict";

const LIMIT_FRESH_SECONDS = 60; // Of the stream's own time.
const fullMoment = timeFormat(undefined, { weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" });

class LimitQuestion {
  constructor() {
    this.field = el("select", { ariaLabel: "Forecast of" });
    this.subject = el("span");
    this.input = el("input", { type: "number", step: "any", required: true, ariaLabel: "Limit", placeholder: "limit" });
    this.clear = button("quiet", "Clear", () => {
      this.input.focus(); // This button is about to go.
      go({ limit: null, of: null });
    });
    const form = el("form.row", el("h3", "When will ", this.subject, " reach"), this.input, el("button", "Forecast"), this.clear);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.question = null; // So that the same one can be asked again.
      this.isAwaited = true;
      amend({ limit: this.input.value, of: this.field.isConnected ? this.field.value : null });
      this.show(...this.shown);
    };
    this.answer = el("div.answer", { role: "status" });
    this.column = new PlotColumn();
    this.column.replace([{ height: 190, timed: true }], (plot) => el("figure", el("figcaption", el("span"), plot.reading), plot.node));
    this.legend = el("div");
    this.drawing = el("div", this.column.node, this.legend);
    this.node = el("section.card.limit", { hidden: true }, form, this.answer, this.drawing);
  }

  /** It is asked about the `likeliest` field, unless the address names one. */
  show(stream, chart, likeliest) {
    this.shown = [stream, chart, likeliest];
    const { limit, of } = address();
    const names = chart.fields.map(({ name }) => name);
    this.node.hidden = !limit && (stream.warm_up < 1 || !names.length);
    const question = JSON.stringify([stream.id, limit, of]);
    const isNew = question !== this.question;
    if (isNew || String(names) !== this.names) this.#offer(names, of ?? (isNew ? likeliest : this.field.value));
    if (isNew) {
      this.input.value = limit ?? "";
      this.clear.hidden = !limit;
      this.#say(limit && el("p.muted", "Looking ahead…"));
    }
    const last = seconds(stream.last_timestamp);
    const isDue = isNew || this.hasFailed || last - this.askedAt >= LIMIT_FRESH_SECONDS;
    this.question = question;
    if (!isDue) return;
    this.asking?.abort();
    Object.assign(this, { askedAt: last, hasFailed: false, asking: new AbortController() });
    if (limit) this.#ask(stream.id, of ?? fieldParameter(chart, likeliest), limit, last, this.asking.signal);
  }

  #offer(names, chosen) {
    this.names = String(names);
    const options = [...new Set([...names, chosen ?? []].flat())];
    fill(this.field, options.map((name) => new Option(name, name, false, name === chosen)));
    fill(this.subject, options.length > 1 ? this.field : "it");
  }

  #say(...words) {
    fill(this.answer, words.filter(Boolean));
    this.drawing.hidden = true;
  }

  async #ask(stream, field, limit, last, signal) {
    try {
      const answer = await api("dashboard/limit", { stream, field, limit }, { signal });
      // As much of the past as there is forecast.
      const start = 2 * last - (answer.points.at(-1)?.[0] ?? last);
      const { chart } = await api("dashboard/chart", { stream, start: isoTime(start), points: LANE_POINTS }, { signal });
      const events = await eventsOf(stream, [start, Infinity]);
      if (!signal.aborted) this.#showAnswer({ ...answer, field, limit: Number(limit), last, chart, events });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (signal.aborted) return;
      this.hasFailed = error.status === 0 || error.status >= 500;
      this.#say(el("p.banner.warm", sentence(error.message)));
    }
  }

  #showAnswer({ field, limit, last, chart, events, latest, reachesAt, soonestAt, points }) {
    const [goal, from] = apart(limit, latest);
    const verb = limit < latest ? "fall to" : "reach";
    const wait = reachesAt > now() ? `in ${lasting(reachesAt - now())}` : `${lasting(reachesAt - last)} after its last point`;
    const verdict = reachesAt ? `Expected to ${verb} ${goal} on ${fullMoment(reachesAt)}, ${wait}.` : `Not expected to ${verb} ${goal} within a year.`;
    const margin = soonestAt && soonestAt !== reachesAt ? ` Single values could get there from ${fullMoment(soonestAt)}, when the expected range does.` : "";
    refill(this.answer, el("p", el("strong", limit === latest ? `It is at ${goal} already.` : verdict)), el("p.muted", `Its last value was ${from}.${margin}`));
    this.drawing.hidden = !points.length;
    if (!points.length) return;
    const range = [chart.x[0] ?? last, points.at(-1)[0]];
    const marks = { forecast: points, limit, events, shaded: reachesAt && [reachesAt, range[1]] };
    this.column.plots[0].load({ ...chart, alerts: [], band: null, warmUntil: null }, field ?? chart.fields[0]?.name, range, marks);
    this.column.draw();
    refill(this.legend,
      el("p.legend", legendKey("dash.ahead", "Forecast"), legendKey("band", "Expected range"), legendKey("dash", `Limit ${goal}`)),
      eventList(events, range));
    if (this.isAwaited) reveal(this.node);
    this.isAwaited = false;
  }
}

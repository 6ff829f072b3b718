// The server's streams: the ranked list, and the chosen one as its points arrive.
"use strict";

const SPANS = new Map([["15m", 900], ["1h", 3600], ["6h", 21600], ["24h", 86400], ["7d", 604800], ["All", Infinity]]);
const USUAL_SPAN = "24h";
const FEWEST_POINTS_SHOWN = 90; // With fewer in the usual span, a stream opens on all of them.
const FORECAST_SHARE = 0.2; // Of the time that is shown.
const FORECAST_WAIT_MS = 300;
const SILENT_SECONDS = 3600;
const EVENT_LEAD_SECONDS = 1800; // A chart starts early to show an event, such as the deploy that made its stream.
const UNZOOMED = { from: null, to: null, alert: null, ask: null };

class LiveView {
  /** `guard` runs a request and reports its failure. */
  constructor(guard) {
    this.loadList = newestOnly(() => this.#fetchList(), (page) => this.#showList(page));
    this.loadStream = newestOnly(() => this.#fetchStream(), (found) => this.#showStream(found));
    const onQuery = (search, offset) => {
      amend(queryParts(search, offset));
      guard(this.loadList);
    };
    this.list = new PagedList("stream", "Open incidents, then recent alerts", onQuery, (stream) => {
      this.unasked = null;
      go({ stream, tune: null, fields: null, limit: null, of: null, ...(this.isSpanChosen || { span: null }), ...UNZOOMED });
    });
    this.spans = [...SPANS.keys()].map((span) => button("", span, () => {
      this.isSpanChosen = true;
      go({ span, ...UNZOOMED });
    }));
    const onZoom = (range, { alert, dragged, fields }) =>
      go({ ...rangeParts(range), alert: isoTime(alert), ask: dragged ? 1 : null, ...(fields && fieldParts(fields)) });
    const onFields = (fields) => {
      amend(fieldParts(fields));
      this.#showStream(this.found);
      guard(this.loadStream); // For the new field's forecast.
    };
    this.detail = new StreamDetail(onZoom, onFields, el("div.buttons", this.spans));
    this.detail.reset.textContent = "Back to live";
    this.retune = new Retune(() => this.#showStream(this.found));
    this.suspects = new Suspects();
    this.limit = new LimitQuestion();
    this.detail.card.after(this.retune.node, this.suspects.node, this.limit.node);
    this.gone = el("section.card.empty", { hidden: true });
    this.detail.node.hidden = true;
    fill(byId("streams"), this.list.node, el("div", this.detail.node, this.gone));
  }

  async refresh() {
    // The last stream's buttons must not act under the row of the next.
    this.detail.node.inert = this.found?.id !== address().stream;
    if (!address().stream) await this.loadList().then(this.loadStream);
    else await Promise.all([this.loadList(), this.loadStream()]);
    this.suspects.refresh([address().stream]);
  }

  async #fetchList() {
    const { search = "" } = address();
    const offset = addressedOffset(address());
    const page = await api("dashboard/streams", { search, offset, limit: PAGE_SIZE }).catch(absent) ?? { streams: [], total: 0 };
    if (page.streams.length || !offset) return { ...page, search, offset };
    amend({ page: null }); // Streams were deleted from under this page.
    return this.#fetchList();
  }

  #showList({ streams, ...page }) {
    if (!address().stream && streams.length) amend({ stream: (this.unasked = streams[0].id) });
    this.list.show(streams.map(liveItem), { ...page, chosen: address().stream });
  }

  async #fetchStream() {
    const parts = address();
    const { stream: id } = parts;
    const stream = id && await api("dashboard/stream", { stream: id }).catch(absent);
    if (!stream) return { id };
    const zoom = addressedRange(parts);
    let span = SPANS.has(parts.span) ? parts.span : USUAL_SPAN;
    let reply = await fetchChart(stream, zoom, span);
    if (!parts.span && !zoom && reply?.chart.points < Math.min(FEWEST_POINTS_SHOWN, stream.points_seen)) {
      reply = await fetchChart(stream, zoom, (span = "All"));
    }
    if (!reply) return { id };
    const found = { id, stream, span, zoom, forecasts: new Map(), ...reply, ...await fetchOverlays(stream, reply.chart, zoom, span) };
    // A server's first forecast compiles for seconds, and peers may be thousands. Neither may keep a chart from opening.
    const early = setTimeout(() => this.found?.id !== id && this.#showStream(found), FORECAST_WAIT_MS);
    const [forecasts, peers] = await Promise.all([
      zoom || stream.warm_up < 1 || stream.nulls_since ? found.forecasts : this.#fetchForecasts(stream, reply.chart),
      stream.hasPeers && reply.chart.x.length ? peersOf(id, zoom ?? [reply.chart.x[0], reply.chart.x.at(-1) + 1]) : null,
    ]).finally(() => clearTimeout(early));
    return { ...found, forecasts, peers };
  }

  /** By field, points of [x, lower, upper, expected]. */
  async #fetchForecasts(stream, chart) {
    const ahead = Math.ceil(FORECAST_SHARE * (chart.x.at(-1) - chart.x[0]));
    const forecasts = new Map();
    // One that is not loaded would take another's place in memory, only to be looked at.
    if (!stream.loaded || !(ahead > 0)) return forecasts;
    const fields = this.detail.charts.fieldsFor(chart, { fields: addressedFields(address()), troubled: troubledFields(stream) });
    for (const field of fields) {
      const parameters = { horizon: `${ahead}s`, field: fieldParameter(chart, field) };
      const reply = await kept(`${streamPath(stream.id)}/forecast`, parameters, stream.points_seen).catch(absent);
      const points = reply?.points.map((point) => [seconds(point.timestamp), point.lower, point.upper, point.expected]);
      if (points?.length && points.flat().every(Number.isFinite)) forecasts.set(field, points);
    }
    return forecasts;
  }

  #showStream(found) {
    const { id, stream, span, zoom, forecasts, chart, reasons, events, alike, peers } = found;
    if (id !== address().stream) return;
    this.found = found;
    // If nobody asked for it by name, the top of the list takes its place.
    if (!stream && id === this.unasked) amend({ stream: null, view: "streams", ...UNZOOMED });
    Object.assign(this.detail.node, { hidden: !stream, inert: false });
    this.gone.hidden = Boolean(stream) || !address().stream;
    this.retune.show(address().tune ? stream : null);
    if (!stream) return refill(this.gone, el("h1", "No such stream"), el("p", el("code", id), " was deleted, or never existed."));

    for (const each of this.spans) each.ariaPressed = !zoom && each.textContent === span;
    const last = seconds(stream.last_timestamp) || 0;
    // Silence shows as empty chart up to now, unless it would crowd out the points, as after a replay.
    const isSilenceShown = stream.incidents.some(({ kind }) => kind === "silence") || now() - last < last - chart.x[0];
    const until = Math.max(last, isSilenceShown ? now() : 0, ...[...forecasts.values()].map((points) => points.at(-1)[0]));
    const since = Math.min(chart.x[0] ?? 0, ...events.map(({ x }) => x - (x < chart.x[0] ? (until - x) / 50 : 0)));
    const { preview } = this.retune;
    const when = (time, otherwise) => (time ? ago(seconds(time)) : otherwise);
    const alertLink = stream.last_alert && el("a", { key: "last alert", href: alertAddress(stream, seconds(stream.last_alert), chart) }, when(stream.last_alert));
    const marks = new Map(chart.fields.map(({ name }) => [name, { forecast: forecasts.get(name), alike: name === alike?.field ? alike.points : null }]));
    const unlike = stream.incidents.find(({ kind }) => kind === "peer");
    const isStale = stream.nulls_since || now() - last > SILENT_SECONDS;
    this.detail.show(chart, {
      reasons, zoom, since, until, marks, events, preview,
      peers: peers?.chart && { ...peers, began: unlike && [seconds(unlike.started), Infinity] },
      fields: addressedFields(address()),
      troubled: troubledFields(stream),
      keys: [forecasts.size > 0 && legendKey("dash.ahead", "Forecast"), alike && alikeKey(alike), peers?.chart && peersKey()],
      more: [eventList(events, zoom ?? [since, until]), peers && peerList(peers, zoom)],
      threshold: preview?.threshold ?? stream.threshold,
      picked: addressedTime(address().alert),
      newestFirst: true,
      limits: [-6e10, Math.max(last, now())],
      hint: "Drag to see what else went wrong.",
      notice: [stream.nulls_since && nullsNotice(stream.nulls_since, last), ...notices(stream, chart)],
      actions: streamActions(stream),
      tiles: [
        tile(isStale ? "Last score" : "Score now", scoreText(stream.last_score)),
        tile("Last alert", alertLink ?? "never"),
        tile("Last point", when(stream.last_timestamp, "none yet")),
        tile("Points seen", whole(stream.points_seen)),
        tile("Sensitivity", String(stream.settings.sensitivity), stream.settings.direction === "both" ? "" : stream.settings.direction),
      ],
    });
    this.limit.show(stream, chart, this.detail.charts.fields[0]);
  }
}

const troubledFields = ({ incidents }) => incidents.flatMap((each) => [each.field, isOngoing(each) && each.latest?.field, each.peak?.field]);

/** A stream of plain numbers is charted as one field, which the API does not know by name. */
const fieldParameter = (chart, field) => (field === "value" && chart.fields.length === 1 ? null : field);

async function fetchOverlays(stream, chart, zoom, span) {
  if (!chart.x.length) return { events: [] };
  const range = zoom ?? [Math.max(seconds(stream.last_timestamp) - SPANS.get(span), chart.x[0] - EVENT_LEAD_SECONDS), Infinity];
  return { events: await eventsOf(stream.id, range), alike: await alikeOf(await shapeIncident(stream, chart), chart) };
}

/** The chart's incident of an unfamiliar shape: that of the picked alert, or else the newest. */
async function shapeIncident({ id, incidents: open }, { alerts }) {
  const picked = alerts.find(({ x }) => Math.abs(x - addressedTime(address().alert)) < 0.001);
  const alert = picked ?? alerts.findLast(({ reason }) => reason === "shape");
  if (alert?.reason !== "shape") return null;
  const parameters = { stream: id, start: isoTime(alert.x - 0.001), end: isoTime(alert.x + 0.002) };
  const reply = await kept("v1/incidents", parameters, open.map((incident) => incident.id)).catch(absent);
  return reply?.incidents.find(({ last_alike }) => last_alike);
}

const nullsText = (since, last) => `Only nulls for ${lasting(last - seconds(since))}`;

function nullsNotice(since, last) {
  return el("p.banner.warm", el("strong", `${nullsText(since, last)}. `), `No point has had a value since ${moment(seconds(since))}, so nothing is being scored.`);
}

/** A span ends at the stream's newest point, so that replayed history shows too. */
function fetchChart(stream, zoom, span) {
  const last = seconds(stream.last_timestamp);
  const [start, end] = zoom ?? [last - SPANS.get(span), Infinity];
  // Points arrive in time order, so a range that ends before the newest cannot change.
  const version = [stream.created, end < last ? null : [last, stream.points_seen]];
  return kept("dashboard/chart", { stream: stream.id, start: isoTime(start), end: isoTime(end + 0.002) }, version).catch(absent);
}

/** With the `field` in trouble among those charted. */
function alertAddress(stream, time, chart, field) {
  const reach = Math.max(1800, POINTS_AROUND_ALERT * ((chart.x.at(-1) - chart.x[0]) / chart.points || 0));
  const range = [time - reach, Math.max(time + 1, Math.min(time + reach, seconds(stream.last_timestamp)))];
  const fields = withField(addressedFields(address()), field ?? chart.alerts.find(({ x }) => Math.abs(x - time) < 0.001)?.field);
  return link({ ...address(), ...UNZOOMED, ...rangeParts(range), ...fieldParts(fields), alert: isoTime(time) });
}

/** Only what is wrong now has a colour of alarm: an alert that has passed is history. */
function liveItem(stream) {
  const [incident] = stream.incidents;
  const item = { key: stream.id, name: stream.id, tags: [incident?.severity === "critical" && "critical", stream.muted && "muted", incident?.acknowledged && "acknowledged"] };
  if (stream.error) return { ...item, note: "Cannot be restored", tone: "bad" };
  if (incident) return { ...item, note: `${causeText(incident)} ${durationText(incident)}`, tone: stream.muted ? "" : severityTone(incident) };
  const last = seconds(stream.last_timestamp);
  const state = [
    stream.nulls_since && nullsText(stream.nulls_since, last),
    stream.warm_up < 1 && (stream.settings.learning ? `Warming up, ${percent(stream.warm_up)}` : "Warm-up paused"),
    stream.last_alert && `Last alert ${ago(seconds(stream.last_alert))}`,
    now() - last > SILENT_SECONDS && `Last point ${ago(last)}`,
  ];
  return { ...item, note: state.filter(Boolean).join(" · ") || "No alerts", tone: stream.nulls_since && !stream.muted ? "warm" : "" };
}

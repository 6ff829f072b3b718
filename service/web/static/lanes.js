// Several streams on one time axis, and the question of what else went wrong in a span of it.
"use strict";

const LANE_POINTS = 600;
const LANES_AT_ONCE = 3; // A browser has six connections, and the check on the server needs one.
const EVENTS_FRESH_SECONDS = 10;
const SUSPECTS = 8;
const LEAST_SUSPICION = 0.05; // Healthy streams get a few hundredths.

/** Each lane has `stream`, and perhaps its `incident`. It gains `chart`, which is null if the stream has gone, and overlays. */
async function withCharts(lanes, range) {
  const charted = [];
  for (let first = 0; first < lanes.length; first += LANES_AT_ONCE) {
    charted.push(...await Promise.all(lanes.slice(first, first + LANES_AT_ONCE).map((lane) => withChart(lane, range))));
  }
  return charted;
}

async function withChart(lane, range) {
  const { stream, incident } = lane;
  const parameters = { stream, start: isoTime(range[0]), end: isoTime(range[1]), points: LANE_POINTS };
  const chart = (await kept("dashboard/chart", parameters).catch(absent))?.chart;
  const events = await eventsOf(stream, range, Math.floor(now() / EVENTS_FRESH_SECONDS));
  const peers = incident?.kind === "peer" ? await peersOf(stream, range) : null;
  return { ...lane, chart, events, peers, alike: await alikeOf(incident, chart) };
}

const NO_CHART = { x: [], score: [], fields: [], alerts: [], warmUntil: null };

class Lanes {
  constructor(onZoom) {
    this.onZoom = onZoom;
    this.column = new PlotColumn();
    this.events = el("div");
    this.node = el("div", this.column.node, this.events);
  }

  /** Each lane has stream, chart, note and marks, and perhaps field, tags and actions. */
  show(lanes, range) {
    if (lanes.length !== this.column.plots.length) {
      const height = lanes.length > 2 ? 76 : 260 / lanes.length;
      this.captions = lanes.map(() => el("div.about"));
      this.column.replace(lanes.map(() => ({ height, timed: true, onZoom: this.onZoom })),
        (plot, index) => el("figure.lane", this.captions[index], plot.reading, plot.node));
    }
    const names = lanes.map(({ stream }) => stream);
    lanes.forEach(({ stream, chart, field, note, tags, actions, marks, events, alike, peers }, index) => {
      const drawn = chart?.fields.some(({ name }) => name === field) ? field : mostBlamed(chart ?? NO_CHART)[0];
      const overlaid = { ...marks, events, alike: alike?.points, peers: peers?.points };
      this.column.plots[index].load(peers?.chart ?? chart ?? NO_CHART, peers?.chart ? "value" : drawn, range, overlaid);
      const href = link({ stream, ...rangeParts(range), ...fieldParts(chart?.fields.length > 1 ? [drawn] : []) });
      refill(this.captions[index],
        el("div",
          el("a.name", { href, title: stream, key: href }, shortName(stream, names)),
          chart?.fields.length > 1 && el("span.muted", ` ${drawn} `), tags,
          el("small.muted", note, !chart && " · the stream was deleted"),
          (alike || peers?.chart) && el("p.legend", alike ? alikeKey(alike) : peersKey())),
        el("div.row", actions));
    });
    this.column.draw();
    refill(this.events, range && eventList(lanes.flatMap(({ events }) => events ?? []), range));
  }
}

/** Shows while the address has a range, and answers once it has `ask`. */
class Suspects {
  constructor() {
    this.head = el("div.head");
    this.lanes = new Lanes((range, dragged) => go({ ...rangeParts(range), ask: dragged ? 1 : null }));
    this.node = el("section.card.suspects", { hidden: true }, this.head, this.lanes.node);
  }

  /** It reads every stream, so it is asked once, and nothing waits for the answer. `charted` streams are left out. */
  async refresh(charted, again = false) {
    const { ask, ...parts } = address();
    const range = addressedRange(parts);
    const question = JSON.stringify([range, charted.toSorted(), ask]);
    if (question === this.question && !again) return;
    this.question = question;
    this.asking?.abort();
    if (!range || !ask) return this.#show({ range, action: button("", "Find out", () => go({ ask: 1 })) });
    const { signal } = (this.asking = new AbortController());
    this.#show({ range, text: "Looking through every stream…" });
    const answer = await this.#ask(range, charted, signal).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      return { text: sentence(error.message), action: button("", "Try again", () => this.refresh(charted, true)) };
    });
    if (signal.aborted) return;
    this.#show({ range, ...answer });
    reveal(this.head);
  }

  async #ask([from, to], charted, signal) {
    const { suspects } = await api("v1/suspects", { start: isoTime(from), end: isoTime(to), limit: SUSPECTS + charted.length }, { signal });
    const others = suspects.filter((each) => !charted.includes(each.stream) && each.score >= LEAST_SUSPICION).slice(0, SUSPECTS);
    const around = [from - (to - from), Math.max(to, Math.min(now(), to + (to - from) / 2))];
    const lanes = await withCharts(others.map((each) => suspectLane(each, [from, to])), around);
    return { around, lanes, text: lanes.length ? "Strongest and earliest first." : "No other stream stood out." };
  }

  #show({ range, around, lanes = [], text, action }) {
    this.node.hidden = !range;
    if (!range) return;
    const span = `${moment(range[0])} to ${moment(range[1])}. `;
    refill(this.head, el("div", el("h3", "What else went wrong then?"), el("p.muted", { role: "status" }, span, text)), action);
    this.lanes.node.hidden = !lanes.length;
    this.lanes.show(lanes, around);
  }
}

function suspectLane({ stream, field, started, value, usual }, range) {
  const [seen, before] = apart(value, usual);
  const parts = [started && `From ${moment(seconds(started))}`, value != null && usual != null && `${seen}, usually ${before}`];
  return { stream, field, note: parts.filter(Boolean).join(" · "), marks: { shaded: range } };
}

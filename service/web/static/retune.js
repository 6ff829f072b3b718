// Changing when a stream alerts, with what that would have done to its past alerts.
"use strict";

const SENSITIVITIES = { paging: "Paging (0.8)", low: "Low (0.6)", normal: "Normal (0.5)", high: "High (0.4)" };
const DIRECTIONS = { both: "Above or below", up: "Only above", down: "Only below" };
const TYPING_MS = 250;
// A preview scores the stream's history twice, so it rests for a multiple of the time that took.
const PREVIEW_REST = { factor: 20, leastMs: 1000, mostMs: 30_000 };

class Retune {
  /** `onPreview` is called when `preview` has changed. */
  constructor(onPreview) {
    this.onPreview = onPreview;
    this.preview = null;
    this.outcome = el("div.outcome", { role: "status" });
    this.fields = el("div.options");
    this.save = el("button.primary.acts", "Save");
    this.node = el("form.card.retune", { hidden: true },
      el("div.head", el("h3", "Retune"), el("div.row", button("", "Cancel", () => this.#close()), this.save)),
      this.fields, this.outcome);
    this.node.oninput = () => {
      this.#abandon();
      this.outcome.ariaBusy = "true";
      this.timer = setTimeout(() => this.#load(), TYPING_MS);
    };
    this.node.onsubmit = (event) => {
      event.preventDefault();
      act(async () => {
        await change("PUT", streamPath(this.stream.id), this.#changes());
        this.#close();
      }, "Saved. It applies from the next point.");
    };
  }

  /** Null hides it. What was typed stays for as long as the stream does. */
  show(stream) {
    this.node.hidden = !stream;
    this.pointsSeen = stream?.points_seen;
    if (stream?.id === this.stream?.id) {
      if (stream && this.pointsSeen !== this.pointsTried && performance.now() >= this.restsUntil) this.#load();
      return;
    }
    this.#abandon();
    Object.assign(this, { stream, preview: null });
    if (!stream) return;
    const { sensitivity } = stream.settings;
    const text = (name, placeholder) => el("input", { name, placeholder, autocomplete: "off" });
    fill(this.fields,
      labelled("Sensitivity", choice("sensitivity", { [sensitivity]: String(sensitivity), ...SENSITIVITIES })),
      labelled("Direction", choice("direction", DIRECTIONS)),
      labelled("Least change", text("min_change", "such as 20 or 5%")),
      labelled("Least duration", text("min_duration", "such as 10m")),
      labelled("Hold-off", text("hold_off", "such as 15m")));
    for (const field of this.#controls()) field.value = stream.settings[field.name] ?? "";
    fill(this.outcome, el("p.muted", "Scoring its history again…"));
    this.#controls()[0].focus();
    this.#load();
  }

  #controls() {
    return [...this.fields.querySelectorAll("[name]")];
  }

  #changes() {
    const changed = this.#controls().filter(({ name, value }) => value.trim() !== String(this.stream.settings[name] ?? ""));
    return Object.fromEntries(changed.map(({ name, value }) => [name, value.trim() || null]));
  }

  #close() {
    document.querySelector('.detail [data-key="Retune"]')?.focus({ preventScroll: true });
    go({ tune: null });
  }

  /** The answer on its way is to a question that no longer stands. */
  #abandon() {
    clearTimeout(this.timer);
    this.asking?.abort();
    this.restsUntil = Infinity;
  }

  async #load() {
    this.#abandon();
    const [{ signal }, began, { pointsSeen }] = [(this.asking = new AbortController()), performance.now(), this];
    const parameters = { stream: this.stream.id, changes: JSON.stringify(this.#changes()) };
    const how = { signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]) };
    const found = await api("dashboard/preview", parameters, how).then((preview) => ({ preview }), (error) => ({ error }));
    if (signal.aborted) return;
    // After a failure, the first refresh that reaches the server asks again.
    const hasFailed = found.error && found.error.status !== 422;
    this.pointsTried = hasFailed ? null : pointsSeen;
    const rest = hasFailed ? 0 : Math.min(PREVIEW_REST.factor * (performance.now() - began), PREVIEW_REST.mostMs);
    this.restsUntil = performance.now() + Math.max(rest, PREVIEW_REST.leastMs);
    this.#showOutcome(found);
    this.onPreview();
  }

  #showOutcome({ preview = null, error }) {
    this.preview = preview;
    this.outcome.ariaBusy = null;
    for (const field of this.#controls()) field.ariaInvalid = error?.message.startsWith(field.name) ? "true" : null;
    if (error && error.status !== 422) return fill(this.outcome, el("p.muted", `No preview: ${error.message}. Trying again…`));
    if (error) {
      const label = this.fields.querySelector("[aria-invalid]")?.previousSibling.textContent;
      return fill(this.outcome, el("p.banner.bad", sentence(label ? error.message.replace(/^\w+/, label) : error.message)));
    }
    if (!preview?.points) return fill(this.outcome, el("p.muted", "There are no past points to try it on."));
    const { from, to, before, after, kept: same, dropped, added } = preview;
    const strip = (label, ...kinds) => [el("span.muted", label), el("div.strip", kinds.map(([kind, times]) => times.map((time) => {
      const mark = el(`i.key.${kind}`, { title: moment(time) });
      mark.style.left = `${(100 * (time - from)) / (to - from || 1)}%`;
      return mark;
    })))];
    fill(this.outcome,
      el("p", el("strong", `${counted(after, "alert")} in place of ${whole(before)}`), el("span.muted", ` from ${moment(from)} to ${moment(to)}.`)),
      el("div.strips", strip("As it is set", ["dot", [...same, ...dropped]]), strip("With these", ["ring", dropped], ["dot", same], ["added", added])));
  }
}

// Changing when a stream alerts, with what that would have done to its past alerts.
"use strict";

const SENSITIVITIES = { paging: "Paging (0.8)", low: "Low (0.6)", normal: "Normal (0.5)", high: "High (0.4)" };
const DIRECTIONS = { both: "Above or below", up: "Only above", down: "Only below" };
const TYPING_MS = 250;

class Retune {
  /** `onPreview` is called when `preview` has changed. */
  constructor(guard, onPreview) {
    this.preview = null;
    this.outcome = el("div.outcome", { role: "status" });
    this.fields = el("div.options");
    this.save = el("button.primary", "Save");
    this.node = el("form.card.retune", { hidden: true },
      el("div.head", el("h3", "Retune"), el("div.row", button("", "Cancel", () => this.#close()), this.save)),
      this.fields, this.outcome);
    const load = newestOnly(() => this.#fetch(), (found) => {
      this.#showOutcome(found);
      onPreview();
    });
    this.load = () => guard(load);
    this.node.oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(this.load, TYPING_MS);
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
    if (stream?.id === this.stream?.id) return;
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
    fill(this.outcome);
    this.#controls()[0].focus();
    this.load();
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

  async #fetch() {
    if (!this.stream) return {};
    const parameters = { stream: this.stream.id, changes: JSON.stringify(this.#changes()) };
    return api("dashboard/preview", parameters).then((preview) => ({ preview }), (error) => absent(error) ?? { error });
  }

  #showOutcome({ preview = null, error }) {
    this.preview = preview;
    for (const field of this.#controls()) field.ariaInvalid = error?.message.startsWith(field.name) ? "true" : null;
    if (error) {
      const label = this.fields.querySelector("[aria-invalid]")?.previousSibling.textContent;
      return fill(this.outcome, el("p.banner.bad", sentence(label ? error.message.replace(/^\w+/, label) : error.message)));
    }
    if (!preview?.points) return fill(this.outcome, el("p.muted", "There are no past points to try it on."));
    const { from, to, before, after, kept: same, dropped, added, isPartial } = preview;
    const strip = (label, ...kinds) => [el("span.muted", label), el("div.strip", kinds.map(([kind, times]) => times.map((time) => {
      const mark = el(`i.key.${kind}`, { title: moment(time) });
      mark.style.left = `${(100 * (time - from)) / (to - from || 1)}%`;
      return mark;
    })))];
    fill(this.outcome,
      el("p", el("strong", `${counted(after, "alert")} in place of ${whole(before)}`), el("span.muted", ` from ${moment(from)} to ${moment(to)}.`),
        isPartial && el("span.muted", " Points that were under the least change at the time stay quiet here, so there could be more.")),
      el("div.strips", strip("As it was", ["dot", [...same, ...dropped]]), strip("With these", ["ring", dropped], ["dot", same], ["added", added])));
  }
}

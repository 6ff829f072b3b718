// Maintenance windows: those in force, those to come, and planning one.
"use strict";

// For each way to choose streams: its name, an example, and the keys of a window.
const SCOPES = {
  job: ["A job", "db", (text) => ({ match: `{job=${JSON.stringify(text)}}` })],
  selector: ["A selector", '{job="db", pod=~"db-[01]"}', (match) => ({ match })],
  pattern: ["Ids like", "office/*", (stream) => ({ stream })],
};
const LENGTH_UNITS = { m: "minutes", h: "hours", d: "days" };
const REPEATS = { "": "Never", "1d": "Every day", "7d": "Every week", "14d": "Every two weeks" };
const WINDOW_LABELS = { match: "Streams", stream: "Streams", start: "Starts", end: "Starts", duration: "Lasts", every: "Repeats", until: "Last day" };

class MaintenanceView {
  constructor() {
    this.refresh = newestOnly(() => api("v1/maintenance"), ({ windows }) => this.#show(windows));
  }

  #show(windows) {
    const section = (title, own, none) => el("section.card.windows", el("h2", title), own.length ? own.map(windowRow) : el("p.muted", none));
    const inOrder = (own, time) => own.sort((a, b) => seconds(a[time]) - seconds(b[time]));
    refill(byId("maintenance"),
      el("div.head",
        el("div", el("h1", "Maintenance"), el("p.muted", `Streams in a window are still scored, but notify nobody. Times are in ${zoneName()}.`)),
        button("primary.acts", "Plan maintenance…", planWindow)),
      section("In force", inOrder(windows.filter(({ active }) => active), "next_end"), "No window is in force."),
      section("Coming", inOrder(windows.filter(({ active }) => !active), "next_start"), "No window is planned."));
  }
}

const pauseField = () => tick({ name: "pause" }, "Do not learn from this time");
const streamsText = ([first, ...rest]) => first + (rest.length ? ` and ${counted(rest.length, "other stream")}` : "");

function windowScope({ streams, match, stream }) {
  return streams?.length ? streamsText(streams) : [match, stream !== "*" && stream].filter(Boolean).join(" ") || "Every stream";
}

/** Of a window from the API, or the summary of one that is in force. */
function windowText({ next_start, next_end, every, until, comment, pause_learning }) {
  const [from, to] = [next_start, next_end].map(seconds);
  const parts = [
    next_start ? `${weekday(from)} ${moment(from)} to ${day(from) === day(to) ? timeOfDay(to).slice(0, 5) : moment(to)}` : `Muted until ${moment(to)}`,
    pause_learning && (next_start ? "will not learn" : "not learning"),
    every && `repeats ${REPEATS[every]?.toLowerCase() ?? `every ${every}`}${until ? ` until ${moment(seconds(until))}` : ""}`,
    comment && `“${comment}”`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function windowRow(window) {
  return el("div.head", el("div", el("span.name", windowScope(window)), el("small.muted", windowText(window))), el("div.row", windowButtons(window)));
}

const windowBanner = (window) => el("div.banner.head", el("span", windowText(window)), el("div.row", windowButtons(window)));

function windowButtons(window) {
  const { id, every, next_start, pause_learning, streams, streamCount = streams?.length } = window;
  const remove = () => change("DELETE", `v1/maintenance/${id}`);
  const key = `window ${id}`;
  if (every || next_start) {
    const text = `${windowText(window)}. ${every ? "This cancels every repeat too." : ""}`;
    const question = { title: "Cancel this window?", text, verb: "Cancel the window", cancel: "Keep it" };
    return [button("acts", "Cancel…", () => confirmThen(question, () => remove().then(() => "Cancelled.")), { key })];
  }
  const all = streamCount === 1 ? "" : streamCount ? ` all ${whole(streamCount)}` : " all";
  return [
    pause_learning && button("acts", "Resume learning", () => act(() => unpause(id), "It stays muted, and this window no longer pauses learning."), { key: `learn ${id}` }),
    button("acts", `Unmute${all}`, () => act(remove, "The mute has ended."), { key }),
  ];
}

/** A window cannot be changed, so a copy takes over. It is added first, so that nothing notifies in between. */
async function unpause(id) {
  const window = (await api("v1/maintenance")).windows.find((each) => each.id === id);
  if (!window) return;
  const { match, stream, streams, end, comment } = window;
  await change("POST", "v1/maintenance", { match, stream, streams, end, comment });
  await change("DELETE", `v1/maintenance/${id}`);
}

function planWindow() {
  const kind = choice("kind", Object.fromEntries(Object.entries(SCOPES).map(([name, [label]]) => [name, label])));
  const text = el("input", { required: true, pattern: ".*\\S.*", autocomplete: "off", ariaLabel: "Which streams" });
  const covered = el("p.muted.covered", { role: "status" });
  const scope = () => SCOPES[kind.value][2](text.value.trim());
  const showCovered = afterTyping(newestOnly(() => (text.value.trim() ? coveredText(scope()) : ""), (said) => fill(covered, said)));
  (kind.oninput = text.oninput = () => {
    text.placeholder = `such as ${SCOPES[kind.value][1]}`;
    showCovered();
  })();
  const unit = Object.assign(choice("unit", LENGTH_UNITS), { value: "h", ariaLabel: "Unit" });
  const every = choice("every", REPEATS);
  const until = el("input", { type: "date", disabled: true, max: "9999-12-31" });
  every.oninput = () => (until.disabled = !every.value);
  const start = el("input", { type: "datetime-local", value: localText(now()), required: true, max: "9999-12-31T00:00" });
  const length = el("input", { type: "number", value: 1, min: 1, required: true });

  confirmThen({
    title: "Plan maintenance",
    text: `These streams will notify nobody, including any that appear later. Times are in ${zoneName()}.`,
    fields: [
      el("div.pair.choosing", labelled("Streams", kind), text), covered,
      el("div.pair", labelled("Starts", start), el("div.pair", labelled("Lasts", length), unit)),
      el("div.pair", labelled("Repeats", every), labelled("Last day (optional)", until)),
      noteField(), pauseField(),
    ],
    verb: "Plan it",
  }, async (data) => {
    const reply = await change("POST", "v1/maintenance", {
      ...scope(),
      start: isoTime(seconds(start.value)),
      duration: `${length.valueAsNumber}${unit.value}`,
      every: every.value || null,
      until: every.value ? isoTime(dayStart(until.value, 1)) : null,
      time_zone: zoneName(),
      comment: data.get("note") || null,
      pause_learning: data.has("pause"),
    }).catch((error) => {
      throw inFormWords(error);
    });
    const { active, next_start } = await reply.json();
    return active ? "It is in force now." : next_start ? `Planned for ${moment(seconds(next_start))}.` : "Added. It is already over.";
  });
}

function inFormWords(error) {
  if (Object.hasOwn(WINDOW_LABELS, error.field ?? "")) error.message = error.message.replace(error.field, WINDOW_LABELS[error.field]);
  return error;
}

/** So that a misspelt job shows before the night on which it matters. */
function coveredText(scope) {
  return api("dashboard/covered", scope).then(({ count, examples }) => {
    if (!count) return el("span.warm-text", "It covers no stream today.");
    return `It covers ${counted(count, "stream")} today: ${examples.join(", ")}${count > examples.length ? ", …" : ""}`;
  }, (error) => el("span.bad-text", error.status ? failure(inFormWords(error)) : ""));
}

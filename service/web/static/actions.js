// What a person can do about an incident or a stream.
"use strict";

const MUTE_FOR = { "1h": "1 hour", "4h": "4 hours", "12h": "12 hours", "1d": "1 day", "7d": "1 week" };
const TOAST_MS = 6000;
let toastTimer;

function toast(text, tone = "") {
  clearTimeout(toastTimer);
  fill(byId("toast"), el(`p.${tone}`, text));
  toastTimer = setTimeout(() => fill(byId("toast")), (tone ? 3 : 1) * TOAST_MS);
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");

/** A request that timed out may yet be carried out. */
const failure = (error) => (error.status ? sentence(error.message) : "The server did not answer, so this may not have been done.");

async function act(work, done) {
  try {
    await work();
    toast(done);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast(failure(error), "bad");
  }
  dispatchEvent(new Event("changed"));
}

/** Asks first. `work` gets the form's values, and a refusal stays in the dialog with them. */
function confirmThen({ title, text, fields, verb, done }, work) {
  const refusal = el("p.banner.bad", { role: "alert", hidden: true });
  const submit = el("button.primary", verb);
  const form = el("form.stack", el("h2", title), el("p.muted", text), fields, refusal,
    el("div.row.ends", button("", "Cancel", () => dialog.close()), submit));
  const dialog = el("dialog.card", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    try {
      await work(Object.fromEntries(new FormData(form)));
      dialog.close();
      toast(done);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      Object.assign(refusal, { hidden: false, textContent: failure(error) });
      submit.ariaDisabled = null;
    }
    dispatchEvent(new Event("changed"));
  };
  document.body.append(dialog);
  dialog.showModal();
}

const labelled = (label, control) => el("label.field", el("span", label), control);
const choice = (name, options) => el("select", { name }, Object.entries(options).map(([value, text]) => new Option(text, value)));
const noteField = () => labelled("Note", el("input", { name: "note", placeholder: "optional", maxLength: 200 }));

/** `path` is that of an incident or a group. */
function acknowledgeButton(path, isDone) {
  const work = () => act(() => change("POST", `${path}/acknowledge`, {}), "Acknowledged.");
  return [
    button(isDone ? "" : "primary.acts", isDone ? "✓ Acknowledged" : "Acknowledge", isDone ? null : work, { key: path }),
    isDone && takeBackButton("Take back", `${path}/acknowledge`),
  ];
}

function takeBackButton(text, path) {
  return button("quiet.acts", text, () => act(() => change("DELETE", path), "Taken back."), { key: `back ${path}` });
}

/** `find` gives the incidents, and `what` names them. */
function expectedButton(spec, what, find) {
  const question = {
    title: "Mark as expected",
    text: `This resolves ${what}. From now on its like stays quiet, and anything worse still alerts. It can be taken back.`,
    verb: "Mark as expected",
    done: "Marked as expected.",
  };
  return button(`${spec}.acts`, "Expected…", () => confirmThen({ ...question, fields: noteField() }, async ({ note }) => {
    for (const { id } of await find()) await change("POST", `v1/incidents/${id}/feedback`, { expected: true, note });
  }));
}

/** `find` gives the streams' ids, and `what` names them. */
function muteButton(spec, what, find) {
  const question = () => ({
    title: "Mute",
    text: `No notifications for ${what}. Scoring goes on, and the mute ends by itself.`,
    fields: [
      labelled("For", choice("duration", MUTE_FOR)),
      noteField(),
      el("label.row", el("input", { type: "checkbox", name: "pause" }), "Do not learn from this time"),
    ],
    verb: "Mute",
    done: "Muted.",
  });
  return button(`${spec}.acts`, "Mute…", () => confirmThen(question(), async ({ duration, note, pause }) =>
    change("POST", "v1/maintenance", { streams: await find(), duration, comment: note, pause_learning: Boolean(pause) })));
}

/** Only a single window is ended from here: deleting one that recurs would end all those to come. */
function unmuteButton({ id, every, streams, streamCount = streams?.length }) {
  const text = streamCount === 1 ? "Unmute" : `Unmute all ${streamCount ? whole(streamCount) : "that it covers"}`;
  return !every && button("acts", text, () => act(() => change("DELETE", `v1/maintenance/${id}`), "Unmuted."), { key: `window ${id}` });
}

function windowText({ every, next_end: end, comment, pause_learning }) {
  const when = every ? `by a window that recurs every ${every}` : `until ${moment(seconds(end))}`;
  return `Muted ${when}${pause_learning ? ", and not learning" : ""}${comment ? `: ${comment}` : ""}`;
}

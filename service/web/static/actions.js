// What a person can do about an incident or a stream.
"use strict";

const NAME_ITEM = "colonnade-name";
const MUTE_FOR = { "1h": "1 hour", "4h": "4 hours", "12h": "12 hours", "1d": "1 day", "7d": "1 week" };

/** `then` runs once the name is kept, and gives what to say. */
function askName(verb, then) {
  const name = el("input", { name: "name", value: localStorage.getItem(NAME_ITEM) ?? "", maxLength: 200, placeholder: "optional" });
  const text = "It tells the others who is seeing to an incident. This browser remembers it.";
  confirmThen({ title: "Who are you?", text, fields: labelled("Your name", name), verb }, () => {
    localStorage.setItem(NAME_ITEM, name.value.trim());
    return then();
  });
}

function showName() {
  const name = localStorage.getItem(NAME_ITEM);
  refill(byId("who"), name !== null && button("quiet", name || "No name", () => askName("Save", () => "Saved."), { key: "who", title: "Change your name" }));
}

/** `path` is that of the incident or group. */
function acknowledgeButton(path, { acknowledged, muted }) {
  if (acknowledged) return [button("acts", "✓ Acknowledged", null, { key: path }), takeBackButton("Take back", `${path}/acknowledge`)];
  const send = () => change("POST", `${path}/acknowledge`, { by: localStorage.getItem(NAME_ITEM) || null });
  const done = "Acknowledged.";
  const press = () => (localStorage.getItem(NAME_ITEM) === null ? askName("Acknowledge", () => send().then(() => done)) : act(send, done));
  return button(muted ? "acts" : "primary.acts", "Acknowledge", press, { key: path, ...shortcut("A") });
}

function takeBackButton(text, path) {
  return button("quiet.acts", text, () => act(() => change("DELETE", path), "Taken back."), { key: `back ${path}` });
}

const feedbackPath = ({ id }) => `v1/incidents/${id}/feedback`;

/** `find` gives the incidents as they are now. */
function expectedButton(spec, find, more) {
  return button(`${spec}.acts`, "Expected…", () => askAbout(find, {
    title: "Mark as expected",
    text: "From now on such trouble stays quiet on its stream, and anything worse still alerts. An open incident is resolved. You can take this back.",
    verb: "Mark as expected",
    fields: noteField(),
    applies: canBeExpected,
    send: (incident, data) => change("POST", feedbackPath(incident), { expected: true, note: data.get("note") || null }),
    done: (what) => `Marked ${what} as expected.`,
  }), more);
}

function notExpectedButton(find) {
  return button("acts", "Not expected after all…", () => askAbout(find, {
    title: "Not expected after all",
    text: "Such trouble will alert again. The incident stays resolved, and trouble that is still there opens another.",
    verb: "Take back",
    applies: isExpected,
    send: (incident) => change("DELETE", feedbackPath(incident)),
    done: (what) => `Took back the mark on ${what}.`,
  }));
}

/** Lists the incidents to which an action applies, and sends it for those that were listed and stay ticked. */
function askAbout(find, { applies, send, done, fields, ...question }) {
  async function work(data, submit) {
    const ticked = new Set(data.getAll("incident").map(Number));
    const due = (await find()).filter((incident) => ticked.has(incident.id) && applies(incident));
    for (const [count, incident] of due.entries()) {
      if (count) submit.textContent = `${whole(count)} of ${whole(due.length)}…`;
      await send(incident, data).catch((error) => {
        if (count) error.message = `${done(`${whole(count)} of ${counted(due.length, "incident")}`)} Then: ${error.message}`;
        throw error;
      });
    }
    const skipped = ticked.size - due.length;
    if (!due.length) return `Nothing was changed: ${skipped ? "someone has done this already, or the stream is gone" : "no incident was ticked"}.`;
    return done(counted(due.length, "incident")) + (skipped ? ` ${whole(skipped)} had been changed or deleted meanwhile.` : "");
  }

  return act(async () => {
    const listed = (await find()).filter(applies);
    if (!listed.length) return toast("There is no longer any incident to which this applies.");
    const hasOpen = listed.some(isOpen);
    const ticks = listed.map((incident) => tick({ name: "incident", value: incident.id, checked: isOpen(incident) || !hasOpen },
      el("span.name", incident.stream), el("small.muted", `${causeText(incident)} ${durationText(incident)}`)));
    confirmThen({ ...question, fields: [el("div.ticks", ticks), fields] }, work);
  });
}

/** `find` gives the streams' ids. */
function muteButton(spec, find, more) {
  return button(`${spec}.acts`, "Mute…", () => act(async () => {
    const streams = [...new Set(await find())];
    if (!streams.length) return toast("There is nothing left to mute.");
    confirmThen({
      title: "Mute",
      text: `No notifications for ${streamsText(streams)}. Scoring goes on, and the mute ends by itself.`,
      fields: [labelled("For", choice("duration", MUTE_FOR)), noteField(), pauseField()],
      verb: "Mute",
    }, async (data) => {
      const duration = data.get("duration");
      await change("POST", "v1/maintenance", { streams, duration, comment: data.get("note") || null, pause_learning: data.has("pause") });
      return `Muted ${counted(streams.length, "stream")} for ${MUTE_FOR[duration]}.`;
    });
  }), more);
}

/** For one incident: marks it, or takes its mark back. */
function feedbackButton(spec, incident, more) {
  if (isExpected(incident)) return takeBackButton("Not expected after all", feedbackPath(incident));
  const find = async () => [await api(`v1/incidents/${incident.id}`).catch(absent)].filter(Boolean);
  return canBeExpected(incident) && expectedButton(spec, find, more);
}

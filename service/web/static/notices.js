// What a stream's page says about its state, and what can be done about it.
"use strict";

function streamActions({ id, muted }) {
  return [
    !muted && muteButton("", () => [id], shortcut("M")),
    button("acts", "Retune", () => go({ tune: address().tune ? null : 1 }), { ariaExpanded: Boolean(address().tune) }),
  ];
}

function notices(stream, chart) {
  const banner = (tone, text, ...actions) => el(`div.banner.head.${tone}`, el("span", text), el("div.row", actions));
  const incidents = stream.incidents.map((incident) => banner(severityTone(incident),
    [el("strong", `${causeText(incident)} ${durationText(incident)}`), valueText(incident) && `: ${valueText(incident)}`, ". ",
      incident.event && `It began ${eventText(incident)}. `,
      incident.acknowledged && `Acknowledged ${markText(incident.acknowledged)}. `,
      el("a", { key: `start ${incident.id}`, href: alertAddress(stream, seconds(incident.started), chart, incident.field) }, "Show its start"), " · ",
      el("a", { href: link({ group: incident.group ?? `incident-${incident.id}` }) }, "Open its group")],
    acknowledgeButton(`v1/incidents/${incident.id}`, incident),
    feedbackButton("", incident, shortcut("E"))));
  const setting = (changes, done) => () => act(() => change("PUT", streamPath(stream.id), changes), done);
  const left = stream.warm_up < 0.99 ? Math.round(stream.points_seen / stream.warm_up) - stream.points_seen : 0;
  const wait = left > 0 ? `Alerts start after ${counted(left, "more point")}.` : "Alerts start once it has learned enough.";
  const isPaused = stream.windows.some((window) => window.pause_learning);
  const isWarming = stream.warm_up < 1 && !stream.error;
  return [
    stream.error && el("p.banner.bad", stream.error),
    ...incidents,
    ...stream.windows.map(windowBanner),
    stream.settings.mute && banner("", "Muted by its settings, with no end.", button("acts", "Unmute", setting({ mute: false }, stream.windows.length ? "A window still mutes it." : "Unmuted."))),
    !stream.settings.learning && banner(isWarming ? "warm" : "",
      isWarming ? "Learning is paused, so it cannot finish warming up, and raises no alert." : "Learning is paused.",
      button("acts", "Resume learning", setting({ learning: true }, isPaused ? "It will learn again once its window ends." : "Learning again."))),
    isWarming && stream.settings.learning && warmUpNotice(stream.warm_up, wait),
  ];
}

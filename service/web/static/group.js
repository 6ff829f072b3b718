// One group of incidents: what happened, what can be done about it, and its suspects on one time axis.
"use strict";

const MEMBERS_A_PAGE = 1000;
const FEWEST_LANE_POINTS = 16;

class GroupCard {
  /** `onShow` is called when `shown` has been renewed. */
  constructor(onShow) {
    this.onShow = onShow;
    this.loadGroup = newestOnly(() => this.#fetchGroup(), (found) => this.#showGroup(found));
    this.loadCharts = newestOnly(() => this.#fetchCharts(), (found) => this.#showCharts(found));
    this.head = el("div");
    this.lanes = new Lanes((range, dragged) => go({ ...rangeParts(range), ask: dragged ? 1 : null }));
    this.found = el("div.found");
    this.rest = el("div");
    this.body = el("div", this.found, this.lanes.node, this.rest);
    this.waiting = el("p.blank", "Loading charts…");
    this.card = el("section.card.incident", { hidden: true }, this.head, this.waiting, this.body);
    this.blank = el("section.card.empty", { hidden: true });
    this.suspects = new Suspects();
    this.node = el("div.stack", this.card, this.blank, this.suspects.node);
    this.shown = {};
    this.charted = {};
  }

  /** What is shown is out of reach from the moment that another group is chosen. */
  hold() {
    this.node.inert = this.shown.id !== address().group;
  }

  /** The head comes first, so that nobody waits for ten charts to acknowledge. */
  async refresh() {
    this.hold();
    await this.loadGroup();
    await this.loadCharts();
    this.suspects.refresh(this.charted.streams ?? []);
  }

  async #fetchGroup() {
    const { group: id } = address();
    const [, alone, number] = /^(incident-)?(\d{1,15})$/.exec(id ?? "") ?? [];
    const path = `v1/${alone ? "incidents" : "incident-groups"}/${number}`;
    const found = number && await api(path).catch(absent);
    if (!found) return { id };
    const group = asGroup(found);
    const members = alone ? async () => [await api(path)] : () => membersOf(number);
    const { windows } = isOpen(group) && !alone ? await api(`dashboard/groups/${number}/windows`) : { windows: [] };
    return { id, path, group, members, windows };
  }

  #showGroup(found) {
    const { id, path, group, members, windows } = found;
    if (id !== address().group) return;
    this.shown = found;
    this.onShow();
    this.hold();
    this.card.hidden = !group;
    this.blank.hidden = Boolean(group);
    this.body.hidden = this.charted.id !== id;
    this.waiting.hidden = !this.body.hidden;
    if (!group) {
      return refill(this.blank, el("p.muted", id ? "That group is no longer kept, or never existed." : "Choose a resolved group to see what happened."));
    }
    const openStreams = async () => (await members()).filter(isOpen).map(({ stream }) => stream);
    refill(this.head,
      el("div.head",
        el("div.title", el("h2", groupName(group)), el("p.muted", stateTags(group), stateText(group))),
        el("div.row.actions",
          addressedRange(address()) && button("", "Reset zoom", () => go({ ...rangeParts(null), ask: null })),
          isOpen(group) && acknowledgeButton(path, group),
          isOpen(group) && !group.muted && muteButton("", openStreams, shortcut("M")),
          group.suspects.some(canBeExpected) && expectedButton("", members, shortcut("E")),
          group.suspects.some(isExpected) && notExpectedButton(members))),
      el("dl.facts", facts(group).map(([name, text]) => el("div", el("dt", name), el("dd", text)))),
      windows.map(windowBanner),
      isOpen(group) && group.muted && !windows.length && el("p.banner", "Muted by its streams' own settings. Open a stream to unmute it."));
  }

  async #fetchCharts() {
    const { id, group } = this.shown;
    if (!group) return { id };
    const { all, search, ...parts } = address();
    const zoom = addressedRange(parts);
    let range = zoom ?? rangeAround(group);
    const wanted = group.suspects.map((incident, index) => incidentLane(incident, index, group));
    // A stream with few points an hour needs longer to show what is usual.
    for (const factor of zoom ? [] : [12, 12]) {
      const [lane] = await withCharts(wanted.slice(0, 1), range);
      if (lane?.chart?.points < FEWEST_LANE_POINTS) range = [range[1] - factor * (range[1] - range[0]), range[1]];
    }
    const lanes = await withCharts(wanted, range);
    const list = async (more) => (await memberPage(group.id, more).catch(absent))?.incidents ?? [];
    const listed = all && group.incidents > 1 ? await list() : null;
    const matching = search && group.incidents > lanes.length && !listed ? await list({ search }) : [];
    return { id, group, range, lanes, listed, matching };
  }

  #showCharts({ id, group, range, lanes, listed, matching }) {
    if (id !== this.shown.id) return;
    this.charted = { id, streams: lanes?.map(({ stream }) => stream) };
    if (!group) return;
    this.body.hidden = false;
    this.waiting.hidden = true;
    this.lanes.show(lanes, range);
    refill(this.rest,
      el("p.legend", legendKey("dot", "Alert"), legendKey("band", "Expected range"), legendKey("open", "Incident"),
        el("span.hint", `Times in ${zoneName()}. Drag to see what else went wrong.`)),
      group.incidents > 1 && el("p.more", button("link", listed ? "Hide the list" : listText(group.incidents), () => go({ all: listed ? null : 1 }), { key: "all" })),
      listed && memberTable(listed, range));
    // The search may have found a member that is not among those charted.
    const uncharted = matching.filter(({ id }) => !group.suspects.some((each) => each.id === id));
    refill(this.found, uncharted.length > 0 && [el("h3", "Found in this group, and not charted"), memberTable(uncharted, range)]);
  }
}

const memberPage = (group, more) => api("v1/incidents", { group, order: "asc", limit: MEMBERS_A_PAGE, ...more });
const listText = (count) => `List ${count > MEMBERS_A_PAGE ? "the first" : "all"} ${whole(Math.min(count, MEMBERS_A_PAGE))} incidents`;

async function membersOf(group, cursor) {
  const { incidents, next_cursor } = await memberPage(group, { cursor });
  return next_cursor ? [...incidents, ...await membersOf(group, next_cursor)] : incidents;
}

/** An incident that resolved before there were groups is shown as a group of one. */
function asGroup(found) {
  if (found.suspects) return found;
  const counts = { incidents: 1, open_incidents: Number(isOpen(found)), ongoing_incidents: Number(isOngoing(found)) };
  return { ...found, ...counts, id: `incident-${found.id}`, suspects: [found] };
}

function groupName({ incidents, labels, suspects: [first] }) {
  const shared = Object.entries(labels).map(([name, value]) => `${name} ${value}`).join(", ");
  if (incidents > 1 && shared) return `${whole(incidents)} incidents in ${shared}`;
  return (first?.stream ?? "Deleted streams") + (incidents > 1 ? ` and ${whole(incidents - 1)} more` : "");
}

function stateTags(group) {
  return [
    !isOpen(group) ? tag("resolved", "good") : !isOngoing(group) && tag("calm again", "good"),
    tag(group.severity, severityTone(group) || "still"),
    group.muted && tag("muted", "accent"),
  ];
}

function stateText(group) {
  const { incidents, ongoing_incidents: ongoing, accepted, suspects: [first] } = group;
  if (isOngoing(group)) return `In trouble ${durationText(group)}${ongoing < incidents ? `, with ${whole(ongoing)} of ${whole(incidents)} still in trouble` : ""}.`;
  if (isOpen(group)) return "It resolves by itself if it stays calm.";
  if (incidents > 1 && accepted) return `${whole(accepted)} of ${whole(incidents)} ended at a new normal.`;
  const endings = new Set(group.suspects.map(({ resolution }) => ENDINGS[resolution]));
  return first && [...endings].map(sentence).join(" ");
}

/** Pairs of a name and a text. */
function facts(group) {
  const { started, ended, suspects } = group;
  const [first] = suspects;
  const ofAny = (name) => suspects.find((each) => each[name]);
  const mark = group.acknowledgement ?? ofAny("acknowledged")?.acknowledged;
  const cause = first && [causeText(first), group.incidents > 1 && ` on ${first.stream}`, valueText(first) && `: ${valueText(first)}`];
  const { event } = ofAny("event") ?? {};
  const unanswered = group.muted ? "No, it was muted" : group.incidents > suspects.length ? "Not the group, nor any incident charted" : "By nobody";
  const { feedback } = suspects.find(isExpected) ?? {};
  return [
    ended && first && [group.incidents > 1 ? "Likeliest cause" : "What happened", cause],
    ["Began", instant(seconds(started))],
    ended && ["Ended", instant(seconds(ended))],
    ended && ["Lasted", exactly(seconds(ended) - seconds(started))],
    event && ["Event", `“${event.text}”, ${instant(seconds(event.time))}`],
    (mark || ended) && ["Acknowledged", mark ? markText(mark) : unanswered],
    feedback && ["Marked as expected", markText(feedback)],
  ].filter(Boolean);
}

function incidentLane(incident, index, group) {
  const { stream, field, started, ended, calm_since, resolution } = incident;
  const isOneOfMany = group.incidents > 1;
  const end = ended ?? calm_since;
  const note = [`${causeText(incident)} ${spanText(started, end)}`, valueText(incident), incident.event && eventText(incident)];
  const state = resolution ? ENDINGS[resolution].toLowerCase() : calm_since && "calm again";
  return {
    stream,
    field,
    incident,
    note: note.filter(Boolean).join(" · "),
    tags: isOneOfMany && [!index && tag("likeliest cause", "accent"), state && tag(state, "good"), incident.muted && !group.muted && tag("muted", "still")],
    marks: { began: [seconds(started), end ? seconds(end) : Infinity] },
    actions: [
      isOneOfMany && isOpen(incident) && !incident.muted && muteButton("quiet", () => [stream]),
      isOneOfMany && feedbackButton("quiet", incident),
      button("quiet.acts", "Retune", () => (location.hash = link({ stream, tune: 1 }))),
    ],
  };
}

function memberTable(members, range) {
  return el("div.scroll", table(["Stream", "Began", "Ended", "What", "Acknowledged"], members.map((each) => el("tr",
    el("td.why", el("a", { href: link({ stream: each.stream, ...rangeParts(range) }) }, each.stream)),
    el("td", instant(seconds(each.started))),
    el("td", each.ended ? instant(seconds(each.ended)) : each.calm_since ? "calm again" : "not yet"),
    el("td", [causeText(each), ENDINGS[each.resolution]?.toLowerCase(), each.muted && "muted"].filter(Boolean).join(", ")),
    el("td", each.acknowledged ? markText({ ...each.acknowledged, note: null }) : "no")))));
}

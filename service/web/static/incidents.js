// What is wrong now: the groups of incidents, and the chosen one with its suspects on one time axis.
"use strict";

const OPEN_GROUPS = 200;
const RESOLVED_GROUPS = 15;
const MEMBERS_A_PAGE = 1000;
const FEWEST_LANE_POINTS = 16;

class IncidentsView {
  /** `guard` runs a request and reports its failure. */
  constructor(guard) {
    this.loadList = newestOnly(() => this.#fetchList(), (found) => this.#showList(found));
    this.loadGroup = newestOnly(() => this.#fetchGroup(), (found) => this.#showGroup(found));
    const onQuery = (search, offset) => {
      amend(queryParts(search, offset));
      guard(this.loadList);
    };
    this.list = new PagedList("group", "Unacknowledged and critical first", onQuery,
      (group) => go({ group, ...rangeParts(null), ask: null, all: null }));
    this.summary = el("div.summary");
    this.head = el("div");
    this.lanes = new Lanes((range, dragged) => go({ ...rangeParts(range), ask: dragged ? 1 : null }));
    this.rest = el("div");
    this.card = el("section.card.incident", { hidden: true }, this.head, this.lanes.node, this.rest);
    this.blank = el("section.card.empty", { hidden: true });
    this.suspects = new Suspects();
    this.charted = [];
    this.windows = el("section.card.windows", { hidden: true });
    this.split = el("div.split", { hidden: true }, this.list.node, el("div.stack", this.card, this.blank, this.suspects.node));
    fill(byId("incidents"), this.summary, this.split, this.windows);
  }

  async refresh() {
    await this.loadList();
    await this.loadGroup();
    this.suspects.refresh(this.charted);
  }

  async #fetchList() {
    const [open, resolved, { incidents }, { windows }] = await Promise.all([
      api("v1/incident-groups", { status: "open", limit: OPEN_GROUPS }),
      api("v1/incident-groups", { status: "resolved", limit: PAGE_SIZE }),
      api("v1/incidents", { status: "open", order: "asc", limit: RESOLVED_GROUPS }),
      api("v1/maintenance"),
    ]);
    const urgency = (group) => 2 * !group.acknowledged + (group.severity === "critical");
    const alone = incidents.filter(({ group }) => group === null).map(groupOfOne);
    const groups = [...open.groups, ...alone].sort((a, b) => urgency(b) - urgency(a) || b.open_incidents - a.open_incidents);
    const lately = resolved.groups.sort((a, b) => seconds(b.ended) - seconds(a.ended)).slice(0, RESOLVED_GROUPS);
    return { open: groups, isCut: open.next_cursor !== null, resolved: lately, windows: windows.filter(({ active }) => active) };
  }

  #showList({ open, isCut, resolved, windows }) {
    if (!address().group && open.length) amend({ group: open[0].id });
    const { search = "", group: chosen } = address();
    const found = [...open, ...resolved].filter((group) => matches([groupName(group), ...group.suspects.map(({ stream }) => stream)].join(" "), search));
    const offset = addressedOffset(address()) < found.length ? addressedOffset(address()) : 0;
    this.list.show(found.slice(offset, offset + PAGE_SIZE).map(groupItem), { total: found.length, search, offset, chosen });
    this.split.hidden = !open.length && !resolved.length && !chosen;
    refill(this.summary, summaryOf(open, isCut));
    this.summary.classList.toggle("alone", this.split.hidden);
    this.windows.hidden = !windows.length;
    refill(this.windows, el("h3", "Muted now"), windows.slice(0, PAGE_SIZE).map((window) => el("div.head",
      el("div", el("span.name", windowScope(window)), el("small.muted", windowText(window))), unmuteButton(window))));
  }

  async #fetchGroup() {
    const { group: id, all, ...parts } = address();
    const [, alone, number] = /^(incident-)?(\d{1,15})$/.exec(id ?? "") ?? [];
    const path = `v1/${alone ? "incidents" : "incident-groups"}/${number}`;
    const found = number && await api(path).catch(absent);
    if (!found) return { id };
    const group = alone ? groupOfOne(found) : found;
    const members = async (status) => (alone ? [found] : membersOf(number, status));
    const zoom = addressedRange(parts);
    let range = zoom ?? rangeAround(group);
    const wanted = group.suspects.map((incident, index) => incidentLane(incident, index, group));
    // A stream with few points an hour needs longer to show what is usual.
    for (const factor of zoom ? [] : [12, 12]) {
      const [lane] = await withCharts(wanted.slice(0, 1), range);
      if (lane?.chart?.points < FEWEST_LANE_POINTS) range = [range[1] - factor * (range[1] - range[0]), range[1]];
    }
    const lanes = await withCharts(wanted, range);
    return { id, path, group, members, zoom, range, lanes, listed: all && !alone ? (await memberPage(number)).incidents : null };
  }

  #showGroup({ id, path, group, members, zoom, range, lanes, listed }) {
    this.charted = lanes?.map(({ stream }) => stream) ?? [];
    this.card.hidden = !group;
    this.blank.hidden = Boolean(group);
    if (!group) {
      return refill(this.blank, el("p.muted", id ? "That group is no longer kept, or never existed." : "Choose a resolved group to see what happened."));
    }
    const isOpen = group.status === "open";
    const count = group.open_incidents;
    const [first] = group.suspects;
    refill(this.head,
      el("div.head",
        el("div.title",
          el("h2", groupName(group)),
          el("p.muted",
            isOpen ? tag(group.severity, severityTone(group)) : tag("resolved", "good"),
            `Began ${moment(seconds(group.started))} · ${durationText(group)}`,
            isOpen && group.open_incidents < group.incidents && ` · ${whole(group.open_incidents)} still open`,
            group.accepted > 0 && ` · ${whole(group.accepted)} ended at a new normal`)),
        el("div.row.actions",
          zoom && button("", "Reset zoom", () => go({ ...rangeParts(null), ask: null })),
          isOpen && [
            acknowledgeButton(path, group.acknowledged),
            group.suspects.some(canBeExpected) && expectedButton("", count > 1 ? `${whole(count)} incidents` : `the incident on ${first.stream}`,
              async () => (await members("open")).filter(canBeExpected)),
            muteButton("", count > 1 ? `the streams of ${whole(count)} incidents` : first.stream,
              async () => [...new Set((await members("open")).map(({ stream }) => stream))]),
          ])));
    this.lanes.show(lanes, range);
    const more = group.incidents - lanes.length;
    refill(this.rest,
      el("p.legend", legendKey("dot", "Alert"), legendKey("band", "Expected range"), legendKey("open", "Incident"),
        el("span.hint", `Times in ${zoneName()}. Drag to see what else went wrong.`)),
      more > 0 && el("p.more", button("link", listed ? "Hide the list" : listText(group.incidents), () => go({ all: listed ? null : 1 }), { key: "all" })),
      listed && el("div.scroll", table(["Stream", "Began", "What"], listed.map((each) => el("tr",
        el("td.why", el("a", { href: link({ stream: each.stream, ...rangeParts(range) }) }, each.stream)),
        el("td", moment(seconds(each.started))),
        el("td", ENDINGS[each.resolution] ?? causeText(each)))))));
  }
}

const memberPage = (group, status, cursor) => api("v1/incidents", { group, status, cursor, order: "asc", limit: MEMBERS_A_PAGE });
const listText = (count) => `List ${count > MEMBERS_A_PAGE ? "the first" : "all"} ${whole(Math.min(count, MEMBERS_A_PAGE))} incidents`;

async function membersOf(group, status, cursor) {
  const { incidents, next_cursor } = await memberPage(group, status, cursor);
  return next_cursor ? [...incidents, ...await membersOf(group, status, next_cursor)] : incidents;
}

/** An incident that was opened before there were groups. */
function groupOfOne(incident) {
  const { id, status, acknowledged } = incident;
  const counts = { incidents: 1, open_incidents: Number(status === "open") };
  return { ...incident, ...counts, id: `incident-${id}`, acknowledged: Boolean(acknowledged), suspects: [incident] };
}

function groupName({ incidents, labels, suspects: [first] }) {
  const shared = Object.entries(labels).map(([name, value]) => `${name} ${value}`).join(", ");
  if (incidents > 1 && shared) return `${whole(incidents)} incidents in ${shared}`;
  return (first?.stream ?? "Deleted streams") + (incidents > 1 ? ` and ${whole(incidents - 1)} more` : "");
}

function groupItem(group) {
  const [first] = group.suspects;
  const item = { key: String(group.id), name: groupName(group) };
  const what = first && (group.incidents > 1 ? `Likeliest: ${shortName(first.stream, [])}` : causeText(first));
  if (group.status !== "open") {
    return { ...item, section: "Recently resolved", note: `${ENDINGS[first?.resolution] ?? "Ended"} ${ago(seconds(group.ended))}` };
  }
  const note = `${group.severity === "critical" ? "Critical" : "Warning"} ${durationText(group)} · ${what}`;
  return { ...item, section: "Open", note, tone: severityTone(group), tags: [group.acknowledged && "acknowledged"] };
}

function incidentLane(incident, index, group) {
  const { stream, field, started, ended, resolution } = incident;
  const isOneOfMany = group.incidents > 1;
  const note = [`${causeText(incident)} from ${moment(seconds(started))}`, valueText(incident),
    incident.last_alike && `last looked most like this at ${moment(seconds(incident.last_alike))}`,
    incident.event && `soon after “${incident.event.text}”`, incident.feedback?.note];
  return {
    stream,
    field,
    incident,
    note: note.filter(Boolean).join(" · "),
    tags: [isOneOfMany && !index && tag("likeliest cause", "accent"), resolution && tag(ENDINGS[resolution].toLowerCase(), "good")],
    marks: { began: [seconds(started), ended ? seconds(ended) : Infinity] },
    actions: [
      isOneOfMany && canBeExpected(incident) && expectedButton("quiet", `the incident on ${stream}`, () => [incident]),
      incident.feedback?.expected && takeBackButton("Not expected after all", `v1/incidents/${incident.id}/feedback`),
      isOneOfMany && !resolution && muteButton("quiet", stream, () => [stream]),
      button("quiet.acts", "Retune", () => (location.hash = link({ stream, tune: 1 }))),
    ],
  };
}

function summaryOf(open, isCut) {
  if (!open.length) return [el("i.key.good"), el("h1", "All quiet"), el("p.muted", "No incident is open.")];
  const incidents = open.reduce((sum, group) => sum + group.open_incidents, 0);
  const waiting = open.filter(({ acknowledged }) => !acknowledged).length;
  const state = !waiting ? "acknowledged" : waiting === open.length ? "not acknowledged" : `of which ${whole(waiting)} not acknowledged`;
  return [
    el(`i.key.${open.some(({ severity }) => severity === "critical") ? "bad" : "warm"}`),
    el("h1", `${isCut ? "Over " : ""}${counted(incidents, "open incident")}`),
    el("p.muted", `in ${counted(open.length, "group")}, ${state}.`,
      isCut && [" These are the newest; ", el("a", { href: link({ view: "streams" }) }, "Streams"), " lists them all."]),
  ];
}

function windowScope({ streams, match, stream }) {
  if (streams?.length) return streams[0] + (streams.length > 1 ? ` and ${whole(streams.length - 1)} more` : "");
  return [match, stream].filter(Boolean).join(" ") || "Every stream";
}

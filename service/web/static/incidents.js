// What is wrong now, and what was: the list of groups, and which of them shows.
"use strict";

const SEARCH_FRESH_SECONDS = 15; // A search may read every incident, so it is not repeated with each poll.
const UNATTENDED_MS = 60_000;
const UNCHOSEN = { from: null, to: null, ask: null, all: null };

class IncidentsView {
  /** `guard` runs a request and reports its failure. */
  constructor(guard) {
    this.loadList = newestOnly(() => this.#fetchList(), (found) => this.#showList(found));
    const reload = afterTyping(() => guard(() => this.refresh()));
    const onQuery = (search, offset) => {
      amend(queryParts(search, offset));
      reload();
    };
    this.list = new PagedList("group", "", onQuery, (group) => this.#choose(group));
    this.days = { since: "From", until: "To" };
    for (const [name, label] of Object.entries(this.days)) {
      const input = el("input", { type: "date", max: "9999-12-31" });
      input.oninput = () => {
        amend({ [name]: input.value, page: null });
        reload();
      };
      this.days[name] = labelled(label, input);
    }
    this.dates = el("details.dates", el("summary", "Dates"), el("div.pair", Object.values(this.days)));
    this.list.input.after(this.dates);
    this.summary = el("div.summary");
    this.group = new GroupCard(() => this.#follow());
    this.windows = el("section.card.windows", { hidden: true });
    this.split = el("div.split", { hidden: true }, this.list.node, this.group.node);
    fill(byId("incidents"), this.summary, this.split, this.windows);

    Object.assign(this, { changes: 0, touched: -Infinity, watched: {} });
    addEventListener("changed", () => this.changes++);
    for (const input of ["pointerdown", "pointermove", "keydown", "wheel"]) addEventListener(input, () => (this.touched = performance.now()));
  }

  async refresh() {
    this.#watch();
    if (address().group) await Promise.all([this.loadList(), this.group.refresh()]);
    else await this.loadList().then(() => this.group.refresh());
  }

  #choose(group) {
    go({ group, ...UNCHOSEN });
    this.#watch();
    this.group.hold();
  }

  /** Each choice starts afresh, even of a group that showed before. News is what the list did not have then. */
  #watch() {
    const { group: id } = address();
    if (id !== this.watched.id) this.watched = { id };
    this.watched.newest ??= this.state?.newest;
  }

  async #fetchList() {
    const query = addressedQuery();
    const { search, offset } = query;
    const isSearch = Boolean(search || query.start || query.end);
    const version = [this.changes, Math.floor(now() / SEARCH_FRESH_SECONDS)];
    const [first, found, { windows }] = await Promise.all([
      api("dashboard/groups", isSearch ? { limit: 1 } : query),
      isSearch && kept("dashboard/groups", query, version).catch((error) => absent(error) ?? { groups: [], refusal: failure(error) }),
      api("v1/maintenance"),
    ]);
    // Someone has typed on, and this answer would put the old text back in the box.
    if (JSON.stringify(query) !== JSON.stringify(addressedQuery())) return this.#fetchList();
    return { ...first, ...found, now: first.now, search, offset, isSearch, windows: windows.filter(({ active }) => active) };
  }

  #showList({ groups, now: state, isSearch, windows, ...page }) {
    Object.assign(this, { state, isSearch });
    if (!address().group && state.first && !isSearch) amend({ group: state.first });
    this.#watch();
    const parts = address();
    for (const [name, { control }] of Object.entries(this.days)) {
      if (control !== document.activeElement) control.value = parts[name] ?? "";
      this.dates.open ||= Boolean(control.value);
    }
    this.list.show(groups.map(asGroup).map(groupItem), { ...page, chosen: parts.group, filter: [parts.since, parts.until] });
    this.split.hidden = !groups.length && !isSearch && !page.offset && !parts.group;
    this.#showSummary();
    this.windows.hidden = !windows.length;
    refill(this.windows, el("h3", "Muted now"), windows.slice(0, PAGE_SIZE).map(windowRow));
    this.#follow();
  }

  #showSummary() {
    const { state } = this;
    refill(this.summary, summaryOf(state),
      this.#hasNews() && button("link", "A new group has opened. Show the most urgent", () => this.#choose(state.first)));
    this.summary.classList.toggle("alone", this.split.hidden);
  }

  /** Whether a group has opened since the one that shows was chosen, and that one is over. */
  #hasNews() {
    const { id, group } = this.group.shown;
    const isOver = id === this.watched.id && id === address().group && !(group && isOngoing(group));
    return Boolean(id) && isOver && this.state.newest > this.watched.newest && String(this.state.first) !== id;
  }

  /** A page that is left open moves on to what is wrong. One that someone is working in stays. */
  #follow() {
    const { state, group: { shown: { id, group } } } = this;
    if (!id || id !== address().group) return;
    const isOver = !(group && isOngoing(group));
    this.#watch();
    this.watched.isLookingBack ??= isOver;
    if (!state) return;
    this.#showSummary();
    if (!isOver || this.isSearch || isAsking()) return;
    const isUnattended = performance.now() - this.touched > UNATTENDED_MS;
    const hasEnded = !this.watched.isLookingBack && !(group && isOpen(group));
    const isWrongElsewhere = state.unanswered + state.acknowledged > 0 && String(state.first) !== id;
    if (this.#hasNews() ? isUnattended || hasEnded : isUnattended && hasEnded && isWrongElsewhere) this.#choose(state.first);
  }
}

function addressedQuery() {
  const { search = "", since, until } = address();
  return { search, start: isoTime(dayStart(since)), end: isoTime(dayStart(until, 1)), offset: addressedOffset(address()), limit: PAGE_SIZE };
}

function groupItem(group) {
  const [first] = group.suspects;
  const item = { key: String(group.id), name: groupName(group), tags: [group.muted && "muted", group.acknowledged && "acknowledged"] };
  const cause = first && (group.incidents > 1 ? `Likeliest: ${shortName(first.stream, [])}` : causeText(first));
  const event = group.suspects.find((each) => each.event)?.event;
  const note = (when) => [when, cause, event && `after “${clipped(event.text)}”`].filter(Boolean).join(" · ");
  if (!isOpen(group)) {
    const [started, ended] = [group.started, group.ended].map(seconds);
    return { ...item, section: "Resolved", note: note(`${moment(started)}, for ${lasting(ended - started)}`), tags: [...item.tags, first && isExpected(first) && "expected"] };
  }
  if (!isOngoing(group)) return { ...item, section: "Calm again", note: note(`Began ${ago(seconds(group.started))}`) };
  return { ...item, section: "Still wrong", note: note(`${group.severity === "critical" ? "Critical" : "Warning"} ${durationText(group)}`), tone: severityTone(group) };
}

function summaryOf({ groups, incidents, unanswered, acknowledged, muted, calm, isCritical }) {
  if (!groups) return [el("i.key.good"), el("h1", "All quiet"), el("p.muted", "No incident is open.")];
  const states = Object.entries({ "not acknowledged": unanswered, acknowledged, muted, "calm again": calm }).filter(([, count]) => count);
  const told = states.length > 1 ? `: ${states.map(([state, count]) => `${whole(count)} ${state}`).join(", ")}` : `, ${states[0][0]}`;
  return [
    el(`i.key.${isCritical ? "bad" : unanswered + acknowledged ? "warm" : "still"}`),
    el("h1", counted(incidents, "open incident")),
    el("p.muted", `in ${counted(groups, "group")}${told}.`),
  ];
}

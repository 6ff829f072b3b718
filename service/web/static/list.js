// A searchable list, a page at a time, whose rows keep still while someone is about to pick one.
"use strict";

const PAGE_SIZE = 50;
const TOUCH_HOLD_MS = 3000;

class PagedList {
  /** `onQuery` gets the search and the offset; `onChoose` gets an item's key. */
  constructor(noun, caption, onQuery, onChoose) {
    Object.assign(this, { noun, caption, onQuery, onChoose, items: [], touched: -Infinity });
    const label = `Search ${noun}s`;
    this.input = el("input", { type: "search", placeholder: label, ariaLabel: label, ariaKeyShortcuts: "/" });
    this.input.oninput = () => onQuery(this.input.value.trim(), 0);
    this.note = el("p.caption");
    this.foot = el("div.foot");
    this.rows = el("div.rows");
    this.rows.onpointerdown = this.rows.onpointermove = ({ pointerType }) => {
      if (pointerType === "touch") this.touched = performance.now();
      else this.isPointedAt = true;
    };
    this.rows.onpointerleave = () => (this.isPointedAt = false);
    this.rows.onkeydown = (event) => this.#step(event);
    this.node = el("aside.card.list", this.input, this.note, this.rows, this.foot);
  }

  /**
   * Each item has key, name, note and tone, and perhaps tags and a section, which heads the first of its kind.
   * A list that is too long to count gives `hasMore` in place of `total`. `filter` is whatever else it is searched by.
   */
  show(fresh, { total, hasMore, search, filter, offset, chosen, refusal }) {
    const query = JSON.stringify([search, filter, offset]);
    const inUse = this.isPointedAt || this.rows.querySelector(":focus-visible") || performance.now() - this.touched < TOUCH_HOLD_MS;
    const isHeld = inUse && query === this.query;
    if (query !== this.query) this.rows.scrollTo(0, 0);
    if (this.input.value.trim() !== search && (document.activeElement !== this.input || query !== this.query)) this.input.value = search;
    this.query = query;
    this.items = isHeld ? inPlace(this.items, fresh) : fresh;
    const isBehind = this.items.some((item, index) => item.key !== fresh[index]?.key);
    refill(this.note, isBehind ? "The order is held while you choose" : this.caption);
    const names = this.items.map(({ name }) => name);
    // The whole list is one stop for Tab, and the arrows move within it.
    const stop = [this.rows.querySelector(":focus")?.dataset.key, chosen, this.items[0]?.key].find((key) => this.items.some((item) => item.key === key));
    refill(this.rows, this.items.map((item, index) => [
      item.section !== this.items[index - 1]?.section && el("h3", item.section),
      this.#row(item, shortName(item.name, names), item.key === chosen, item.key === stop),
    ]));
    this.#showFoot(search, offset, offset + fresh.length, total, hasMore ?? offset + fresh.length < total, refusal);
  }

  #step(event) {
    const rows = [...this.rows.querySelectorAll(".entry")];
    const at = rows.indexOf(event.target);
    const next = rows[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: rows.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  }

  #row({ key, name, note, tone = "", tags = [] }, short, isChosen, isStop) {
    const properties = { key, title: name, tabIndex: isStop ? 0 : -1, ariaCurrent: isChosen ? "true" : null, onclick: () => this.onChoose(key) };
    return el("button.entry", properties,
      el(`i.key.${tone || "calm"}`),
      el("span.name", short),
      el("small", el(tone ? `span.${tone}-text` : "span.muted", note), tags.filter(Boolean).map((text) => tag(text, "plain"))));
  }

  #showFoot(search, offset, last, total, hasMore, refusal) {
    const isPaged = offset > 0 || hasMore;
    const count = total === undefined && hasMore ? `over ${counted(last, this.noun)}` : counted(total ?? last, this.noun);
    const range = isPaged ? `${whole(offset + 1)}–${whole(last)} of ` : "";
    const pager = (text, ariaLabel, can, to) => button("", text, can ? () => this.onQuery(search, to) : null, { ariaLabel });
    refill(this.foot,
      el("span.muted", { role: "status" }, refusal ?? (last > offset ? range + count : `No ${this.noun} matches.`)),
      isPaged && el("div.buttons",
        pager("‹", "Previous page", offset > 0, Math.max(0, offset - PAGE_SIZE)),
        pager("›", "Next page", hasMore, offset + PAGE_SIZE)));
  }
}

/** The fresh items in the old ones' places, and new ones after them. */
function inPlace(old, fresh) {
  const left = new Map(fresh.map((item) => [item.key, item]));
  const kept = old.map((item) => ({ ...(left.get(item.key) ?? item), section: item.section }));
  for (const { key } of old) left.delete(key);
  return [...kept, ...left.values()].slice(0, PAGE_SIZE);
}

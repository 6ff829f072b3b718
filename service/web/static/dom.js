// Building elements. Text enters the page only as text nodes, never as HTML.
"use strict";

const byId = (id) => document.getElementById(id);

/** `el("a.big", {href}, "text", child)`; null and false children are left out. */
function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (parts[0]?.constructor === Object) {
    const { key, ...properties } = parts.shift();
    if (key !== undefined) node.dataset.key = key;
    Object.assign(node, properties);
  }
  return fill(node, ...parts);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

/** Like `fill`, but edits in place, so that focus, scrolling and a click under way all survive. */
function refill(node, ...children) {
  const focused = node.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.dataset.key;
  patchChildren(node, fill(document.createElement("div"), ...children));
  if (!focused || (focused.isConnected && focused.dataset.key === key)) return;
  const same = key && [...node.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  // Never the button that took its place: a second Enter would do something else.
  (same || Object.assign(node, { tabIndex: -1 })).focus({ preventScroll: true });
}

/** A child with a key stays the same element when its neighbours come and go. */
function patchChildren(node, wanted) {
  const children = [...wanted.childNodes];
  const keyOf = (child) => child.dataset?.key;
  const keys = new Set(children.map(keyOf).filter(Boolean));
  children.forEach((child, index) => {
    const twin = keyOf(child) && [...node.childNodes].slice(index).find((each) => keyOf(each) === keyOf(child));
    while (twin && node.childNodes[index] !== twin) node.childNodes[index].remove();
    const old = node.childNodes[index];
    if (!old) node.append(child);
    else if (!twin && keys.has(keyOf(old))) old.before(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old.nodeType !== Node.TEXT_NODE) patch(old, child);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (node.childNodes.length > children.length) node.lastChild.remove();
}

function patch(node, wanted) {
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) === value) continue;
    if (name === "style") node.style.cssText = value; // The page's policy refuses it as an attribute.
    else node.setAttribute(name, value);
  }
  node.onclick = wanted.onclick;
  patchChildren(node, wanted);
}

function reveal(node) {
  node.scrollIntoView({ block: "nearest", behavior: matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth" });
}

/** One that cannot be used keeps its focus, which `disabled` would drop. */
function button(spec, text, onclick, more = {}) {
  return el(`button.${spec}`, { type: "button", key: text, onclick, ariaDisabled: onclick ? null : "true", ...more }, text);
}

function meter(share, tone = "") {
  const bar = el("span");
  bar.style.width = `${(100 * Math.min(1, Math.max(0, share))).toFixed(1)}%`;
  return el(`span.meter.${tone}`, bar);
}

const tile = (label, value, tone = "") => el("div.tile", el("span.muted", label), el(`strong.${tone}`, value));
const tag = (text, tone = "") => el(`span.tag.${tone}`, text);
const legendKey = (kind, text) => el("span", el(`i.key.${kind}`), text);

function table(headings, rows) {
  const head = headings.map((text) => el("th", { scope: "col" }, text));
  // A narrow screen has no heading row, so cells carry their own.
  for (const cell of rows.flatMap((row) => [...row.cells].slice(1))) {
    if (!cell.matches(".why")) cell.dataset.label = headings[cell.cellIndex];
  }
  return el("table", el("thead", el("tr", head)), el("tbody", rows));
}

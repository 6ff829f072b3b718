// The keyboard's short ways to the actions.
"use strict";

/** The properties of a control that this key reaches from anywhere on the page. */
const shortcut = (key) => ({ ariaKeyShortcuts: key, title: `Key: ${key}` });

const usable = (selector) => [...document.querySelectorAll(selector)].find((each) => each.checkVisibility() && !each.closest("[inert]"));

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select, textarea");
  if (isTyping || isAsking() || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const control = usable(`[aria-keyshortcuts="${CSS.escape(event.key.toUpperCase())}"]`);
  if (!control) return;
  event.preventDefault();
  control.focus();
  control.click();
});

byId("skip").onclick = () => (usable("main :is(.incident, .detail) button.acts") ?? usable("main :is(a, button, input)"))?.focus();

// Making a change, asking first where that is needed, and saying how it went.
"use strict";

const TOAST_MS = 6000;
let toastTimer;

function toast(text, tone = "") {
  clearTimeout(toastTimer);
  fill(byId("toast"), el(`p.${tone}`, text));
  toastTimer = setTimeout(() => fill(byId("toast")), (tone ? 3 : 1) * TOAST_MS);
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");
const isAsking = () => Boolean(document.querySelector("dialog[open]"));

/** Words an ApiError, and throws any other. A request that timed out may yet be carried out. */
function failure(error) {
  if (!(error instanceof ApiError)) throw error;
  return error.status ? sentence(error.message) : "The server did not answer, so this may not have been done.";
}

async function act(work, done) {
  try {
    await work();
    if (done) toast(done);
  } catch (error) {
    toast(failure(error), "bad");
  }
  dispatchEvent(new Event("changed"));
}

/** Asks first. `work` gets the form's data and the button, and gives what to say. A refusal stays in the dialog. */
function confirmThen({ title, text, fields, verb, cancel = "Cancel" }, work) {
  if (isAsking()) return;
  const refusal = el("p.banner.bad", { role: "alert", hidden: true });
  const submit = el("button.primary", verb);
  const form = el("form.stack", el("h2", title), el("p.muted", text), fields, refusal,
    el("div.row.ends", button("", cancel, () => dialog.close()), submit));
  const dialog = el("dialog.card", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  // A browser submits on Enter in a text box, but not in a menu.
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !event.target.matches("select:not(:open)")) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    try {
      toast(await work(new FormData(form), submit));
      dialog.close();
    } catch (error) {
      Object.assign(refusal, { hidden: false, textContent: failure(error) });
      if (!dialog.open) toast(refusal.textContent, "bad");
      Object.assign(submit, { ariaDisabled: null, textContent: verb });
    }
    dispatchEvent(new Event("changed"));
  };
  document.body.append(dialog);
  dialog.showModal();
}

const labelled = (label, control) => el("label.field", el("span", label), control);
const choice = (name, options) => el("select", { name }, Object.entries(options).map(([value, text]) => new Option(text, value)));
const tick = (properties, ...label) => el("label.tick", el("input", { type: "checkbox", ...properties }), el("span", label));
const noteField = () => labelled("Note", el("input", { name: "note", placeholder: "optional", maxLength: 200, autocomplete: "off" }));

// Scoring a file that is dropped anywhere on the page, or chosen.
"use strict";

const DOWNLOADS = { scores: ["Download scores", "-scores.csv"], report: ["Download report", "-report.html"] };

/** `lock` is called when the server wants its key. */
function watchUploads(lock) {
  const form = byId("upload");
  const state = byId("upload-state");
  let file = null;
  let running = null;
  let columns = null; // Those ticked; null leaves the choice to the server.
  let isOutdated = false; // Whether the file has changed on disk since it was chosen.

  const say = (className, text) => Object.assign(state, { hidden: !text, className, textContent: text });

  const boxes = () => [...byId("column-boxes").querySelectorAll("input")];
  const namedElsewhere = () => ["time_column", "stream_column", "category"].map((name) => form.elements[name].value);

  function options() {
    const given = Object.fromEntries(new FormData(form));
    // Commas and spaces occur in such words, as in -999,0 and No Data.
    const missing = given.missing.split(";").map((word) => word.trim());
    return { ...given, name: file.name, missing, value_column: columns?.length === 0 ? given.category : columns ?? given.value_column };
  }

  /** The server drops a request that was abandoned, so the newest never waits long. */
  async function score() {
    running?.abort();
    if (columns?.length === 0 && !form.elements.category.value) {
      Object.assign(fill(byId("scored")), { ariaBusy: null });
      return say("banner", "Tick at least one of “Columns to score”.");
    }
    const { signal } = (running = new AbortController());
    const [sent, body] = [options(), file];
    say("banner", `Scoring ${file.name}…`);
    byId("scored").ariaBusy = "true";
    for (const field of form.elements) field.ariaInvalid = null;
    const result = await api("dashboard/score", sent, { method: "POST", body, signal }).catch((error) => error);
    if (signal.aborted) return;
    byId("scored").ariaBusy = null;
    if (result instanceof Error) {
      fill(byId("scored"));
      return refuse(result, body);
    }
    say("", "");
    offer(result);
    const sheet = result.sheets.length > 1 ? `-${result.sheet}` : "";
    const buttons = Object.entries(DOWNLOADS).map(([as, [text, ending]]) => button("", text, () => download({ ...sent, as }, body, sheet + ending)));
    showFile(byId("scored"), result, el("div.row.actions", buttons), (stream) => chartOf({ ...sent, stream: JSON.stringify(stream) }, body, signal));
  }

  async function chartOf(parameters, body, signal) {
    try {
      return (await api("dashboard/score", parameters, { method: "POST", body, signal })).streams[0];
    } catch (error) {
      if (!signal.aborted) await refuse(error, body);
      return null;
    }
  }

  /** The server keeps nothing, so it scores the file again. */
  async function download(parameters, body, ending) {
    say("banner", "Preparing the download…");
    try {
      const reply = await request("dashboard/score", parameters, { method: "POST", body, signal: null });
      const href = URL.createObjectURL(await reply.blob().catch(unanswered));
      el("a", { href, download: body.name.replace(/\.[^.]*$/, "") + ending }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      say("", "");
    } catch (error) {
      refuse(error, body);
    }
  }

  async function refuse(error, body) {
    if (error.status === 401) return say("", "") && lock();
    // A browser will not read a file that has changed since it was chosen, and fails as if the server were down.
    const isUnreadable = error.status === 0 && await body.slice(0, 1).arrayBuffer().then(() => false, () => true);
    if (body !== file) return;
    isOutdated = isUnreadable;
    if (isOutdated) return say("banner bad", `${file.name} was saved again, moved or cannot be opened. Choose it again: your options will stay.`);
    say("banner bad", `${file.name}: ${error.message}.`);
    const field = form.elements.namedItem(error.field ?? "");
    if (!field) return;
    byId("reading").open = true;
    Object.assign(field, { ariaInvalid: "true" }).focus();
  }

  function offer({ sheets, columns: all, numeric, scored }) {
    // A column that was unticked may be taken for the time or the stream, and must still be there to tick again.
    const unticked = columns ? boxes().map(({ value }) => value).filter((name) => !namedElsewhere().includes(name)) : [];
    const offered = all.filter((name) => numeric.includes(name) || unticked.includes(name));
    fill(byId("sheet-names"), sheets.map((name) => new Option(name)));
    fill(byId("column-names"), all.map((name) => new Option(name)));
    byId("columns").hidden = offered.length < 2;
    refill(byId("column-boxes"), offered.map((value) =>
      el("label.chip", el("input", { type: "checkbox", value }), /^\d+$/.test(value) ? `Column ${value}` : value)));
    for (const box of boxes()) box.checked = scored.includes(box.value);
  }

  function take(files) {
    if (!files.length) return;
    location.hash = "view=file";
    if (files.length > 1) return say("banner bad", "Drop one file at a time; `colonnade score` takes many.");
    const isSame = isOutdated && files[0].name === file.name;
    [file, isOutdated] = [files[0], false];
    byId("chooser").value = ""; // Or choosing the same file again would be no change.
    if (!isSame) forgetOptions();
    fill(byId("scored"));
    score();
  }

  /** The last file's options would misread another. */
  function forgetOptions() {
    const sensitivity = form.elements.sensitivity.value;
    form.reset();
    form.elements.sensitivity.value = sensitivity;
    columns = null;
    byId("columns").hidden = true;
  }

  form.onchange = ({ target }) => {
    if (target.type === "file") return take([...target.files]);
    if (target.type === "checkbox") {
      columns = boxes().filter(({ checked }) => checked).map(({ value }) => value);
      form.elements.value_column.value = "";
    } else if (["sheet", "value_column", "header_line", "separator", "encoding"].includes(target.name)) {
      columns = null;
    }
    columns &&= columns.filter((name) => !namedElsewhere().includes(name));
    if (file) score();
  };
  form.onsubmit = (event) => event.preventDefault();
  const dragging = (on) => document.body.classList.toggle("dragging", on);
  addEventListener("dragover", (event) => {
    event.preventDefault();
    dragging(event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", () => dragging(false));
  addEventListener("drop", (event) => {
    event.preventDefault();
    dragging(false);
    take([...event.dataTransfer.files]);
  });
}

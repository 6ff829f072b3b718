// A scored file, as the report and the dashboard show it.
"use strict";

const PAPER_CHARTS = 1000; // Each is a canvas, and all are in memory at once.

/** `fetchChart` gets the id of a stream that was left uncharted, and gives its chart, or null if that fails. */
function showFile(parent, file, actions = null, fetchChart = null) {
  const all = [...file.streams, ...file.uncharted.map(([id, alertCount, score]) => ({ id, alertCount, highest: score === null ? null : { score } }))];
  const items = all.map(fileItem);
  let place = { chosen: "0", search: "", offset: 0, zoom: null };
  const update = (changes) => {
    place = { ...place, ...changes };
    const found = items.filter(({ name }) => matches(name, place.search));
    list.show(found.slice(place.offset, place.offset + PAGE_SIZE), { ...place, total: found.length });
    const stream = all[place.chosen];
    [detail.node.hidden, absence.hidden] = [!stream.x, Boolean(stream.x)];
    if (stream.x) return showScored(detail, file, stream, place);
    const why = fetchChart ? "It could not be charted. Choose it again to retry."
      : `This report charts only the ${file.streams.length} streams that scored highest. The scores that colonnade score writes hold every point of this one.`;
    refill(absence, el("h2", stream.id), el("p", items[place.chosen].note), el("p.muted", { role: "status" }, stream.isLoading ? "Charting it…" : why));
  };
  const choose = async (chosen) => {
    const stream = all[chosen];
    const isWanted = fetchChart && !stream.x && !stream.isLoading;
    if (isWanted) stream.isLoading = true;
    update({ chosen, zoom: null, fields: [] });
    if (!isWanted) return;
    Object.assign(stream, await fetchChart(stream.id), { isLoading: false });
    update({});
  };
  const detail = new StreamDetail((zoom, { alert, fields = place.fields }) => update({ zoom, fields, picked: alert }), (fields) => update({ fields }));
  const absence = el("section.card.stack.uncharted");
  const list = new PagedList("stream", "Highest score first", (search, offset) => update({ search, offset }), choose);

  const several = file.streamCount > 1;
  const streams = several ? ` of ${counted(file.streamCount, "stream")}` : "";
  const cut = file.uncharted.length > 0 && !fetchChart;
  const summary = `${counted(file.alertCount, "alert")} in ${counted(file.points, "row")}${streams}.`;
  const notes = el("details.card", { open: file.notes.length <= 6 },
    el("summary", "How the data was read"),
    el("ul", file.notes.map((note) => el("li", note))));
  const paper = el("div.paper");
  fill(parent, el("div.stack",
    el("div.head",
      el("div", el("h1", file.title, file.sheet !== null && el("span.muted", `, sheet ${file.sheet}`)), el("p.muted", summary, cut && ` The ${file.streams.length} that scored highest are charted.`)),
      actions),
    el("div.screen", several ? el("div.split", list.node, el("div", detail.node, absence)) : detail.node),
    file.evaluation && evaluationCard(file.evaluation),
    file.notes.length > 0 && notes,
    paper));
  detail.title.hidden = file.streams[0].id.endsWith(file.title);
  update({});

  // Paper has no list to choose from, so it gets every stream and field.
  onbeforeprint = () => {
    document.documentElement.classList.add("printing");
    notes.open = true;
    for (const chart of file.streams) {
      const sheet = new StreamDetail(() => {});
      paper.append(sheet.node);
      showScored(sheet, file, chart, { hint: "", fieldCharts: Math.max(FIELD_CHARTS, PAPER_CHARTS / file.streams.length) });
    }
  };
  onafterprint = () => {
    document.documentElement.classList.remove("printing");
    fill(paper);
  };
}

function evaluationCard({ summary, rows: [headings, ...rows] }) {
  return el("section.card.evaluation",
    el("h3", `Against the labels: ${summary}`),
    el("div.scroll", table(headings, rows.map((row) => el("tr", row.map((cell) => el("td", cell)))))));
}

function showScored(detail, file, chart, place) {
  const scored = chart.points - chart.missing;
  const why = `Alerts start after ${chart.warmUpPoints} points, and this stream has ${whole(scored)}.`;
  detail.show(chart, {
    hint: "Drag to zoom.",
    ...file,
    ...place,
    limits: [chart.x[0], chart.x.at(-1)],
    notice: !chart.highest && warmUpNotice(Math.min(1, scored / chart.warmUpPoints), why),
    tiles: [
      tile("Alerts", whole(chart.alertCount), chart.alertCount ? "bad-text" : ""),
      chart.labelled && tile("Events found", foundText(chart.labelled)),
      tile("Highest score", scoreText(chart.highest?.score)),
      tile("Points", whole(chart.points)),
      tile("Missing", whole(chart.missing)),
    ],
  });
}

const foundText = (events) => `${whole(events.filter(({ isFound }) => isFound).length)} of ${whole(events.length)}`;

function fileItem({ id, highest, alertCount, labelled }, index) {
  const item = { key: String(index), name: id };
  if (!highest) return { ...item, note: "Too short to judge", tone: "warm" };
  const note = `${alertCount ? counted(alertCount, "alert") : "No alerts"} · highest score ${scoreText(highest.score)}`;
  const found = labelled?.length ? ` · ${foundText(labelled)} found` : "";
  return { ...item, note: note + found, tone: alertCount ? "bad" : "" };
}

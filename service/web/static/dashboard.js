// Starts the dashboard: which view shows, the API key, and the loops that keep it fresh.
"use strict";

const POLL_MS = 2000;
const REST_FACTOR = 4; // After a slow round, rest this many times as long, to spare the server.
const PATIENCE_MS = { status: 3000, view: 10_000 };
const RATE_SAMPLES = 15;
const TITLES = { incidents: "Incidents", streams: "Streams", maintenance: "Maintenance", workers: "Workers", file: "Score a file" };

const views = new Map([["incidents", new IncidentsView(guard)], ["streams", new LiveView(guard)], ["maintenance", new MaintenanceView()]]);
const faults = { status: "", view: "" };
let locked = false;
let isEmpty = false;
let samples = [];
let heard = null;

function currentView() {
  return Object.hasOwn(TITLES, viewOf(location.hash)) ? viewOf(location.hash) : "incidents";
}

function layOut() {
  const view = currentView();
  const isIntroduced = isEmpty && ["incidents", "streams"].includes(view) && !address().stream;
  byId("sign-in").hidden = !locked;
  byId("no-streams").hidden = locked || !isIntroduced;
  for (const name of Object.keys(TITLES)) byId(name).hidden = locked || isIntroduced || name !== view;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
    // Streams comes back as it was left. Incidents always opens on what is wrong now.
    if (view === "streams" && tab.ariaCurrent) tab.href = location.hash;
  }
  showName();
  document.title = `${(view === "streams" && address().stream) || TITLES[view]} · Colonnade`;
}

function showFault(part, text) {
  faults[part] = text;
  const fault = faults.status || faults.view;
  byId("trouble").hidden = !fault;
  refill(byId("trouble"), fault);
}

function showOutage(part, message) {
  const since = heard ? ` What you see is from ${placeFormat(true)(heard)}.` : "";
  showFault(part, `Not up to date: ${message}.${part === "status" ? since : ""} Trying again…`);
  if (part === "status") refill(byId("health"), el("i.key.bad"), "Offline");
}

/** Runs requests, and says so when they fail or hang. */
async function guard(requests, part = "view") {
  const lateness = part === "status" ? "the server does not answer" : "the server is slow to answer";
  const watchdog = setTimeout(() => showOutage(part, lateness), PATIENCE_MS[part]);
  try {
    showFault(part, (await requests()) ?? "");
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401 || (error.code === "forbidden" && part === "status")) lock();
    else showOutage(part, error.message);
  } finally {
    clearTimeout(watchdog);
    layOut();
  }
}

function lock() {
  if (locked) return;
  locked = true;
  for (const part of Object.keys(faults)) showFault(part, "");
  refill(byId("health"), el("i.key.bad"), "Locked");
  byId("key-refused").hidden = !sessionStorage.getItem(KEY_ITEM);
  sessionStorage.removeItem(KEY_ITEM);
  layOut();
  byId("key").focus();
}

/** Points a second over the last polls; null until there are two. */
function pointRate(points) {
  if (points < samples.at(-1)?.points) samples = []; // The server restarted.
  samples = [...samples.slice(1 - RATE_SAMPLES), { points, time: performance.now() / 1000 }];
  const elapsed = samples.at(-1).time - samples[0].time;
  return elapsed > 1 ? (points - samples[0].points) / elapsed : null;
}

function firstPointCommand() {
  const key = sessionStorage.getItem(KEY_ITEM) ? '  -H "Authorization: Bearer $COLONNADE_API_KEY" \\\n' : "";
  const url = new URL("v1/streams/cpu/points", location.href);
  return `curl ${url} \\\n${key}  -d '{"points": [{"value": 41.5}]}'`;
}

const checkServer = () => guard(async () => {
  const [status, { mayChange }] = await Promise.all([api("v1/status"), api("dashboard/access")]);
  document.body.classList.toggle("read-only", !mayChange);
  byId("only-reads").hidden = mayChange;
  const rate = pointRate(status.points_scored);
  [heard, isEmpty] = [now(), status.streams === 0];
  refill(byId("first-point"), firstPointCommand());
  showHealth(status, rate);
  showWorkers(status, rate);
  return status.ready ? "" : `The server is not ready: ${status.problems.join("; ")}.`;
}, "status");

const refreshView = () => guard(async () => views.get(currentView())?.refresh());

async function poll(work, restFactor) {
  const began = performance.now();
  try {
    if (!document.hidden && !locked) await work();
  } finally {
    const rest = Math.min(15 * POLL_MS, Math.max(POLL_MS, restFactor * (performance.now() - began)));
    setTimeout(poll, faults.view ? POLL_MS : rest, work, restFactor);
  }
}

function refreshAll() {
  layOut();
  if (!locked && !document.hidden) [checkServer, refreshView].forEach((work) => work());
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY_ITEM, byId("key").value.trim());
  byId("key").value = "";
  locked = false;
  refreshAll();
};
for (const news of ["hashchange", "changed", "visibilitychange"]) addEventListener(news, refreshAll);
watchUploads(lock);
layOut();
poll(checkServer, 0);
poll(refreshView, REST_FACTOR);

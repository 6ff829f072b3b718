// Requests to the server. Paths are relative, so the dashboard also works under a proxy's prefix.
"use strict";

const KEY_ITEM = "colonnade-api-key";
const TIMEOUT_MS = 30_000;
const TYPING_PAUSE_MS = 250;
const REPLIES_KEPT = 100;

/** A problem document; the status is 0 if the server did not answer. */
class ApiError extends Error {
  constructor({ status, code, detail, field }) {
    super(detail);
    Object.assign(this, { status, code, field });
  }
}

function unanswered() {
  throw new ApiError({ status: 0, detail: "the server does not answer" });
}

/** Gives a Response that succeeded. Empty parameters are left out, and a list repeats its name. */
async function request(path, parameters = {}, how = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null));
  const key = sessionStorage.getItem(KEY_ITEM);
  // A header holds bytes, and the server compares them with the key's UTF-8.
  const proof = key && { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
  const options = { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS), ...how, headers: { ...proof, ...how.headers } };
  const reply = await fetch(`${path}?${query}`, options).catch(unanswered);
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => null);
  // The refusal is of an earlier key, or of none, and says nothing about the one just given.
  if ([401, 403].includes(reply.status) && (sessionStorage.getItem(KEY_ITEM) ?? key) !== key) return request(path, parameters, how);
  throw new ApiError({ detail: `the server answered ${reply.status}`, ...problem, status: reply.status });
}

const api = async (...what) => (await request(...what)).json().catch(unanswered);

function change(method, path, content) {
  return request(path, {}, { method, body: content && JSON.stringify(content), headers: { "Content-Type": "application/json" } });
}

const streamPath = (id) => `v1/streams/${encodeURIComponent(id)}`;

/** For `catch`: null for what is not there, or could not be. */
function absent(error) {
  if ([404, 409, 422].includes(error.status)) return null;
  throw error;
}

const keptReplies = new Map();

/** Like `api`, but asks again only when `version` has changed. */
function kept(path, parameters, version) {
  const key = JSON.stringify([path, parameters, version]);
  const reply = keptReplies.get(key) ?? api(path, parameters);
  keptReplies.delete(key);
  keptReplies.set(key, reply);
  reply.catch(() => keptReplies.delete(key));
  if (keptReplies.size > REPLIES_KEPT) keptReplies.delete(keptReplies.keys().next().value);
  return reply;
}

/** Wraps `work` so that it runs once a person pauses, and not for each key. */
function afterTyping(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, TYPING_PAUSE_MS);
  };
}

/** Wraps `load` so that only the newest call's result is shown, whatever order the replies take. */
function newestOnly(load, show) {
  let calls = 0;
  return async () => {
    const [call, hash] = [++calls, location.hash];
    const result = await load();
    if (call === calls && viewOf(hash) === viewOf(location.hash)) show(result);
  };
}

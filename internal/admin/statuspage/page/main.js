// @ts-check
/** @import {Letters, Status} from "./api.js" */
/** @import {Charted, Command} from "./view.js" */
import { Unauthorized, adoptToken, ask, setToken } from "./api.js";
import { clock, count, patch } from "./dom.js";
import { deadView, statusView } from "./view.js";

const lookEvery = 2000;
const lookTimeout = 30_000;
// Listing the DLQ hides its messages for a moment, so it is done when its size
// changes, and otherwise only this often.
const listEvery = 30_000;
const listed = 50;
const noticeFor = 10_000;

/** @type {Map<string, Charted>} */
const charts = new Map();
/** @type {Letters | undefined} */
let letters;
let listing = { size: -1, at: 0, busy: false };
let looks = 0;
let noticeTimer = 0;
let now = Date.now();

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Shows a banner, or hides it if there is no text.
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

/** @param {unknown} error */
const reason = (error) => (error instanceof Error ? error.message : String(error));

async function look() {
  const mine = ++looks;
  try {
    const signal = AbortSignal.timeout(lookTimeout);
    /** @type {Status} */
    const status = await ask("status", {}, signal);
    await loadCharts(status, signal);
    if (mine !== looks) return; // a later look has begun
    now = Date.parse(status.at);
    byId("login").hidden = true;
    byId("clock").textContent = `As of ${clock(now, now)}`;
    say("outage", "");
    patch(byId("status"), statusView(status, charts));
    drawDead();
    void listDead(status.dead);
  } catch (error) {
    if (mine !== looks) return;
    byId("login").hidden = !(error instanceof Unauthorized);
    say("outage", error instanceof Unauthorized ? error.message : `What is shown may be out of date: ${reason(error)}`);
  }
}

/**
 * @param {Status} status
 * @param {AbortSignal} signal
 */
async function loadCharts(status, signal) {
  await Promise.all(status.apis.filter((api) => api.keys.length > 0).map(async (api) => {
    let charted = charts.get(api.name);
    if (!charted || !api.keys.some((k) => k.key === charted?.key)) {
      const busiest = api.keys.reduce((a, b) => (b.backlog > a.backlog ? b : a));
      charts.set(api.name, (charted = { key: busiest.key, samples: [] }));
    }
    charted.samples = await ask("history", { api: api.name, key: charted.key }, signal);
  }));
}

/** @param {number} size */
async function listDead(size) {
  if (listing.busy || (size === listing.size && Date.now() - listing.at < listEvery)) return;
  listing = { size, at: Date.now(), busy: true };
  try {
    letters = size === 0 ? { letters: [], partial: false } : await ask("letters", { limit: listed });
    drawDead();
  } catch (error) {
    notify(`The DLQ could not be read: ${reason(error)}`);
  } finally {
    listing.busy = false;
  }
}

function drawDead() {
  if (letters) patch(byId("dead"), deadView(letters, now));
}

/** @param {string} text */
function notify(text) {
  say("notice", text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => say("notice", ""), noticeFor);
}

/** @param {Command} command */
async function obey({ action, request }) {
  if (action === "chart") {
    charts.set(request.api ?? "", { key: request.key ?? "", limit: request.limit, samples: [] });
  } else if (action !== "redrive") {
    notify((await ask(action, request)).notes?.join(" ") ?? "");
  } else if (request.ids || confirm("Queue every dead job again?")) {
    notify("Redriving…");
    const removed = await ask(action, request);
    const caveat = removed.partial ? " Only a part of the DLQ could be read, so some may be left." : "";
    notify(`Redrove ${count(removed.count, "job")}.${caveat}`);
    listing.size = -1;
  }
}

document.addEventListener("click", (event) => {
  const command = event.target instanceof HTMLButtonElement && event.target.dataset.command;
  if (command) obey(JSON.parse(command)).catch((error) => notify(`That failed: ${reason(error)}`)).then(look);
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(/** @type {HTMLInputElement} */ (byId("token")).value);
  void look();
});

addEventListener("hashchange", () => {
  adoptToken();
  void look();
});

adoptToken();
await look();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, lookEvery));
  // A stack bills each look, so a hidden tab takes none.
  if (!document.hidden && byId("login").hidden) await look();
}

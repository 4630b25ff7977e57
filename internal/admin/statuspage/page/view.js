// @ts-check
/** @import {APIStatus, Gate, KeyStatus, Letters, LimitUse, Outlook, Sample, Scope, Status, Waiting} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { chart } from "./chart.js";
import { clock, count, h, number, span } from "./dom.js";

/**
 * What a button does, and what an API's chart shows.
 * @typedef {{action: "pause" | "resume" | "redrive" | "chart", request: Scope & {ids?: string[], limit?: string}}} Command
 * @typedef {{key: string, limit?: string, samples: Sample[]}} Charted
 */

// A short limit is full whenever there is a backlog. A long one running out is news.
const longPeriod = 3600;

/**
 * @param {string} label
 * @param {Command} command
 * @param {Record<string, string>} attributes
 */
const button = (label, command, attributes = {}) => h("button", { "data-command": JSON.stringify(command), ...attributes }, label);

/** @type {(tone: string, label: string) => Element} */
const chip = (tone, label) => h("span", { class: `chip ${tone}` }, label);

/** @type {(text: string | false | undefined) => Child} */
const detail = (text) => text && h("small", {}, text);

/** @type {(n: number, partial: boolean | undefined) => string} */
const atLeast = (n, partial) => (partial ? `at least ${number(n)}` : number(n));

/** @type {(heads: string[], rows: Child[]) => Element} */
const table = (heads, rows) =>
  h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, ...heads.map((head) => h("th", { scope: "col" }, head)))), h("tbody", {}, ...rows)));

/**
 * @param {Status} status
 * @param {Map<string, Charted>} charts
 */
export function statusView(status, charts) {
  const now = Date.parse(status.at);
  return [
    tiles(status, now),
    ...status.apis.map((api) => apiCard(api, charts.get(api.name), now)),
    ...(status.notes ?? []).map((note) => h("p", { class: "note quiet" }, note)),
  ];
}

/**
 * @param {Status} status
 * @param {number} now
 */
function tiles(status, now) {
  /** @type {(of: (api: APIStatus) => number) => number} */
  const sum = (of) => status.apis.reduce((total, api) => total + of(api), 0);
  /** @type {(name: string, value: string, more: string, tone?: string) => Element} */
  const tile = (name, value, more, tone = "") => h("div", { class: tone }, h("dt", {}, name), h("dd", {}, h("strong", {}, value), detail(more)));

  const waiting = status.apis.filter((api) => api.backlog > 0);
  const finish = Math.max(...waiting.map((api) => Date.parse(api.finish ?? "")));
  let outlook = tile("Expected finish", "–", "nothing is waiting");
  const partial = status.apis.some((api) => api.partial);
  const scheduledPartial = status.apis.some((api) => api.scheduled_partial);
  if (partial) outlook = tile("Expected finish", "Unknown", "not every job was counted");
  else if (Number.isNaN(finish)) outlook = tile("Expected finish", "Paused", "a backlog waits to be resumed", "warn");
  else if (waiting.length > 0) outlook = tile("Expected finish", span(finish - now), clock(finish, now));
  return h("dl", { class: "tiles" },
    tile("Backlog", atLeast(sum((api) => api.backlog), partial), `${atLeast(sum((api) => api.scheduled), scheduledPartial)} more scheduled`),
    outlook,
    tile("Calls in flight", number(sum((api) => api.in_flight)), `${count(status.queue, "message")} in the queue`),
    tile("Dead jobs", number(status.dead), "in the DLQ", status.dead > 0 ? "bad" : ""));
}

/**
 * @param {APIStatus} api
 * @param {Charted | undefined} charted
 * @param {number} now
 */
function apiCard(api, charted, now) {
  const shared = api.shared;
  const key = api.keys.find((k) => k.key === charted?.key);
  return h("section", { class: "card", "aria-label": api.name },
    h("div", { class: "title" },
      h("h2", {}, api.name), api.paused && chip("warn", "Paused"),
      h("div", { class: "actions" }, ...controls({ api: api.name }, { ...shared, paused: api.paused }, "all"))),
    charted && key && figure(api, key, charted, now),
    table(["Key", "Quota", "In flight", "Backlog", "Finish", "State", ""], [
      (shared.limits.length > 0 || !!shared.breaker || !!shared.throttled_until) && h("tr", {},
        h("td", { class: "quiet" }, "All keys"), h("td", {}, gauges(shared)), h("td", {}), ...outlookCells(api, now),
        h("td", { class: "text" }, ...state({ ...shared, paused: api.paused }, api.backlog, now)), h("td", {})),
      ...api.keys.map((k) => keyRow(api, k, k === key, now)),
    ]));
}

/**
 * @param {APIStatus} api
 * @param {KeyStatus} k
 * @param {boolean} charted
 * @param {number} now
 */
function keyRow(api, k, charted, now) {
  const request = { api: api.name, key: k.key };
  return h("tr", {},
    h("td", { class: "text" }, button(k.key || "No key", { action: "chart", request }, { class: "link", "aria-pressed": String(charted), title: "Show in the chart" })),
    h("td", {}, gauges(k)),
    h("td", { class: "number" }, number(k.in_flight), !!k.concurrency && h("span", { class: "quiet" }, ` of ${k.concurrency}`)),
    ...outlookCells(k, now),
    h("td", { class: "text" }, ...state(k, k.backlog + k.in_flight, now)),
    h("td", { class: "actions" }, ...(api.paused ? [] : controls(request, k, ""))));
}

/**
 * @param {Scope} request
 * @param {Gate & Waiting} gate
 * @param {string} what
 */
function controls(request, gate, what) {
  return [
    (gate.paused || !!gate.breaker) && button(`Resume ${what}`.trim(), { action: "resume", request }),
    !gate.paused && button(`Pause ${what}`.trim(), { action: "pause", request }),
  ];
}

/**
 * @param {Outlook} o
 * @param {number} now
 */
function outlookCells(o, now) {
  const finish = Date.parse(o.finish ?? "");
  return [
    h("td", { class: "number" }, atLeast(o.backlog, o.partial), detail(o.scheduled > 0 && `+ ${atLeast(o.scheduled, o.scheduled_partial)} scheduled`)),
    h("td", { class: "number" }, ...(finish ? [`in ${span(finish - now)}`, detail(clock(finish, now))] : ["–"])),
  ];
}

/**
 * @param {Gate & Waiting} k
 * @param {number} work
 * @param {number} now
 * @returns {Child[]}
 */
function state(k, work, now) {
  /** @param {string} until */
  const left = (until) => span(Date.parse(until) - now);
  if (k.paused) return [chip("warn", "Paused"), detail("by an operator")];
  if (k.breaker) return [chip("bad", "Breaker open"), detail(`${k.breaker.cause}; next test in ${left(k.breaker.until)}`)];
  if (k.throttled_until) return [chip("warn", "Throttled"), detail(`the API asked for ${left(k.throttled_until)} more`)];
  if (k.waiting_for) return [chip("", "Waiting"), detail(k.waiting_until ? `${left(k.waiting_until)} for ${k.waiting_for}` : `for ${k.waiting_for}`)];
  return [chip("good", work > 0 ? "Flowing" : "Ready")];
}

/** @param {Gate} gate */
function gauges(gate) {
  return h("div", { class: "gauges" }, ...gate.limits.map(gauge), gate.overridden && h("div", {}, chip("warn", "Overridden")));
}

/** @param {LimitUse} l */
function gauge(l) {
  const part = Math.min(1, l.used / l.capacity);
  const tone = l.period_s < longPeriod || part < 0.9 ? "" : part < 1 ? "warn" : "bad";
  return h("div", { class: `gauge number ${tone}`, role: "meter", "aria-label": l.limit, "aria-valuenow": l.used, "aria-valuemax": l.capacity },
    h("b", {}, number(l.used)), h("span", { class: "quiet" }, ` of ${named(l)}`),
    h("svg", {}, h("rect", { width: `${100 * part}%`, height: "100%", rx: 3 })),
    detail(l.provider_left !== undefined && `the API says ${number(l.provider_left)} left`));
}

/** @param {LimitUse} l */
const named = (l) => l.limit.replace(/^\d+/, (amount) => number(Number(amount)));

/**
 * @param {APIStatus} api
 * @param {KeyStatus} key
 * @param {Charted} charted
 * @param {number} now
 */
function figure(api, key, charted, now) {
  const choices = [
    ...key.limits.map((limit) => ({ limit, label: named(limit), shared: false })),
    ...api.shared.limits.map((limit) => ({ limit, label: `${named(limit)}, all keys`, shared: true })),
  ];
  const chosen = choices.find((c) => c.label === charted.limit) ?? choices[0];
  if (!chosen) return undefined;
  const points = charted.samples.flatMap((s) => {
    const used = (chosen.shared ? s.shared : s.used)?.[chosen.limit.limit];
    return used === undefined ? [] : [{ at: Date.parse(s.at), used }];
  });
  return h("figure", {},
    h("figcaption", { class: "quiet" },
      h("span", {}, `Spent within the limit's window${key.key && !chosen.shared ? `, by ${key.key}` : ""}`),
      ...choices.map((c) => button(c.label, { action: "chart", request: { api: api.name, key: key.key, limit: c.label } },
        { class: "link", "aria-pressed": String(c === chosen) }))),
    chart(points, chosen.limit, now));
}

/**
 * @param {Letters} list
 * @param {number} now
 */
export function deadView(list, now) {
  const rows = list.letters.map((l) => h("tr", {},
    h("td", { class: "text" }, l.id, detail([l.api, l.key].filter(Boolean).join(" · "))),
    h("td", { class: "text" }, h("code", {}, l.call)),
    h("td", {}, l.code && chip("bad", l.code)),
    h("td", { class: "text" }, l.reason),
    h("td", { class: "number quiet" }, l.died && `${span(now - Date.parse(l.died))} ago`),
    h("td", { class: "actions" }, button("Redrive", { action: "redrive", request: { api: l.api, key: l.key ?? "", ids: [l.id] } }))));
  return [h("section", { class: "card", "aria-label": "Dead jobs" },
    h("div", { class: "title" },
      h("h2", {}, "Dead jobs"), list.partial && h("span", { class: "quiet" }, `${rows.length} are shown; sluice dlq list has the rest`),
      rows.length > 0 && h("div", { class: "actions" }, button("Redrive all", { action: "redrive", request: {} }))),
    rows.length > 0 ? table(["Job", "Call", "Code", "Reason", "Died", ""], rows) : h("p", { class: "empty quiet" }, list.partial ? "None could be read just now." : "None."))];
}

// @ts-check

/**
 * These follow the types of the Go package operator.
 * @typedef {{api?: string, key?: string}} Scope
 * @typedef {{limit: string, period_s: number, used: number, capacity: number, provider_left?: number}} LimitUse
 * @typedef {{limits: LimitUse[], overridden: boolean, throttled_until?: string, breaker?: {cause: string, until: string}}} Gate
 * @typedef {{backlog: number, scheduled: number, finish?: string, partial?: boolean, scheduled_partial?: boolean}} Outlook
 * @typedef {{paused: boolean, waiting_for?: string, waiting_until?: string}} Waiting
 * @typedef {Gate & Outlook & Waiting & {key: string, in_flight: number, concurrency?: number}} KeyStatus
 * @typedef {Outlook & {name: string, paused: boolean, shared: Gate, in_flight: number, keys: KeyStatus[]}} APIStatus
 * @typedef {{at: string, apis: APIStatus[], queue: number, dead: number, notes?: string[]}} Status
 * @typedef {{at: string, used: Record<string, number>, shared?: Record<string, number>}} Sample
 * @typedef {{id: string, api?: string, key?: string, code: string, reason: string, died?: string, call?: string}} Letter
 * @typedef {{letters: Letter[], partial: boolean}} Letters
 */

/** The server wants another token. */
export class Unauthorized extends Error {}

/**
 * Keeps the token for this tab only.
 * @param {string} token
 */
export function setToken(token) {
  sessionStorage.setItem("token", token.trim());
}

/** Takes a token out of the address. A fragment reaches no server and no log. */
export function adoptToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  try {
    setToken(decodeURIComponent(token));
  } catch {
    setToken(token); // it holds a % of its own
  }
  history.replaceState(null, "", location.pathname);
}

/**
 * @param {string} action
 * @param {object} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(action, request, signal) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers({ "Content-Type": "application/json" });
  // A header is bytes, and the server compares them with UTF-8.
  if (token) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  const response = await fetch(`v1/admin/${action}`, { method: "POST", headers, body: JSON.stringify(request), signal });
  if (response.status === 401) throw new Unauthorized(token ? "That is not the server's token." : "");
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${response.status}`);
}

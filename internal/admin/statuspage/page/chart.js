// @ts-check
/** @import {LimitUse} from "./api.js" */
import { clock, h, number } from "./dom.js";

// The plot's box, in pixels.
const top = 16;
const height = 112;
// The chart shows at least shortest, and a line breaks where samples are further apart than gap.
const shortest = 60_000;
const gap = 20_000;

/**
 * Draws how much of a limit was spent over time.
 * @param {{at: number, used: number}[]} points
 * @param {LimitUse} limit
 * @param {number} now
 */
export function chart(points, limit, now) {
  const from = Math.min(points[0]?.at ?? now, now - shortest);
  const most = Math.max(limit.capacity, ...points.map((p) => p.used));
  /** @param {number} used */
  const y = (used) => height * (1 - used / most);
  /** @param {number} at */
  const x = (at) => Math.min(100, (100 * (at - from)) / (now - from));
  /** @type {(used: number, kind: string) => Element} */
  const rule = (used, kind) => h("line", { class: kind, x1: 0, x2: "100%", y1: top + y(used), y2: top + y(used) });

  let line = "";
  let area = "";
  for (const run of runs(points)) {
    const steps = run.map((p) => `${x(p.at).toFixed(2)},${y(p.used).toFixed(1)}`).join("L");
    line += `M${steps}h0`;
    area += `M${x(run[0].at)},${height}L${steps}V${height}Z`;
  }
  return h("svg", { class: "chart", role: "img", "aria-label": `Use of ${limit.limit} over time` },
    rule(0, "grid"), rule(limit.capacity / 2, "grid"),
    h("svg", { y: top, height, viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", overflow: "visible" },
      h("path", { class: "area", d: area }),
      h("path", { class: "used", d: line, "vector-effect": "non-scaling-stroke" })),
    rule(limit.capacity, "limit"),
    h("text", { y: top + y(limit.capacity) - 5 }, `limit ${number(limit.capacity)}`),
    ...["start", "middle", "end"].map((anchor, i) =>
      h("text", { x: `${50 * i}%`, y: top + height + 16, "text-anchor": anchor }, clock(from + ((now - from) * i) / 2, now))));
}

/**
 * Splits points where nothing was sampled.
 * @param {{at: number, used: number}[]} points
 */
function runs(points) {
  /** @type {(typeof points)[]} */
  const all = [];
  points.forEach((p, i) => {
    if (i === 0 || p.at - points[i - 1].at > gap) all.push([]);
    all[all.length - 1].push(p);
  });
  return all;
}

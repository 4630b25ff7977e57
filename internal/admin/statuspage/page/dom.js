// @ts-check

/**
 * A string is always text, never markup. What is false or missing is left out.
 * @typedef {Node | string | false | undefined} Child
 * @typedef {Record<string, string | number>} Attributes
 */

const svgTags = new Set(["svg", "rect", "line", "path", "text"]);

/**
 * Makes an element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {Element}
 */
export function h(tag, attributes, ...children) {
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Makes parent's children like the wanted ones. It keeps the nodes that it can,
 * so that a redraw takes away no focus, selection or click.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const old = [...parent.childNodes];
  wanted.forEach((next, i) => {
    const current = old[i];
    if (!current) {
      parent.append(next);
    } else if (current instanceof Element && next instanceof Element && alike(current, next)) {
      for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
      for (const { name, value } of next.attributes) current.setAttribute(name, value);
      patch(current, [...next.childNodes]);
    } else if (!current.isEqualNode(next)) {
      current.replaceWith(next);
    }
  });
  for (const extra of old.slice(wanted.length)) extra.remove();
}

/**
 * A button is never reused for another command, or a click could land on the wrong job.
 * @param {Element} a
 * @param {Element} b
 */
function alike(a, b) {
  return a.tagName === b.tagName && a.getAttribute("data-command") === b.getAttribute("data-command");
}

/** @param {number} n */
export const number = (n) => n.toLocaleString("en-US");

/**
 * @param {number} n
 * @param {string} noun
 */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * Gives a length of time to two units.
 * @param {number} ms
 */
export function span(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor((s % 3600) / 60)}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor((s % 86400) / 3600)}h`;
}

/**
 * Gives a time in the reader's zone, with the date unless it is today.
 * @param {number} at
 * @param {number} now
 */
export function clock(at, now) {
  const date = new Date(at);
  const today = date.toDateString() === new Date(now).toDateString();
  return date.toLocaleString(undefined, today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

// An item on the page: its title, its cover, and what the server says of it.

import { link, place } from "./address.js";
import { ask } from "./api.js";
import { make, span } from "./dom.js";

const described = new Map(); // id → what /items says, or null if the model lacks it
const titles = new Map(); // id → title, for until then
const namesakes = new Map(); // title → the ids that were seen with it

addEventListener("model", () => [described, namesakes].forEach((cache) => cache.clear()));

/** Items that share a title are shown with their ids, once both have been noted. */
export function noteTitles(entries) {
  for (const { item, title } of entries) {
    if (!title) continue;
    titles.set(item, title);
    namesakes.set(title, (namesakes.get(title) ?? new Set()).add(item));
  }
}

export function remember(entries) {
  for (const entry of entries) described.set(entry.item, entry);
  noteTitles(entries);
}

/** What is known of an item so far, with `unknown` set if the model has no such item. */
export function entryOf(item) {
  if (!described.has(item)) return { item, title: titles.get(item) };
  return { ...(described.get(item) ?? { unknown: true }), item };
}

export async function describe(ids, signal) {
  const missing = ids.filter((id) => !described.has(id));
  if (!missing.length) return;
  const { items } = await ask("items", { query: missing.map((id) => ["id", id]), signal });
  missing.forEach((id, at) => described.set(id, items[at]));
  noteTitles(items.filter(Boolean));
}

export const titleOf = ({ item, title }) => title || item;

const hueOf = (id) => ([...id].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 7) * 137.5) % 360;

export function cover(entry, data) {
  const initial = titleOf(entry).replace(/^The /, "").match(/[\p{L}\p{N}]/u)?.[0] ?? "·";
  const properties = { className: "cover", ariaHidden: true, data, vars: { hue: hueOf(entry.item) } };
  return make("span", properties, initial.toUpperCase());
}

/** In its item's hue, and grey without one. */
export function bar(item, share) {
  const vars = { share: Math.max(0, share), ...(item && { hue: hueOf(item) }) };
  return make("span", { className: item ? "bar" : "bar plain", vars });
}

/** The title exactly as it was given. What ends it in brackets, such as a year, is only set in lighter type. */
export function title(entry, withId = namesakes.get(entry.title)?.size > 1) {
  const [, text, rest] = titleOf(entry).match(/^(.*?)((?: \([^()]*\)){0,2})$/s);
  return make("bdi", {}, text, rest && span("minor", rest), withId && entry.title && span("minor", ` #${entry.item}`));
}

export function titleLink(entry, withId) {
  const { view, id } = place();
  const properties = {
    className: "name",
    href: link("similar", entry.item),
    title: "Show similar items",
    ariaCurrent: view === "similar" && id === entry.item ? "true" : null,
    data: { key: `name ${entry.item}` },
  };
  return make("a", properties, title(entry, withId));
}

export function row(entry, last, { note, withId } = {}) {
  return make("li", {}, cover(entry), span("text", titleLink(entry, withId), note && span("note", note)), last);
}

// The headline and its cards.

import { place } from "./address.js";
import { $, fill, make, span } from "./dom.js";
import { attributes, isFiltered } from "./filters.js";
import { bar, cover, noteTitles, titleLink } from "./items.js";
import { model, rates } from "./model.js";
import { rater } from "./picks.js";
import { reasons } from "./reasons.js";
import { figure } from "./words.js";

export const LISTED = 12;
export const REASONS = 3;

const PLACEHOLDERS = 6;
const WAITING_MILLISECONDS = 1500;

let ranks = null; // of the last cards that later ones can be compared with
let waiting;

addEventListener("model", () => (ranks = null));

function announce(headline, subline, isBusy = false) {
  clearTimeout(waiting);
  $("headline").replaceChildren(...[headline].flat());
  $("subline").textContent = subline;
  $("results").ariaBusy = isBusy;
  $("nothing").hidden = true;
}

/** Cards that answer another question go at once. The others are dimmed until the new ones come. */
export function awaitResults(isNewQuestion) {
  if (isNewQuestion || !$("cards").children.length) {
    announce("", "");
    fill($("cards"), Array.from({ length: PLACEHOLDERS }, () => make("li", { className: "placeholder" })));
    ranks = null;
  }
  $("results").ariaBusy = true;
  clearTimeout(waiting);
  waiting = setTimeout(() => ($("subline").textContent = "Waiting for the server…"), WAITING_MILLISECONDS);
}

export function showNothing(headline, subline, why) {
  announce(headline, subline);
  fill($("cards"), []);
  Object.assign($("nothing"), { textContent: why ?? "", hidden: !why });
  ranks = null;
}

function movement(before, rank) {
  if (before === rank) return null;
  const text = before === undefined ? "new" : `${before > rank ? "▲" : "▼"} ${Math.abs(before - rank)}`;
  return span(before < rank ? "move" : "move up", text);
}

function card(entry, rank, caption, moved, below) {
  const score = make("p", { className: "score" }, span("", caption), moved, place().view !== "user" && rater(entry));
  const tags = attributes(entry).map((text) => make("li", {}, text));
  const list = make("ul", { className: "tags" }, ...tags);
  return make(
    "li",
    { className: "card", data: { item: entry.item } },
    cover(entry, { rank: rank + 1 }),
    make("div", { className: "about" }, titleLink(entry), score, tags.length && list),
    below && make("div", { className: "below" }, below),
  );
}

function slide(cards, boxes) {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const card of cards) {
    const [from, to] = [boxes.get(card.dataset.item), card.getBoundingClientRect()];
    const start = from ? { translate: `${from.x - to.x}px ${from.y - to.y}px` } : { opacity: 0, scale: 0.97 };
    card.animate([{ ...start, offset: 0 }], { duration: 350, easing: "ease-out" });
  }
}

/** Personal cards say how far they have moved since the last ones. `whyEmpty` is for a list without items. */
export function showCards({ items, fallback }, { headline, subline, caption, hasGauge, whyEmpty }) {
  if (!items.length) return showNothing(headline, "", isFiltered() ? "No item passes these filters." : whyEmpty);
  const boxes = new Map([...$("cards").children].map((card) => [card.dataset.item, card.getBoundingClientRect()]));
  const parts = items.flatMap((entry) => entry.reasons ?? []);
  const largest = Math.max(...parts.map((part) => part.contribution));
  noteTitles([...items, ...parts]);
  const cards = items.map((entry, at) => {
    if (fallback) return card(entry, at, caption?.(entry));
    const moved = ranks && movement(ranks.get(entry.item), at);
    if (entry.fallback) return card(entry, at, "Only fills up the list", moved);
    return card(entry, at, caption(entry), moved, hasGauge ? bar(entry.item, entry.score) : reasons(entry, largest));
  });
  announce(headline, subline);
  fill($("cards"), cards);
  ranks = fallback ? null : new Map(items.map((entry, at) => [entry.item, at]));
  slide(cards, boxes);
}

function predicted({ score }) {
  const { low, high } = model.scale;
  return `Predicted ${Math.min(Math.max(score, low), high).toFixed(1)} of ${high}`;
}

export function showRecommended(listing, { headline, subline, whyPopular }) {
  const score = listing.fallback ? null : ({ score }) => `Score ${figure(score)}`;
  showCards(listing, {
    ...(listing.fallback ? { headline: "Popular with everyone", subline: whyPopular } : { headline, subline }),
    caption: rates() ? predicted : score,
    whyEmpty: "Nothing is left to recommend.",
  });
}

// The visitor's likes or stars, and the buttons that set them.

import { place, revise } from "./address.js";
import { icon, make, span } from "./dom.js";
import { titleOf } from "./items.js";
import { rates } from "./model.js";
import { count } from "./words.js";

const PICK = /^(?:like|stars([1-5]))$/;
const LEAST_LIKE = 3;

/** From id to stars, latest last. They outlive a change of model: a like is five stars, and few stars are no like. */
export function picks() {
  const found = new Map();
  for (const [name, item] of place().options) {
    const [isPick, stars = 5] = name.match(PICK) ?? [];
    if (isPick && item.trim() && (rates() || stars >= LEAST_LIKE)) found.set(item, Number(stars));
  }
  return found;
}

export const clearPicks = () => revise((name) => PICK.test(name));

export function rater(entry) {
  const stars = picks().get(entry.item);
  const chosen = stars === undefined ? -1 : rates() ? stars - 1 : 0;
  const buttons = Array.from({ length: rates() ? 5 : 1 }, (_, at) =>
    make(
      "button",
      {
        className: at <= chosen ? "lit" : "",
        ariaLabel: `${rates() ? `${count(at + 1, "star")} for` : "Like"} ${titleOf(entry)}`,
        ariaPressed: at === chosen,
        tabIndex: at === Math.max(chosen, 0) ? 0 : -1,
        data: { key: `${at} ${entry.item}` },
        onclick() {
          const added = at === chosen ? [] : [[rates() ? `stars${at + 1}` : "like", entry.item]];
          revise((name, item) => PICK.test(name) && item === entry.item, added);
        },
        onkeydown: ({ key }) => buttons[at + (key === "ArrowRight") - (key === "ArrowLeft")]?.focus(),
      },
      icon(rates() ? "stars" : "like"),
    ),
  );
  return span(rates() ? "rate stars" : "rate like", ...buttons);
}

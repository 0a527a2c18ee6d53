// Why an item is listed, in plain words.

import { make, span } from "./dom.js";
import { bar, title } from "./items.js";
import { model, rates } from "./model.js";
import { capital, figure } from "./words.js";

// The server's other words, such as "often follows", read well as they are.
const WORDS = new Map([["like", "Similar to"], ["trending", "Trending now"], ["popular", "Popular with everyone"]]);

function wording({ source, reason, value }) {
  const { kind, low, high } = model.scale;
  const isLow = source === "history" && kind === "ratings" && value !== null && value < (low + high) / 2;
  if (isLow) return "From a low rating of";
  return reason ? (WORDS.get(reason) ?? capital(reason)) : "Because of";
}

function line(part, largest) {
  const namesItem = part.item !== null && part.source !== "repeat";
  return make(
    "li",
    { className: "reason" },
    span("text", wording(part), namesItem && " ", namesItem && span("name", title(part))),
    Object.assign(bar(part.item, part.contribution / largest), { title: `Adds ${figure(part.contribution)}` }),
    rates() && span("value", part.contribution < 0.005 ? "<0.01" : `+${part.contribution.toFixed(2)}`),
  );
}

const remark = (text) => make("p", { className: "note" }, text);

/** `largest` is the contribution that fills a bar. An item without reasons says so, and makes none up. */
export function reasons({ reasons: parts }, largest) {
  if (parts === undefined) return null;
  if (parts === null) return remark("The server gives no reasons for this one.");
  if (!parts.length) return remark("No single item of the history raises its score.");
  return make("ul", { className: "reasons" }, ...parts.map((part) => line(part, largest)));
}

// "Your taste": the visitor's picks, and the list that follows from them.

import { ask } from "./api.js";
import { $, fill } from "./dom.js";
import { rules } from "./filters.js";
import { describe, entryOf, row } from "./items.js";
import { model, rates, ratingOf } from "./model.js";
import { clearPicks, picks, rater } from "./picks.js";
import { LISTED, REASONS, showRecommended } from "./results.js";
import { count } from "./words.js";

function whyIgnored({ unknown, rare }) {
  if (unknown) return "Not counted: the model has no such item";
  if (rare && !model.reveals_histories) return `Not counted, for privacy: it has fewer than ${model.min_users} users`;
}

export function showPicks() {
  const entries = [...picks().keys()].map(entryOf);
  fill($("picks"), entries.map((entry) => row(entry, rater(entry), { note: whyIgnored(entry) })));
  $("invitation").textContent = `${rates() ? "Rate" : "Like"} a few items, and watch the list change.`;
  $("clear").hidden = !($("invitation").hidden = entries.length > 0);
  return entries;
}

export async function showTaste(_, signal) {
  const chosen = picks();
  await describe([...chosen.keys()], signal);
  const entries = showPicks();
  // Written out, since an object would reorder its keys, and the order matters.
  const history = entries
    .filter(({ unknown }) => !unknown)
    .map(({ item }) => `${JSON.stringify(item)}:${rates() ? ratingOf(chosen.get(item)) : null}`);
  const counted = entries.filter((entry) => !whyIgnored(entry)).length;
  const others = JSON.stringify({ n: LISTED, reasons: counted && REASONS, ...rules() });
  const whose = `${counted < chosen.size ? `${counted} of ` : ""}your ${count(chosen.size, "pick")}`;
  showRecommended(await ask("recommend", { body: `{"history":{${history}},${others.slice(1)}`, signal }), {
    headline: "Recommended for you",
    subline: `From ${whose}. The bars show how much each reason adds to the score.`,
    whyPopular: chosen.size
      ? "These picks tell the model nothing yet. Add another."
      : "The model knows nothing about you yet.",
  });
}

$("clear").onclick = () => {
  $("headline").focus({ preventScroll: true });
  clearPicks();
};

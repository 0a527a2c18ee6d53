// "Similar items": the neighbours of one item.

import { ask } from "./api.js";
import { rules } from "./filters.js";
import { describe, entryOf, remember, title, titleOf } from "./items.js";
import { model } from "./model.js";
import { picks } from "./picks.js";
import { LISTED, showCards, showNothing } from "./results.js";

/** Where to start if the address names no item: the latest pick, or the best known. */
export async function firstItem(signal) {
  if (picks().size) return [...picks().keys()].at(-1);
  const { items } = await ask("items", { query: { n: 1 }, signal });
  remember(items);
  return items[0]?.item;
}

function whyPopular(entry) {
  if (entry.unknown) return `The model has no item ${entry.item}.`;
  if (!entry.rare) return `Too little is known of ${titleOf(entry)} to compare it.`;
  return `${titleOf(entry)} has fewer than ${model.min_users} users. For their privacy, it is not compared.`;
}

export async function showSimilar(item, signal) {
  if (item === undefined) return showNothing("Similar items", "", "Search for an item, and choose its title.");
  const [, listing] = await Promise.all([
    describe([item], signal),
    ask("similar", { body: { item, n: LISTED, ...rules() }, signal }),
  ]);
  const entry = entryOf(item);
  const headline = ["Similar to ", title(entry)];
  if (listing.fallback) {
    if (!listing.items.length) return showNothing(headline, "", whyPopular(entry));
    return showCards(listing, { headline: "Popular with everyone", subline: whyPopular(entry) });
  }
  showCards(listing, {
    headline,
    subline: "Choose any title to go on from there.",
    caption: ({ score }) => `Similarity ${score.toFixed(2)}`,
    hasGauge: true,
    whyEmpty: `No other item can be listed: the server leaves out those with fewer than ${model.min_users} users${
      model.denied ? ", and those that are denied" : ""
    }.`,
  });
}

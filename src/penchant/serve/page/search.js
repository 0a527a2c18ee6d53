// The search box and what it finds.

import { ask } from "./api.js";
import { $, fill } from "./dom.js";
import { remember, row, titleOf } from "./items.js";
import { rater } from "./picks.js";
import { job } from "./status.js";

const FOUND = 6;

let found = { query: "", items: [] };

const folded = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

export function showFound() {
  const query = folded(found.query);
  const rows = found.items.map((entry) => {
    const isFoundById = query && folded(entry.item).includes(query) && !folded(titleOf(entry)).includes(query);
    const note = entry.denied && "Denied, so never recommended";
    return row(entry, rater(entry), { note, withId: isFoundById || undefined });
  });
  fill($("found"), rows);
}

function present(query, items, note) {
  found = { query, items };
  $("found-note").textContent = note;
  showFound();
}

export const search = job(
  async (signal) => {
    const q = $("search").value.trim();
    $("found").ariaBusy = true;
    const { items } = await ask("items", { query: { q, n: FOUND }, signal });
    $("found").ariaBusy = false;
    remember(items);
    present(q, items, !q ? "Best known" : items.length ? "Best matches" : "No title or id has those words");
  },
  () => present("", [], "The search got no answer"),
);

/** On a phone the matches would push an item's neighbours out of view, so they are folded away until wanted. */
export const foldFound = (isFolded) => $("finder").classList.toggle("folded", isFolded);

$("search").oninput = search;
$("search").onfocus = () => foldFound(false);
$("finder").onkeydown = (event) => {
  const stops = [$("search"), ...$("found").querySelectorAll("button[tabindex='0']")];
  const at = [$("search"), ...$("found").children].findIndex((node) => node.contains(event.target));
  const step = (event.key === "ArrowDown") - (event.key === "ArrowUp");
  if (!step || !stops[at + step]) return;
  event.preventDefault();
  stops[at + step].focus();
};

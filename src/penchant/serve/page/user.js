// "Look up a user": their list, their latest events, their top items and their neighbours.

import { link } from "./address.js";
import { ask } from "./api.js";
import { $, make, span } from "./dom.js";
import { rules } from "./filters.js";
import { noteTitles, row } from "./items.js";
import { model } from "./model.js";
import { LISTED, REASONS, showNothing, showRecommended } from "./results.js";
import { amount, count, day, hour } from "./words.js";

const ROWS = 6;

let shown = null; // the user whose events are on the page, and their number

function valueOf({ value }) {
  if (value === null) return span("value", "viewed");
  if (model.scale.kind === "ratings") return span("value", `${amount(value)} ★`);
  return value !== 1 && span("value", `× ${amount(value)}`);
}

function whenOf(time) {
  if (typeof time === "number") return `At ${time}`;
  return time.endsWith("T00:00:00Z") ? day(time) : `${day(time)}, ${hour(time)} UTC`;
}

const eventRow = (event) => row(event, valueOf(event), { note: whenOf(event.time) + (event.live ? " · live" : "") });

function showPanel(id, nodes) {
  $(id).replaceChildren(...nodes);
  $(id).closest("section").hidden = !nodes.length;
}

export function clearUser() {
  shown = null;
  for (const id of ["latest", "history", "neighbors"]) showPanel(id, []);
  $("user-note").textContent = "";
}

/** Whether the user on the page has done something since. */
export async function hasNewEvents(signal) {
  if (!shown || !model.takesEvents) return false;
  const { user, total } = shown;
  return (await ask("latest", { query: { user, n: 1 }, signal })).total !== total;
}

function showHistory(user, top, { events, total }, similar) {
  shown = { user, total };
  noteTitles([...events, ...top.items]);
  $("user-note").textContent = top.known ? "" : "The model has no such user.";
  $("latest-note").textContent = `of ${count(total, "event")}`;
  $("history-note").textContent = `of ${count(top.total, "item")}`;
  showPanel("latest", events.map(eventRow));
  showPanel("history", top.items.map((entry) => row(entry, valueOf(entry))));
  const neighbors = similar.users.filter(({ fallback }) => !fallback);
  showPanel("neighbors", neighbors.map(({ user }) => make("a", { className: "chip", href: link("user", user) }, user)));
}

export async function showUser(user, signal) {
  const open = model.reveals_histories;
  if (user === undefined) {
    return showNothing("Look up a user", "", "Give a user's id, to see what the model recommends to them and why.");
  }
  const [listing, ...answers] = await Promise.all([
    ask("recommend", { body: { user, n: LISTED, reasons: open ? REASONS : 0, ...rules() }, signal }),
    ...(open ? ["history", "latest", "similar"] : []).map((path) => ask(path, { query: { user, n: ROWS }, signal })),
  ]);
  clearUser();
  if (open) showHistory(user, ...answers);
  else $("user-note").textContent = "This server keeps users' histories to itself.";
  showRecommended(listing, {
    headline: `For user ${user}`,
    subline: open ? "The bars show how much each reason adds to the score." : "Best first.",
    whyPopular: `The model has nothing to go on for ${user}.`,
  });
}

// Shows the view that the address names, and keeps it in step with the server.

import { link, place, settle } from "./address.js";
import { $ } from "./dom.js";
import { showFilters } from "./filters.js";
import { followModel, model } from "./model.js";
import { awaitResults, showNothing } from "./results.js";
import { foldFound, search, showFound } from "./search.js";
import { firstItem, showSimilar } from "./similar.js";
import { clearFailures, isBroken, isLocked, job, unlock } from "./status.js";
import { showPicks, showTaste } from "./taste.js";
import { clearUser, hasNewEvents, showUser } from "./user.js";

const VIEWS = { taste: showTaste, user: showUser, similar: showSimilar };
const POLL_MILLISECONDS = 3000;

let question = null; // the view and the id that the results are about

/** All that follows from the address alone, and so need not wait for the server. */
function showFrame() {
  const { view, id } = place();
  for (const tab of document.querySelectorAll("nav a")) {
    Object.assign(tab, { href: link(tab.dataset.view), ariaCurrent: tab.dataset.view === view ? "page" : null });
  }
  for (const part of document.querySelectorAll("[data-in]")) part.hidden = !part.dataset.in.includes(view);
  const isNew = question !== (question = JSON.stringify([view, id]));
  awaitResults(isNew);
  if (isNew) {
    clearUser();
    foldFound(view === "similar");
    $("user").value = view === "user" ? (id ?? "") : "";
    scrollTo(0, 0);
  }
  if (!model) return;
  showFound();
  showPicks();
  showFilters();
}

const show = job(
  async (signal) => {
    showFrame();
    if (await followModel(signal)) showFrame();
    clearFailures(poll);
    if (place().view === "similar" && !place().id) {
      settle("similar", await firstItem(signal));
      showFrame();
    }
    await VIEWS[place().view](place().id, signal);
  },
  () => {
    clearUser();
    showNothing("No answer", "", "The request failed, so there is nothing to show.");
  },
);

function showAll() {
  show();
  if (model) search();
}

const poll = job(async (signal) => {
  if ((await followModel(signal)) || isBroken() || (await hasNewEvents(signal))) showAll();
});

async function keepPolling() {
  if (!document.hidden && !isLocked() && $("results").ariaBusy !== "true") await poll();
  setTimeout(keepPolling, POLL_MILLISECONDS);
}

addEventListener("hashchange", show);
addEventListener("revise", show);
addEventListener("model", search);

// The first click redraws the list, so the second of a double click would land on something else.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("a, .rate")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  $(place().view === "user" ? "user" : "search").focus();
});

$("retry").onclick = () => {
  clearFailures();
  showAll();
};
$("lookup").onsubmit = (event) => {
  event.preventDefault();
  const user = $("user").value.trim();
  if (user === place().id) show();
  else location.hash = link("user", user);
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  unlock($("token").value.trim());
  showAll();
};

history.scrollRestoration = "manual";
show();
setTimeout(keepPolling, POLL_MILLISECONDS);

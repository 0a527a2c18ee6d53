// Text from the model reaches the page only as text nodes, never as markup.

const LISTED = 12;
const FOUND = 8;
const REASONS = 3;
const ICONS = {
  like: "M12 20.5 4.2 12.6a4.9 4.9 0 0 1 7-6.9l.8.8.8-.8a4.9 4.9 0 0 1 7 6.9z",
  stars: "m12 3 2.8 5.8 6.2.9-4.5 4.4 1.1 6.3-5.6-3-5.6 3 1.1-6.3L3 9.7l6.2-.9z",
};

const $ = (id) => document.getElementById(id);
const picks = new Map(); // id → {item, title, value}, latest last
let model; // what /health says
let found = [];
let shown = { topic: null, ranks: new Map() };

// The server

// Ids are kept as text, since JavaScript's numbers would round long ones.
const keepIds = (key, value, context) =>
  (key === "item" || key === "user") && typeof value === "number" ? (context?.source ?? String(value)) : value;

async function ask(path, { query, body, signal } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body,
    signal,
  });
  const text = await response.text();
  if (response.ok) return JSON.parse(text, keepIds);
  const message = response.status < 500 ? JSON.parse(text).error : `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

function complain(message) {
  $("trouble").textContent = message ?? "";
  $("trouble").hidden = !message;
}

// A call cancels the one before it, so that a slow answer never replaces a later one.
function latestOnly(work) {
  let running;
  return async () => {
    running?.abort();
    const { signal } = (running = new AbortController());
    try {
      await work(signal);
      complain(null);
    } catch (error) {
      if (signal.aborted) return;
      $("results").ariaBusy = false;
      if (error.status === 401) lock();
      else complain(error.status ? error.message : `The server cannot be reached: ${error.message}`);
    }
  };
}

// Pieces

function make(tag, properties = {}, ...children) {
  const { data, vars, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.dataset, data);
  for (const [name, value] of Object.entries(vars ?? {})) node.style.setProperty(`--${name}`, value);
  node.append(...children.filter(Boolean));
  return node;
}

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

// "Thing, The (another name) (1982)" is shown as "The Thing", with its year apart.
function named({ item, title }) {
  const [, text, year] = (title || item).match(/^(.+?)(?: \(.*\))? \((\d{4})\)\s*$/s) ?? [null, title || item];
  const name = text.replace(/^(.+), (The|An?)$/, "$2 $1");
  return { name, year, initial: name.replace(/^(The|An?) /, "").match(/[\p{L}\p{N}]/u)?.[0].toUpperCase() ?? "·" };
}

const hueOf = (id) => ([...id].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 7) * 137.5) % 360;
const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const figure = (number) => (Math.abs(number) >= 0.1 ? number.toFixed(2) : number.toPrecision(2));
const link = (view, id) => `#${view}/${encodeURIComponent(id)}`;
const rates = () => model.goal === "rating";

const cover = (entry, data) =>
  make("span", { className: "cover", ariaHidden: true, data, vars: { hue: hueOf(entry.item) } }, named(entry).initial);

const bar = (entry, share) =>
  make("span", { className: "bar", vars: { hue: hueOf(entry.item), share: Math.max(0, share) } });

function nameOf(entry) {
  const { name, year } = named(entry);
  const here = location.hash === link("similar", entry.item);
  return make(
    "a",
    {
      className: "name",
      href: link("similar", entry.item),
      title: `Similar to ${entry.title || entry.item}`,
      ariaCurrent: here ? "true" : null,
      data: { key: `name ${entry.item}` },
    },
    name,
    year && make("span", { className: "year" }, ` ${year}`),
  );
}

// What each star stands for; a like has no value of its own.
function steps() {
  if (!rates()) return [null];
  const { high } = model.scale;
  const low = high === 5 && model.scale.low >= 0 ? 1 : model.scale.low;
  return [0, 1, 2, 3, 4].map((step) => low + ((high - low) * step) / 4);
}

function rater(entry) {
  const kind = rates() ? "stars" : "like";
  const chosen = picks.has(entry.item) ? steps().indexOf(picks.get(entry.item).value) : -1;
  const buttons = steps().map((value, at) =>
    make(
      "button",
      {
        className: at <= chosen ? "lit" : "",
        ariaLabel: `${rates() ? `${count(at + 1, "star")} for` : "Like"} ${named(entry).name}`,
        ariaPressed: at === chosen,
        tabIndex: at === Math.max(chosen, 0) ? 0 : -1,
        data: { key: `${at} ${entry.item}` },
        onclick() {
          picks.delete(entry.item);
          if (at !== chosen) picks.set(entry.item, { item: entry.item, title: entry.title, value });
          show();
        },
        onkeydown: ({ key }) => buttons[at + (key === "ArrowRight") - (key === "ArrowLeft")]?.focus(),
      },
      icon(kind),
    ),
  );
  return make("span", { className: `rate ${kind}` }, ...buttons);
}

const row = (entry, last) => make("li", {}, cover(entry), nameOf(entry), last);

// Redraws a list, and leaves the keyboard where it was, or as near as it can.
function fill(list, nodes) {
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  const spot = [...list.children].findIndex((child) => child.contains(focused));
  list.replaceChildren(...nodes);
  if (!focused) return;
  const same = [...list.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused.dataset.key);
  const near = nodes[Math.min(spot, nodes.length - 1)]?.querySelector(focused.tagName);
  (same ?? near ?? $("headline")).focus({ preventScroll: true });
}

function movement(before, rank) {
  if (before === rank) return null;
  const text = before === undefined ? "new" : `${before > rank ? "▲" : "▼"} ${Math.abs(before - rank)}`;
  return make("span", { className: before < rank ? "move" : "move up" }, text);
}

function reason(part, largest) {
  const lowered = rates() && part.value !== null && part.value < (model.scale.low + model.scale.high) / 2;
  const alone = part.source === "trend" || part.source === "repeat";
  return make(
    "p",
    { className: "reason" },
    ...(alone ? [] : [part.reason ?? (lowered ? "unlike" : "from")]),
    make("span", { className: "name" }, alone ? part.reason : part.item === null ? part.source : named(part).name),
    bar({ item: part.item ?? part.source }, part.contribution / largest),
    make("span", { className: "value" }, `+${figure(part.contribution)}`),
  );
}

// Cards on the same `topic` as the last ones slide to their new places, and say how far they moved.
function showCards({ topic, headline, subline, items = [], caption, gauge }) {
  const list = $("cards");
  const before = topic === shown.topic ? shown.ranks : null;
  const boxes = new Map([...list.children].map((card) => [card.dataset.item, card.getBoundingClientRect()]));
  const largest = Math.max(...items.flatMap((entry) => entry.reasons ?? []).map((part) => part.contribution));
  const cards = items.map((entry, at) => {
    const top = make("div", { className: "top" }, nameOf(entry), before && movement(before.get(entry.item), at));
    const score = make("p", { className: "score" }, caption(entry), place().view !== "user" && rater(entry));
    const about = make("div", { className: "about" }, top, score);
    about.append(...(entry.reasons ?? []).map((part) => reason(part, largest)));
    if (gauge) about.append(bar(entry, gauge(entry)));
    return make("li", { className: "card", data: { item: entry.item } }, cover(entry, { rank: at + 1 }), about);
  });
  $("headline").textContent = headline;
  $("subline").textContent = subline;
  $("results").ariaBusy = false;
  fill(list, cards);
  shown = { topic, ranks: new Map(items.map((entry, at) => [entry.item, at])) };
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const card of cards) {
    const [from, to] = [boxes.get(card.dataset.item), card.getBoundingClientRect()];
    const start = from ? { translate: `${from.x - to.x}px ${from.y - to.y}px` } : { opacity: 0, scale: 0.97 };
    card.animate([{ ...start, offset: 0 }], { duration: 350, easing: "ease-out" });
  }
}

function showRecommended(topic, { items, fallback }, headline, subline, whyPopular) {
  if (fallback) {
    const caption = ({ score }) => `Popularity ${(100 * score).toFixed(score < 0.1 ? 1 : 0)}%`;
    return showCards({ topic: "popular", headline: "Popular with everyone", subline: whyPopular, items, caption });
  }
  const { low, high } = model.scale;
  const caption = ({ score, reasons }) =>
    (rates() ? `Predicted ${Math.min(Math.max(score, low), high).toFixed(1)} of ${high}` : `Score ${figure(score)}`) +
    (reasons?.length === 0 ? " · widely liked" : "");
  showCards({ topic, headline, subline: items.length ? subline : "Nothing is left to recommend.", items, caption });
}

// The views

async function showTaste(_, signal) {
  const chosen = [...picks.values()];
  fill($("picks"), chosen.map((entry) => row(entry, rater(entry))));
  $("clear").hidden = !($("invitation").hidden = picks.size > 0);
  // Written out, since an object would reorder its keys, and the order can matter.
  const history = chosen.map(({ item, value }) => `${JSON.stringify(item)}:${value}`).join();
  const body = `{"history":{${history}},"n":${LISTED},"reasons":${picks.size && REASONS}}`;
  showRecommended(
    "taste",
    await ask("recommend", { body, signal }),
    "Recommended for you",
    `From your ${count(picks.size, "pick")}. The bars show what each one adds to the score.`,
    picks.size ? "These picks tell the model nothing yet. Add another." : "The model knows nothing about you yet.",
  );
}

async function showUser(user, signal) {
  const open = model.reveals_histories;
  $("user").value = user ?? "";
  for (const id of ["history", "history-note", "neighbors"]) $(id).replaceChildren();
  if (user === undefined) {
    const subline = "Give an id from the training data, to see what the model recommends and why.";
    return showCards({ headline: "Look up a user", subline });
  }
  const [listing, history, similar] = await Promise.all([
    ask("recommend", { body: JSON.stringify({ user, n: LISTED, reasons: open ? REASONS : 0 }), signal }),
    open && ask("history", { query: { user, n: LISTED }, signal }),
    open && ask("similar", { query: { user, n: 6 }, signal }),
  ]);
  $("history-note").textContent = !open
    ? "This server keeps users' histories to itself."
    : history.known ? `The top of a history of ${count(history.total, "item")}` : "No such user";
  for (const entry of history.items ?? []) {
    const value = model.scale.kind === "ratings" ? `${entry.value} ★` : `× ${+entry.value?.toFixed(2)}`;
    $("history").append(row(entry, make("span", { className: "value" }, entry.value === null ? "viewed" : value)));
  }
  if (similar && !similar.fallback) {
    const links = similar.users.map((other) => make("a", { href: link("user", other.user) }, other.user));
    $("neighbors").append(make("span", { className: "label" }, "Similar users"), ...links);
  }
  const subline = open ? "The bars show what each item of their history adds to the score." : "Best first.";
  showRecommended(Symbol(), listing, `For user ${user}`, subline, `The model has nothing to go on for ${user}.`);
}

async function showSimilar(item, signal) {
  item ??= [...picks.keys()].at(-1) ?? (await ask("items", { query: { n: 1 }, signal })).items[0].item;
  const [{ items, fallback }, byId] = await Promise.all([
    ask("similar", { query: { item, n: LISTED }, signal }),
    ask("items", { query: { q: item, n: 1 }, signal }),
  ]);
  const { name } = named(byId.items.find((entry) => entry.item === item) ?? { item });
  showCards({
    topic: Symbol(),
    headline: fallback ? "Popular with everyone" : `Similar to ${name}`,
    subline: fallback ? `Too little is known of ${name} to compare it.` : "Choose any title to go on from there.",
    items,
    caption: ({ score }) => (fallback ? "" : `Similarity ${score.toFixed(2)}`),
    gauge: fallback ? null : ({ score }) => score,
  });
}

const VIEWS = { taste: showTaste, user: showUser, similar: showSimilar };

function place() {
  const [view, id] = location.hash.slice(1).split("/");
  if (!Object.hasOwn(VIEWS, view)) return { view: "taste" };
  return { view, id: new URLSearchParams(`id=${id ?? ""}`).get("id") || undefined };
}

const showFound = () => fill($("found"), found.map((entry) => row(entry, rater(entry))));

const show = latestOnly(async (signal) => {
  const { view, id } = place();
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  for (const part of document.querySelectorAll("[data-in]")) part.hidden = !part.dataset.in.includes(view);
  showFound();
  $("results").ariaBusy = true;
  await VIEWS[view](id, signal);
});

const search = latestOnly(async (signal) => {
  const q = $("search").value.trim();
  found = (await ask("items", { query: { q, n: FOUND }, signal })).items;
  $("found-note").textContent = !q ? "Best known" : found.length ? "Best matches" : "No title has those words";
  showFound();
});

// Starting

function lock() {
  complain(sessionStorage.getItem("token") && "That is not the server's token.");
  sessionStorage.removeItem("token");
  document.querySelector("main").hidden = true;
  $("unlock").hidden = false;
  $("token").focus();
}

const start = latestOnly(async (signal) => {
  model = await ask("health", { signal });
  const when = new Date(model.updated_at ?? model.trained_at).toLocaleDateString(undefined, { dateStyle: "medium" });
  const sizes = [count(model.users, "user"), count(model.items, "item"), count(model.rows, "row")];
  $("facts").replaceChildren(make("b", {}, model.model.toUpperCase()), ` · ${sizes.join(" · ")} · ${when}`);
  $("invitation").textContent = `${rates() ? "Rate" : "Like"} a few items, and watch the list change.`;
  $("unlock").hidden = true;
  document.querySelector("main").hidden = false;
  window.onhashchange = show;
  show();
  search();
});

$("search").oninput = search;
$("clear").onclick = () => {
  picks.clear();
  $("search").focus();
  show();
};
$("lookup").onsubmit = (event) => {
  event.preventDefault();
  location.hash = link("user", $("user").value.trim());
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  start();
};
document.onkeydown = (event) => {
  const stops = [$("search"), ...$("found").querySelectorAll("button[tabindex='0']")];
  const at = [$("search"), ...$("found").children].findIndex((node) => node.contains(event.target));
  const step = (event.key === "ArrowDown") - (event.key === "ArrowUp");
  const field = $(place().view === "user" ? "user" : "search");
  const next = event.key === "/" && !event.target.matches("input") ? field : at >= 0 && step && stops[at + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
};
start();

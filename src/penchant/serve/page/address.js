// The address holds the view, the picks and the filters, so that a reload or a copy shows the same.
// For example: #similar/260?like=1&stars4=50&is.genres=Comedy&max.price=20

const VIEWS = ["taste", "user", "similar"];

export function place() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const [view, id] = path.split("/");
  const options = new URLSearchParams(query);
  if (!VIEWS.includes(view) || view === "taste") return { view: "taste", options };
  // Unlike decodeURIComponent, this does not throw at a stray percent sign.
  const decoded = new URLSearchParams(`id=${(id ?? "").replace(/[+&]/g, encodeURIComponent)}`).get("id");
  return { view, id: decoded.trim() || undefined, options };
}

/** The address of a view, with the picks and filters of this one. */
export function link(view, id, options = place().options) {
  return `#${view}${id ? `/${encodeURIComponent(id)}` : ""}${options.size ? `?${options}` : ""}`;
}

/** Changes the address without a step in the browser's history. */
export const settle = (view, id, options) => history.replaceState(null, "", link(view, id, options));

/** Drops the options that are `outdated`, adds others at the end, and shows the result. */
export function revise(outdated, added = []) {
  const { view, id, options } = place();
  settle(view, id, new URLSearchParams([...[...options].filter(([name, value]) => !outdated(name, value)), ...added]));
  dispatchEvent(new Event("revise"));
}

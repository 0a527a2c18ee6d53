// Building the page. Text reaches it only as text nodes, never as markup.

const ICONS = {
  like: "M12 20.5 4.2 12.6a4.9 4.9 0 0 1 7-6.9l.8.8.8-.8a4.9 4.9 0 0 1 7 6.9z",
  stars: "m12 3 2.8 5.8 6.2.9-4.5 4.4 1.1 6.3-5.6-3-5.6 3 1.1-6.3L3 9.7l6.2-.9z",
  open: "m6 9 6 6 6-6",
};

export const $ = (id) => document.getElementById(id);

/** `data` are data attributes, and `vars` are CSS variables. Children that are false or empty are left out. */
export function make(tag, { data, vars = {}, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.dataset, data);
  for (const [name, value] of Object.entries(vars)) node.style.setProperty(`--${name}`, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const span = (className, ...children) => make("span", { className }, ...children);

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.ariaHidden = true;
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

/** Redraws a list, and leaves the keyboard where it was, or as near as it can. */
export function fill(list, nodes) {
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  const spot = [...list.children].findIndex((child) => child.contains(focused));
  list.replaceChildren(...nodes);
  if (!focused) return;
  const same = [...list.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused.dataset.key);
  const near = nodes[Math.min(spot, nodes.length - 1)]?.querySelector(focused.tagName);
  (same ?? near ?? $("headline")).focus({ preventScroll: true });
}

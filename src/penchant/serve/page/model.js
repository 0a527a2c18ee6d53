// What the server says of the model in use, which can be replaced at any time.

import { ask } from "./api.js";
import { $, make, span } from "./dom.js";
import { count, day } from "./words.js";

// Each worker has its own `loaded_at`, so that tells nothing.
const IDENTITY = [
  "model", "goal", "users", "items", "rows", "trained_at", "updated_at", "scale", "denied", "reveals_histories",
  "min_users",
];

export let model = null;

export const rates = () => model.goal === "rating";

/** Asks the server again. If the model is another one, a "model" event tells the rest of the page. */
export async function followModel(signal) {
  const health = await ask("health", { signal });
  $("problems").replaceChildren(...Object.values(health.problems).map((problem) => make("p", {}, problem)));
  const identity = JSON.stringify(IDENTITY.map((name) => health[name]));
  if (identity === model?.identity) return false;
  const { columns } = await ask("columns", { signal });
  if (identity === model?.identity) return false; // Another request has seen to it meanwhile.
  model = { ...health, columns, identity, takesEvents: health.waiting_events !== null };
  const sizes = [count(model.users, "user"), count(model.items, "item"), count(model.rows, "row")];
  const when = day(model.updated_at ?? model.trained_at);
  const name = make("b", {}, model.model.toUpperCase());
  $("facts").replaceChildren(name, ...[...sizes, when].map((fact) => span("", fact)));
  dispatchEvent(new Event("model"));
  return true;
}

/** The rating that one to five stars stand for. */
export function ratingOf(stars) {
  const { high } = model.scale;
  const low = high === 5 && model.scale.low >= 0 ? 1 : model.scale.low;
  return low + ((high - low) * (stars - 1)) / 4;
}

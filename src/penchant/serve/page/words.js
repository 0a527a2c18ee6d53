// Numbers, dates and names as people read them.

const AMOUNTS = new Intl.NumberFormat(undefined, {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
  useGrouping: "min2", // so that a year has no comma
});

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const figure = (number) => (Math.abs(number) >= 0.1 ? number.toFixed(2) : number.toPrecision(2));
export const amount = (number) => AMOUNTS.format(number);
export const capital = (text) => text.replace(/^./u, (letter) => letter.toUpperCase());
export const label = (column) => capital(column.replaceAll("_", " "));

// In UTC, which is how the model read any time that named no zone.
export const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium", timeZone: "UTC" });
export const hour = (time) => new Date(time).toLocaleTimeString(undefined, { timeStyle: "short", timeZone: "UTC" });

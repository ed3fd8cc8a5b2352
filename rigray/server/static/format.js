// Writes numbers, times and values for people.

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });
export const percent = (share) => `${Number((share * 100).toFixed(1))}%`;
export const amount = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.9995) return `${amount(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 120) return `${amount(seconds)} s`;
  return seconds < 7200 ? `${amount(seconds / 60)} min` : `${amount(seconds / 3600)} h`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

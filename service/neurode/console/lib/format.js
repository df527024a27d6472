// Formats values for display.

const MISSING_TEXT = "–";
const MILLISECONDS_PER_DAY = 86_400_000;

/** Rounds to `digits` significant digits, but keeps every integer digit. */
export function formatNumber(value, digits = 4) {
  if (value == null) return MISSING_TEXT;
  const magnitude = Math.abs(value);
  if (magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-5)) return value.toExponential(2);
  if (magnitude >= 10 ** digits) return value.toLocaleString("en", { maximumFractionDigits: 0 });
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

/** Returns the decimal places needed to show `span` with `digits` significant digits. */
export const getDecimalPlaces = (span, digits) =>
  Math.min(20, Math.max(0, digits - 1 - Math.floor(Math.log10(span || 1))));

/** Returns a formatter with fixed decimal places, for values that differ by up to `span`. */
export function createFixedFormatter(span) {
  const digits = getDecimalPlaces(span, 3);
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return new Intl.NumberFormat("en", options).format;
}

export const formatCompact = (value) =>
  Math.abs(value) >= 10_000 && Math.abs(value) < 1e15
    ? value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 })
    : formatNumber(value, 5);

export const formatPercent = (fraction, digits = 1) =>
  fraction == null ? MISSING_TEXT : `${(fraction * 100).toFixed(digits)}%`;

/** Never rounds to 0% or 100%, which would imply certainty. */
export const formatProbability = (probability) =>
  probability > 0.999 ? ">99.9%" : probability < 0.001 ? "<0.1%" : formatPercent(probability);

export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatTimestamp = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** The API gives a date feature's range in days since 1970. */
export const formatEpochDays = (days) =>
  new Date(days * MILLISECONDS_PER_DAY).toISOString().slice(0, 10);
export const parseEpochDays = (date) => Date.parse(date) / MILLISECONDS_PER_DAY;

/** "learning_rate" becomes "Learning rate". */
export const humanizeName = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Truncates in the middle, as names with a common prefix tend to differ at the end. */
export function truncateText(text, maxLength) {
  const suffixLength = Math.floor(maxLength / 2);
  return text.length > maxLength
    ? `${text.slice(0, maxLength - suffixLength - 1)}…${text.slice(-suffixLength)}`
    : text;
}

export const formatList = (names) => new Intl.ListFormat("en").format(names);

// API queries shared by the model tabs: predictions, typical values and sample rows.

import { getJson, postJson } from "../lib/api.js";
import { formatEpochDays, getDecimalPlaces } from "../lib/format.js";
import { hasScope } from "../lib/session.js";

/** With an admin key, `record=false` keeps these out of the traffic counts and prediction log. */
export const requestPredictions = ({ path, selector }, body, query = {}) =>
  postJson([...path, "predict"], body, {
    version: selector,
    record: hasScope("admin") ? false : null,
    ...query,
  });

/** Returns each feature's median or mode from the drift histograms, which outlive the dataset. */
export async function fetchTypicalRow({ path, selector, schema }) {
  const { drift } = await getJson([...path, "monitor"], { version: selector, days: 1 });
  const histograms = new Map(Object.entries(drift.features));
  const getValue = (feature) => getTypicalValue(feature, histograms.get(feature.name)?.bins ?? []);
  return Object.fromEntries(schema.features.map((feature) => [feature.name, getValue(feature)]));
}

/** Samples up to `maxRows` from the start of the training dataset. Null if it is unavailable. */
export async function fetchSampleRows(model, maxRows) {
  const dataset = await model.dataset();
  if (!dataset) return null;
  const limit = Math.min(5000, Math.ceil(100_000 / dataset.columns.length));
  const { items } = await getJson(["datasets", dataset.id, "rows"], { limit });
  return items.filter((_, i) => i % Math.ceil(items.length / maxRows) === 0);
}

/** Sorts `features` by descending importance. */
export function sortByImportance({ metrics }, features) {
  const importances = new Map(Object.entries(metrics.importance ?? {}));
  const getImportance = ({ name }) => importances.get(name) ?? 0;
  return features.toSorted((a, b) => getImportance(b) - getImportance(a));
}

export const hasNumericRange = ({ type, low, high }) => type === "number" && low < high;

function getTypicalValue({ type, categories, low, high }, bins) {
  if (type === "category") {
    const categoryBins = bins.filter((bin) => bin.categories?.length);
    const getMeanCount = ({ training, categories: members }) => training / members.length;
    const [modalBin] = categoryBins.toSorted((a, b) => getMeanCount(b) - getMeanCount(a));
    return modalBin?.categories[0] ?? categories[0] ?? null;
  }
  if (low === null) return null;
  const ranges = bins.filter(({ bin }) => bin === "range");
  let rowsToMedian = ranges.reduce((sum, { training }) => sum + training, 0) / 2;
  // A bin whose upper edge is the median may hold slightly fewer than half of the rows.
  const tolerance = rowsToMedian * 0.04;
  const median =
    ranges.find(({ training }) => (rowsToMedian -= training) <= tolerance)?.up_to ?? high;
  const value = Math.min(Math.max(median, low), high);
  if (type === "date") return formatEpochDays(value);
  return Number(value.toFixed(getDecimalPlaces(high - low, 4)));
}

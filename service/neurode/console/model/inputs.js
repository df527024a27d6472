// An input control for one feature. An empty control is a missing value.

import { h } from "../lib/dom.js";
import { formatEpochDays, formatNumber } from "../lib/format.js";
import { readNumber, renderNumberInput, renderSelect } from "../lib/forms.js";

/** Returns the `fields` for `features`, and `readRow`, which reads their values. */
export function createRowInputs(features, defaultRow) {
  const inputs = features.map((feature) => createFeatureInput(feature, defaultRow[feature.name]));
  return {
    fields: inputs.map(({ name, control, hint }) => [name, control, hint]),
    readRow: () => Object.fromEntries(inputs.map(({ name, read }) => [name, read()])),
  };
}

/** Returns {name, control, hint, read}. */
export function createFeatureInput({ name, type, categories, low, high, spelling }, value) {
  const formatRange = (format) => low !== null && `Seen from ${format(low)} to ${format(high)}`;
  if (type === "number") {
    const control = renderNumberInput(value, { placeholder: "Not known" });
    const unit = spelling.percent ? "%" : spelling.unit && ` ${spelling.unit}`;
    const hint = formatRange((bound) => `${formatNumber(bound)}${unit}`);
    return { name, control, hint, read: () => readNumber(control) };
  }
  const control =
    type === "date"
      ? h("input", { type: "date", value })
      : renderSelect([...categories, ["", "Not known"]], value);
  const hint = type === "date" && formatRange(formatEpochDays);
  return { name, control, hint, read: () => control.value || null };
}

// Renders one prediction and its explanation.

import { renderBars, renderSignedBars } from "../charts/bars.js";
import { h } from "../lib/dom.js";
import {
  createFixedFormatter,
  formatCount,
  formatNumber,
  formatPercent,
  formatProbability,
  humanizeName,
} from "../lib/format.js";
import { renderBadge, renderNotes, renderStats } from "../lib/widgets.js";

const MAX_CLASSES = 5;
const MAX_BARS = 10;
const DECISION_TONES = { approve: "good", refer: "warn", decline: "bad" };

const getMessages = (items) => items.map(({ message }) => message);

export function renderPrediction({ schema, metrics }, prediction, row) {
  const warnings = renderNotes("Take care", getMessages(prediction.warnings ?? []), "warn");
  if (prediction.label !== undefined)
    return [renderClassification(schema, prediction, row), warnings];
  if (!prediction.values) return [renderUnsupervised(prediction), warnings];
  const level = metrics.intervals?.level;
  const renderTarget = (target) => renderRegression(schema, prediction, row, target, level);
  return [schema.targets.map(renderTarget), warnings];
}

export function renderVersionNote({ version, revision }) {
  const updates = revision ? `, with ${formatCount(revision, "row")} learned since` : "";
  return h("small", `Answered by version ${version}${updates}.`);
}

export function summarizePrediction({ label, probabilities, values, outputs, cluster }) {
  if (probabilities) return `${label} (${formatProbability(probabilities[label])})`;
  if (values)
    return Object.entries(values)
      .map(([name, value]) => `${name} ${formatNumber(value)}`)
      .join(", ");
  return outputs?.map((value) => formatNumber(value)).join(", ") ?? `Cluster ${cluster}`;
}

const renderResult = (caption, value, ...details) =>
  h("div.verdict", h("span.muted", caption), h("div", h("strong", value), details));

function renderClassification({ targets: [target], positive }, prediction, row) {
  const { label, probabilities, decision, baseline, contributions, reasons, rule } = prediction;
  const bars = Object.entries(probabilities)
    .sort((a, b) => b[1] - a[1])
    .slice(0, MAX_CLASSES)
    .map(([name, value]) => ({ label: name, value, text: formatProbability(value) }));
  const explainedClass = positive ?? label;
  const formatPoints = (value) => `${(value * 100).toFixed(1)} pts`;
  const summary =
    contributions &&
    `On average, the chance that ${target} is “${explainedClass}” is ${formatPercent(baseline)}. ` +
      `For this case it is ${formatProbability(probabilities[explainedClass])}.`;
  return [
    renderResult(
      target,
      label,
      h("span", `${formatProbability(probabilities[label])} likely`),
      decision && renderBadge(humanizeName(decision), DECISION_TONES[decision]),
      rule !== undefined && renderBadge(rule === null ? "No rule held" : `Rule ${rule}`),
    ),
    bars.length > 2 && renderBars(bars, 1),
    contributions && renderContributions(summary, contributions, row, formatPoints, 1),
    reasons && renderNotes(`What points to “${explainedClass}”`, getMessages(reasons)),
  ];
}

function renderRegression({ targets, written: targetRanges }, prediction, row, target, level) {
  const { values, intervals, baseline, contributions } = prediction;
  const selectTarget = (field) => (targets.length > 1 ? field[target] : field);
  const targetRange = targetRanges.find(({ name }) => name === target);
  const span = targetRange ? targetRange.high - targetRange.low : Math.abs(values[target]);
  const formatValue = createFixedFormatter(span / 10);
  const [low, high] = intervals?.[target] ?? [];
  const interval =
    intervals &&
    `${formatPercent(level, 0)} likely to be from ${formatValue(low)} to ${formatValue(high)}`;
  const result = renderResult(target, formatValue(values[target]), interval && h("span", interval));
  if (!contributions) return result;
  const summary = `On average ${target} is ${formatValue(selectTarget(baseline))}.`;
  return [
    result,
    renderContributions(summary, selectTarget(contributions), row, formatValue, span),
  ];
}

function renderUnsupervised({ cluster, distance, outputs }) {
  if (outputs)
    return renderStats(outputs.map((value, i) => [`Output ${i + 1}`, formatNumber(value)]));
  const distanceNote = h("span", `${formatNumber(distance, 3)} from its centre`);
  return renderResult("Nearest group", `Cluster ${cluster}`, distanceNote);
}

/** `formatMagnitude` formats a contribution's absolute value. `span` is the output's range. */
function renderContributions(summary, contributions, row, formatMagnitude, span) {
  const ranked = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const createEntry = (label, value) => ({
    label,
    value,
    text: `${value < 0 ? "−" : "+"}${formatMagnitude(Math.abs(value))}`,
  });
  const formatValue = (value) =>
    typeof value === "number" ? formatNumber(value, 6) : (value ?? "not known");
  const renderLabel = (name) => [name, " ", h("span.muted", formatValue(row[name]))];
  const [shown, rest] = [ranked.slice(0, MAX_BARS), ranked.slice(MAX_BARS)];
  const entries = shown.map(([name, value]) => createEntry(renderLabel(name), value));
  const restTotal = rest.reduce((sum, [, value]) => sum + value, 0);
  if (rest.length) entries.push(createEntry(formatCount(rest.length, "other column"), restTotal));
  const description = h("p.muted", `${summary} Each bar is what one column adds or takes away.`);
  const header = h("header", h("h3", "Why"), description);
  return h("div.stack.why", header, renderSignedBars(entries, span / 10));
}

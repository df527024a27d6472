// Formats the metrics of a version or job, with labels for non-experts.

import { h } from "../lib/dom.js";
import { formatNumber, formatPercent, humanizeName } from "../lib/format.js";
import { renderStats } from "../lib/widgets.js";

const formatFixed = (value) => value.toFixed(3);
const describeBaseline = ({ baseline }) =>
  baseline?.accuracy != null && `Plain guessing gets ${formatPercent(baseline.accuracy)}`;
const describeAuc = ({ linear }) =>
  "1 is perfect and 0.5 is chance" +
  (linear?.auc != null ? `. A linear model gets ${formatFixed(linear.auc)}` : "");
const describeCalibration = () => "How far off its probabilities are";
const METRIC_FORMATS = [
  ["accuracy", "Right answers", formatPercent, describeBaseline],
  ["auc", "Ranking (AUC)", formatFixed, describeAuc],
  ["calibration_error", "Calibration error", formatPercent, describeCalibration],
  ["character_error", "Letters misread", formatPercent],
  ["word_error", "Words misread", formatPercent],
  ["fidelity", "Agrees with the network", formatPercent],
];
const SPLIT_DESCRIPTIONS = {
  test: "test rows, which it never learned from",
  validation: "rows that were held back from learning",
  out_of_fold: "rows, each answered by networks that had not learned it",
  training: "rows that it learned from, so it will do worse on new ones",
};

/** Returns an array of [label, value, hint]. */
export function formatMetrics(metrics) {
  const targets = Object.entries(metrics.targets ?? {});
  const entries = [
    ...METRIC_FORMATS.filter(([key]) => metrics[key] != null).map(
      ([key, label, format, getHint]) => [label, format(metrics[key]), getHint?.(metrics)],
    ),
    ...targets.flatMap(([name, { mae, r2 }]) => {
      const baselineMae = metrics.baseline?.targets?.[name].mae;
      const hint =
        baselineMae != null && `Plain guessing misses by ${formatNumber(baselineMae, 3)}`;
      const linearR2 = metrics.linear?.targets[name].r2;
      const r2Hint =
        "The share of its variation explained" +
        (linearR2 != null ? `. A linear model gets ${formatFixed(linearR2)}` : "");
      return [
        [`Average miss on ${name}`, formatNumber(mae, 3), hint],
        r2 != null && [`R² of ${name}`, formatFixed(r2), r2Hint],
      ];
    }),
  ].filter(Boolean);
  if (entries.length) return entries;
  return Object.entries(metrics)
    .filter(([key, value]) => typeof value === "number" && key !== "rows")
    .map(([key, value]) => [humanizeName(key), formatNumber(value)]);
}

export function renderMetrics(metrics) {
  const splitDescription = SPLIT_DESCRIPTIONS[metrics.measured_on];
  const isOptimistic = metrics.steered && metrics.measured_on !== "training";
  return [
    renderStats(formatMetrics(metrics)),
    splitDescription &&
      h(
        "small",
        `Measured on ${formatNumber(metrics.rows)} ${splitDescription}.`,
        metrics.weight && ` They are weighted by “${metrics.weight}”.`,
        isOptimistic && " They also guided training, so the figures may be a little kind.",
      ),
  ];
}

/** Returns table headers and one row for each of `allMetrics`. */
export function tabulateMetrics(allMetrics, maxColumns = 4) {
  const formatted = allMetrics.map((metrics) => new Map(formatMetrics(metrics ?? {})));
  const labels = new Set(formatted.flatMap((values) => [...values.keys()]));
  const headers = [...labels].slice(0, maxColumns);
  const rows = formatted.map((values) => headers.map((header) => values.get(header) ?? "–"));
  return { headers, rows };
}

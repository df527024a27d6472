// The Quality tab: metrics, confusion matrix, calibration curve and parity plots.

import { renderHeatTable } from "../charts/heat_table.js";
import {
  computeExtent,
  createPercentAxis,
  getSeriesColour,
  renderDot,
  renderLine,
  renderPlot,
} from "../charts/plot.js";
import { h, svg } from "../lib/dom.js";
import { formatCount, formatNumber, formatPercent } from "../lib/format.js";
import { hasGlobalScope } from "../lib/session.js";
import {
  renderAsync,
  renderCard,
  renderEmptyState,
  renderLink,
  renderNotes,
  renderScopeNotice,
} from "../lib/widgets.js";
import { renderMetrics } from "./metrics.js";
import { fetchSampleRows, requestPredictions } from "./queries.js";

const MAX_CLASSES = 40;
const MAX_POINTS = 500;
const COLOUR = getSeriesColour(0);

export async function renderQualityTab(model) {
  const { version, metrics, schema } = model;
  if (!version.metrics) {
    return renderEmptyState(
      "This version has no scores of its own, as it changed after training. Score it on a dataset under Versions.",
    );
  }
  const notes = renderNotes("Notes and advice", version.notes, "warn");
  const jobLink =
    version.job &&
    hasGlobalScope("read") &&
    renderLink("See its learning curve", ["jobs", version.job]);
  const hasMatrix = metrics.confusion_matrix && metrics.labels.length <= MAX_CLASSES;
  const calibration = metrics.reliability && renderCalibration(metrics);
  return [
    renderCard("Scores", null, renderMetrics(metrics), notes, jobLink),
    h("div.pair", hasMatrix && renderConfusionMatrix(metrics), calibration),
    schema.task === "regression" && model.isTabular && renderAsync(renderParityPlots(model)),
  ];
}

function renderConfusionMatrix({ confusion_matrix: matrix, labels }) {
  const titles = { label: "Confusion matrix", xLabel: "The model said", yLabel: "Really" };
  return renderCard(
    "Right and wrong answers",
    "The diagonal holds the right answers. Every other cell is a kind of mistake.",
    renderHeatTable({ ...titles, columns: labels, rows: labels }, (actual, predicted) => {
      const count = matrix[actual][predicted];
      const level = count / (matrix[actual].reduce((a, b) => a + b) || 1);
      const text = [formatNumber(count), labels.length <= 5 && h("small", formatPercent(level))];
      return { text, level, kind: actual === predicted ? "plain" : "wrong" };
    }),
  );
}

const renderDiagonal = (toX, toY, { low, high }) =>
  svg("line.ideal", { x1: toX(low), y1: toY(low), x2: toX(high), y2: toY(high) });

function renderCalibration({ reliability, positive }) {
  // The bands of a rare class all lie near 0, so the axes end at the first tenth above them.
  const rates = reliability.flatMap(({ predicted, observed }) => [predicted, observed]);
  const high = Math.max(Math.ceil(10 * Math.max(...rates)), 1) / 10;
  const [x, y] = [
    positive === null ? "How sure it was" : `Chance it gave to “${positive}”`,
    "How often it happened",
  ].map((label) => ({ ...createPercentAxis(label), high }));
  // Versions from 0.1.0 have bands of unequal size, and no `share`.
  const sizes = reliability.map(({ share, rows }) => share ?? rows);
  const maxSize = Math.max(...sizes);
  return renderCard(
    "Calibration",
    "When it says 70%, does that happen 70% of the time? On the dashed line, it does. Each dot is a band of rows.",
    renderPlot({ label: "Calibration", x, y }, (toX, toY) => {
      const points = reliability.map(({ predicted, observed }) => [toX(predicted), toY(observed)]);
      const dots = reliability.map(({ predicted, observed, rows }, i) => {
        const title = `${formatCount(rows, "row")}: said ${formatPercent(predicted)}, happened ${formatPercent(observed)}`;
        return renderDot(...points[i], COLOUR, 3 + 3 * Math.sqrt(sizes[i] / maxSize), title);
      });
      return [renderDiagonal(toX, toY, x), renderLine(points, COLOUR), dots];
    }),
  );
}

const isExcluded = ({ warnings }) => warnings?.some(({ code }) => code === "excluded_by_filter");

async function renderParityPlots(model) {
  if (!hasGlobalScope("admin"))
    return renderScopeNotice("admin", "Drawing predicted against actual");
  const { prepare, targets } = model.schema;
  const isAligned = prepare?.resample || Object.keys(prepare?.delay ?? {}).length;
  if (isAligned || targets.some((name) => prepare?.derive[name]))
    return renderEmptyState(
      "This version prepares its target, so the raw rows do not hold the actual values. A score job gives both.",
    );
  const rows = await fetchSampleRows(model, MAX_POINTS);
  if (!rows)
    return renderEmptyState(
      "Predicted against actual needs the training dataset, which is not on this server.",
    );
  const { predictions } = await requestPredictions(model, { rows });
  const cards = model.schema.targets.map((target) => {
    const pairs = rows
      .map((row, i) => [row[target], predictions[i].values[target]])
      .filter(([actual], i) => typeof actual === "number" && !isExcluded(predictions[i]));
    if (!pairs.length) return null;
    const range = computeExtent(pairs.flat());
    const [x, y] = ["Actual", "Predicted"].map((label) => ({ label, ...range }));
    return renderCard(
      `Predicted against actual: ${target}`,
      `${formatCount(pairs.length, "row")} of the training file. It learned from most of them, so expect a wider spread on new rows.`,
      renderPlot({ label: `Predicted against actual ${target}`, x, y }, (toX, toY) => {
        const dots = pairs.map(([actual, predicted]) =>
          renderDot(toX(actual), toY(predicted), COLOUR, 2.5),
        );
        return [svg("g.cloud", dots), renderDiagonal(toX, toY, range)];
      }),
    );
  });
  return h("div.pair", cards);
}

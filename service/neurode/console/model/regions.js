// Decision regions: the prediction over two features, with the others fixed at typical values.

import { createMinMaxScaler } from "../charts/heat_table.js";
import { getSeriesColour, renderDot, renderLegend, renderPlot } from "../charts/plot.js";
import { h, svg } from "../lib/dom.js";
import { formatNumber, truncateText } from "../lib/format.js";
import { renderFields, renderSelect } from "../lib/forms.js";
import { hasScope } from "../lib/session.js";
import { createSlot, renderCard, renderEmptyState, renderScopeNotice } from "../lib/widgets.js";
import {
  fetchSampleRows,
  fetchTypicalRow,
  hasNumericRange,
  requestPredictions,
  sortByImportance,
} from "./queries.js";

const MAX_STEPS = 44;
const MAX_CELLS = 200_000;
const MAX_CATEGORIES = 16;
const MAX_DOTS = 150;

export function renderDecisionRegions(model) {
  const { schema } = model;
  const canVary = (feature) => hasNumericRange(feature) || feature.categories.length > 1;
  const axisFeatures = sortByImportance(model, schema.features.filter(canVary));
  if (axisFeatures.length < 2) return null;
  const title = schema.task === "regression" ? "How the answer varies" : "Decision regions";
  if (!hasScope("admin"))
    return renderCard(title, null, renderScopeNotice("admin", "Drawing this"));

  const onchange = () => result.show(renderRegions());
  const options = axisFeatures.map(({ name }, i) => [i, name]);
  const [xSelect, ySelect] = [0, 1].map((index) => renderSelect(options, index, { onchange }));
  const target = renderSelect(schema.targets, null, { onchange });
  const referenceRows = Promise.all([
    fetchTypicalRow(model),
    schema.classes.length ? fetchSampleRows(model, MAX_DOTS) : null,
  ]);
  const result = createSlot();

  async function renderRegions() {
    const [typicalRow, examples] = await referenceRows;
    if (xSelect.value === ySelect.value) return renderEmptyState("Choose two different columns.");
    const affordableSteps = Math.floor(Math.sqrt(MAX_CELLS / schema.features.length));
    const steps = Math.max(8, Math.min(MAX_STEPS, affordableSteps));
    const [x, y] = [xSelect, ySelect].map(({ value }) => createAxis(axisFeatures[value], steps));
    const cells = x.bands.flatMap((column) => y.bands.map((row) => [column, row]));
    const rows = cells.map(([column, row]) => ({
      ...typicalRow,
      [x.label]: column.value,
      [y.label]: row.value,
    }));
    const { predictions } = await requestPredictions(model, { rows });
    const { getStyle, legendEntries } = createPalette(schema, predictions, target.value);
    const getClass = (row) => String(row[target.value]);
    const visibleRows = (examples ?? []).filter(
      (row) => x.containsRow(row) && y.containsRow(row) && schema.classes.includes(getClass(row)),
    );
    function drawMarks(toX, toY) {
      const regions = cells.map(([column, row], i) => {
        const [left, top] = [toX(column.from), toY(row.to)];
        const size = { width: toX(column.to) - left, height: toY(row.from) - top };
        return svg("rect.region", { x: left, y: top, ...size, vars: getStyle(predictions[i]) });
      });
      const dots = visibleRows.map((row) => {
        const colour = getClassColour(schema, getClass(row));
        return renderDot(toX(x.getCoordinate(row)), toY(y.getCoordinate(row)), colour);
      });
      return [regions, svg("g.ringed", dots)];
    }
    const label = `${title} over ${x.label} and ${y.label}`;
    return [
      renderPlot({ label, x, y, height: 360 }, drawMarks),
      renderLegend(legendEntries),
      visibleRows.length > 0 &&
        h(
          "small",
          "Dots are training rows, coloured by their real outcome. Their other columns differ, so some fall on the other side.",
        ),
    ];
  }

  onchange();
  const colourField = schema.targets.length > 1 && ["Colour by", target];
  return renderCard(
    title,
    "What it answers as two columns change, while the others keep typical values.",
    renderFields([["Across", xSelect], ["Up", ySelect], colourField], "compact"),
    result,
  );
}

/** Returns a plot axis, with its grid `bands` and functions that locate a row on it. */
function createAxis({ name, type, low, high, categories }, steps) {
  if (type === "number") {
    const interpolate = (step) => low + ((high - low) * step) / steps;
    const bands = Array.from({ length: steps }, (_, i) => ({
      from: interpolate(i),
      to: interpolate(i + 1),
      value: interpolate(i + 0.5),
    }));
    const containsRow = (row) => row[name] !== null && row[name] >= low && row[name] <= high;
    return { label: name, low, high, bands, containsRow, getCoordinate: (row) => row[name] };
  }
  const visibleCategories = categories.slice(0, MAX_CATEGORIES);
  return {
    label: name,
    low: 0,
    high: visibleCategories.length,
    ticks: visibleCategories.map((value, i) => [i + 0.5, truncateText(value, 9)]),
    bands: visibleCategories.map((value, i) => ({ from: i, to: i + 1, value })),
    containsRow: (row) => visibleCategories.includes(row[name]),
    getCoordinate: (row) => visibleCategories.indexOf(row[name]) + 0.5,
  };
}

/** The positive class has the same colour as positive contributions. */
const getClassColour = ({ classes, positive }, label) =>
  getSeriesColour(positive === null ? classes.indexOf(label) : Number(label === positive));

function createPalette(schema, predictions, target) {
  const [first] = predictions;
  if (first.values || first.outputs) {
    const getValue = ({ values, outputs }) => values?.[target] ?? outputs[0];
    const values = predictions.map(getValue);
    const scaleValue = createMinMaxScaler(values);
    const name = target || "Output 1";
    return {
      getStyle: (prediction) => ({
        colour: getSeriesColour(0),
        level: 0.05 + 0.95 * scaleValue(getValue(prediction)),
      }),
      legendEntries: [
        [`${name} ${formatNumber(Math.min(...values))}`, "var(--accent-soft)"],
        [`${name} ${formatNumber(Math.max(...values))}`, getSeriesColour(0)],
      ],
    };
  }
  const getName = ({ label, cluster }) => label ?? `Cluster ${cluster}`;
  const getColour = ({ label, cluster }) =>
    label === undefined ? getSeriesColour(cluster) : getClassColour(schema, label);
  const getLevel = ({ label, probabilities }) => 0.42 * (probabilities?.[label] ?? 1) ** 2;
  const colourByName = new Map(predictions.map((each) => [getName(each), getColour(each)]));
  return {
    getStyle: (prediction) => ({ colour: getColour(prediction), level: getLevel(prediction) }),
    legendEntries: [...colourByName],
  };
}

// The Best settings tab: an engine calibration map over two operating inputs, as a heat map.

import { createMinMaxScaler, renderHeatTable } from "../charts/heat_table.js";
import { createLinspace } from "../charts/plot.js";
import { postJson } from "../lib/api.js";
import { h, setChildren } from "../lib/dom.js";
import { createFixedFormatter, formatNumber } from "../lib/format.js";
import {
  createLiveSlot,
  readNumber,
  renderActionButton,
  renderField,
  renderFields,
  renderForm,
  renderNumberInput,
  renderSelect,
} from "../lib/forms.js";
import { hasScope } from "../lib/session.js";
import {
  downloadFile,
  renderCard,
  renderDisclosure,
  renderError,
  renderNotes,
  renderScopeNotice,
  renderTable,
} from "../lib/widgets.js";
import { createFeatureInput } from "./inputs.js";
import { fetchTypicalRow, hasNumericRange } from "./queries.js";

const ROLES = [
  ["across", "Map: across"],
  ["down", "Map: down"],
  ["set", "Find the best"],
  ["hold", "Hold fixed"],
];
const MAX_DEFAULT_SETTINGS = 4;
const MAX_REASONS = 4;

export const canTune = ({ isTabular, schema }) =>
  isTabular && schema.task === "regression" && schema.features.some(hasNumericRange);

export async function renderTuneTab(model) {
  if (!hasScope("predict")) return renderScopeNotice("predict", "Finding the best settings");
  const { features, targets } = model.schema;
  const typicalRow = await fetchTypicalRow(model);
  const adjustable = features.filter(hasNumericRange);
  const defaultRoles = [
    ...["across", "down"].slice(0, adjustable.length - 1),
    ...Array(MAX_DEFAULT_SETTINGS).fill("set"),
  ];
  const inputs = features.map((feature) => {
    const role = defaultRoles[adjustable.indexOf(feature)] ?? "hold";
    return createInputRow(feature, role, typicalRow[feature.name]);
  });
  const objective = renderSelect(
    targets.flatMap((name) => [
      [JSON.stringify({ minimize: name }), `Lowest ${name}`],
      [JSON.stringify({ maximize: name }), `Highest ${name}`],
    ]),
  );
  const gridSize = renderNumberInput(8, { min: 2, max: 32, step: 1, required: true });
  const limits = targets.map((name) => ({
    name,
    min: renderNumberInput(),
    max: renderNumberInput(),
  }));
  const confidence = renderNumberInput(95, { min: 50, max: 99.9, required: true });
  const result = createLiveSlot();

  async function runOptimization() {
    const filterByRole = (role) => inputs.filter((input) => input.role.value === role);
    if (filterByRole("across").length > 1 || filterByRole("down").length > 1)
      return renderError({ detail: "A map has one input across and one down." });
    if (!filterByRole("set").length)
      return renderError({ detail: "Choose “Find the best” for at least one input." });
    const [xAxis, yAxis] = ["across", "down"].map((role) => {
      const [input] = filterByRole(role);
      return (
        input && {
          name: input.name,
          values: createGridValues(input.readRange(), readNumber(gridSize)),
        }
      );
    });
    const axes = [xAxis, yAxis].filter(Boolean).map(({ name, values }) => [name, values]);
    const constants = filterByRole("hold").map(({ name, readValue }) => [name, [readValue()]]);
    const bounds = filterByRole("set").map(({ name, readRange }) => [name, readRange()]);
    const outputLimits = limits
      .filter(({ min, max }) => min.value || max.value)
      .map(({ name, min, max }) => [name, { min: readNumber(min), max: readNumber(max) }]);
    const request = {
      grid: Object.fromEntries([...axes, ...constants]),
      bounds: Object.fromEntries(bounds),
      objective: JSON.parse(objective.value),
      limits: Object.fromEntries(outputLimits),
      confidence: readNumber(confidence) / 100,
    };
    const map = await postJson([...model.path, "optimize"], request, { version: model.selector });
    return renderMapCard(model, request, map, xAxis, yAxis);
  }

  const scrollToResult = () => result.scrollIntoView({ block: "nearest" });
  const inputRows = inputs.map(({ name, role, values }) => [name, role, values]);
  const limitFields = limits.flatMap(({ name, min, max }) => [
    [`${name} at least`, min],
    [`${name} at most`, max],
  ]);
  limitFields.push(["Confidence in each limit (%)", confidence, "50 limits the prediction alone."]);
  const form = renderForm(
    "Make the map",
    () => runOptimization().finally(() => requestAnimationFrame(scrollToResult)),
    result,
    renderTable("Inputs", ["Input", "Use", "Range or value"], inputRows),
    h("div.fields", renderField("Aim", objective), renderField("Cells along each side", gridSize)),
    renderDisclosure("Limits on the outputs", renderFields(limitFields)),
  );
  const description =
    "Pick the inputs that you cannot choose, such as speed and load, for the map. Neurode finds the best of the others in each cell.";
  return [renderCard("Find the best settings", description, form), result];
}

function createInputRow(feature, defaultRole, typicalValue) {
  const { name, low, high } = feature;
  const role = renderSelect(hasNumericRange(feature) ? ROLES : ROLES.slice(-1), defaultRole, {
    "aria-label": `Use of ${name}`,
    onchange: renderControls,
  });
  const from = renderNumberInput(low, { required: true, "aria-label": `${name} from` });
  const to = renderNumberInput(high, { required: true, "aria-label": `${name} to` });
  const { control, read } = createFeatureInput(feature, typicalValue);
  control.setAttribute("aria-label", `Value of ${name}`);
  const values = h("div.range");
  function renderControls() {
    setChildren(values, role.value === "hold" ? control : [from, "to", to]);
  }
  renderControls();
  return { name, role, values, readValue: read, readRange: () => [from, to].map(readNumber) };
}

/** Returns `count` evenly spaced values within the range, rounded to about a tenth of a step. */
function createGridValues([from, to], count) {
  const [low, high] = [Math.min(from, to), Math.max(from, to)];
  if (low === high) return [low];
  const unit = 10 ** Math.floor(Math.log10((high - low) / count) - 1);
  const [first, last] = [Math.ceil(low / unit - 1e-9), Math.floor(high / unit + 1e-9)];
  return createLinspace(first, last, count).map((units) =>
    Number((Math.round(units) * unit).toPrecision(12)),
  );
}

function renderMapCard({ path, selector, record }, request, response, xAxis, yAxis) {
  const { settings, outputs, points, feasible, notes } = response;
  const layers = [
    ...settings.map((name) => ["settings", name, `Best ${name}`]),
    ...outputs.map((name) => ["outputs", name, `Resulting ${name}`]),
  ];
  const layerOptions = layers.map(([, , title], i) => [i, title]);
  const layer = renderSelect(layerOptions, 0, { onchange: renderMap });
  const map = h("div");
  const matchesAxis = ({ point }, axis, i) => !axis || point[axis.name] === axis.values[i];
  const formatLabels = (axis) => axis?.values.map((value) => formatNumber(value)) ?? ["Any"];

  function renderMap() {
    const [group, name, label] = layers[layer.value];
    const values = points.filter((entry) => entry.feasible).map((entry) => entry[group][name]);
    const scaleValue = createMinMaxScaler(values);
    const span = Math.max(...values) - Math.min(...values);
    const formatValue = values.length > 1 ? createFixedFormatter(span) : formatNumber;
    const [columns, rows] = [xAxis, yAxis].map(formatLabels);
    const axes = { label, xLabel: xAxis?.name, yLabel: yAxis?.name, columns, rows };
    const table = renderHeatTable(axes, (row, column) => {
      const cell = points.find(
        (entry) => matchesAxis(entry, xAxis, column) && matchesAxis(entry, yAxis, row),
      );
      if (!cell.feasible) return { text: "–", level: 0, title: cell.reason.message, kind: "none" };
      return { text: formatValue(cell[group][name]), level: scaleValue(cell[group][name]) };
    });
    setChildren(map, table);
  }

  const options = { body: request, query: { version: selector, format: "csv" } };
  const downloadCsv = () =>
    downloadFile(`${record.name}-map.csv`, "POST", [...path, "optimize"], options);

  renderMap();
  const result = createLiveSlot();
  const downloadButton = renderActionButton("Download as CSV", downloadCsv, { result });
  const reasons = [...new Set(points.flatMap(({ reason }) => reason?.message ?? []))];
  return renderCard(
    "The map",
    `${formatNumber(feasible)} of ${formatNumber(points.length)} cells have settings.`,
    h("div.spread", renderField("Show", layer), downloadButton),
    result,
    map,
    renderNotes("Notes", notes),
    renderNotes("Why some cells are empty", reasons.slice(0, MAX_REASONS), "warn"),
  );
}

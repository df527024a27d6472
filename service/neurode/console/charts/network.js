// A diagram of a network's units and connections.

import { h, svg } from "../lib/dom.js";
import { formatNumber, truncateText } from "../lib/format.js";
import { renderLegend, renderResponsiveSvg } from "./plot.js";

const MAX_LAYER_UNITS = 40;
const MAX_CONNECTIONS = 600;

/** Finds the units and connections that reach an output. `layers` are [unit][input] matrices. */
export function findConnectedSubgraph(layers) {
  const units = [layers.at(-1).map((_, unit) => unit)];
  const connections = [];
  for (let layer = layers.length - 1; layer >= 0; layer--) {
    const incoming = units[0].flatMap((to) =>
      layers[layer][to].flatMap((weight, from) => (weight ? [{ layer, from, to, weight }] : [])),
    );
    connections.push(incoming);
    units.unshift([...new Set(incoming.map(({ from }) => from))].sort((a, b) => a - b));
  }
  return { units, connections: connections.flat() };
}

export const isDrawable = ({ units, connections }) =>
  connections.length <= MAX_CONNECTIONS && units.every((layer) => layer.length <= MAX_LAYER_UNITS);

/** Zeroes the weakest units and connections of `layers`, so that the rest can be drawn. */
export function keepStrongest(layers) {
  const selectLargest = (items, count, measure) =>
    new Set(items.toSorted((a, b) => measure(b) - measure(a)).slice(0, count));
  const { units, connections } = findConnectedSubgraph(layers);
  const keptUnits = layers.map((matrix, layer) => {
    const strengths = matrix[0].map((_, from) => Math.hypot(...matrix.map((row) => row[from])));
    return selectLargest(units[layer], MAX_LAYER_UNITS, (unit) => strengths[unit]);
  });
  const strongest = layers.map((matrix) => matrix.map((row) => row.map(() => 0)));
  layers.forEach((_, depth) => {
    const candidates = connections.filter(
      ({ layer, from, to }) =>
        layer === depth && keptUnits[layer].has(from) && (keptUnits[layer + 1]?.has(to) ?? true),
    );
    const count = Math.floor(MAX_CONNECTIONS / layers.length);
    for (const { from, to, weight } of selectLargest(candidates, count, (c) => Math.abs(c.weight)))
      strongest[depth][to][from] = weight;
  });
  return strongest;
}

export function renderNetwork({ units, connections }, inputs, outputs) {
  const height = Math.max(200, 20 * Math.max(...units.map((layer) => layer.length)));
  const outputLayer = units.length - 1;
  const maxWeight = Math.max(...connections.map(({ weight }) => Math.abs(weight)));
  const label = `A network with layers of ${units.map((layer) => layer.length).join(", ")} units`;

  function drawNetwork(width) {
    const maxLabelLength = Math.floor(width / 26);
    const measureMargin = (names) =>
      20 + 7 * Math.min(maxLabelLength, Math.max(0, ...names.map((name) => name.length)));
    const [left, right] = [measureMargin(inputs), width - measureMargin(outputs)];
    const toX = (layer) => left + ((right - left) * layer) / outputLayer;
    const toY = (layer, unit) =>
      (height * (units[layer].indexOf(unit) + 0.5)) / units[layer].length;
    function renderConnection({ layer, from, to, weight }) {
      const start = { x1: toX(layer), y1: toY(layer, from) };
      const end = { x2: toX(layer + 1), y2: toY(layer + 1, to) };
      const attributes = { ...start, ...end, vars: { strength: Math.abs(weight) / maxWeight } };
      const title = svg("title", formatNumber(weight));
      return svg(`line.connection.${weight > 0 ? "up" : "down"}`, attributes, title);
    }
    const renderUnit = (layer, unit) =>
      svg("circle.unit", { cx: toX(layer), cy: toY(layer, unit), r: 6 });
    const renderLabels = (selector, x, layer, names) =>
      units[layer].map((unit) =>
        svg(
          selector,
          { x, y: toY(layer, unit) + 4 },
          truncateText(names[unit] ?? "", maxLabelLength),
        ),
      );
    return [
      connections.map(renderConnection),
      units.map((layerUnits, layer) => layerUnits.map((unit) => renderUnit(layer, unit))),
      renderLabels("text.end.title", left - 13, 0, inputs),
      renderLabels("text.title", right + 13, outputLayer, outputs),
    ];
  }
  const legend = renderLegend([
    ["Positive weight", "var(--up)"],
    ["Negative weight", "var(--down)"],
  ]);
  return h("div.stack", renderResponsiveSvg(label, height, drawNetwork), legend);
}

// The Inside tab: feature importance, decision regions and the network diagram.

import { renderBars } from "../charts/bars.js";
import {
  findConnectedSubgraph,
  isDrawable,
  keepStrongest,
  renderNetwork,
} from "../charts/network.js";
import { sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatList, formatNumber, formatPercent } from "../lib/format.js";
import { hasGlobalScope } from "../lib/session.js";
import { renderAsync, renderCard, renderEmptyState } from "../lib/widgets.js";
import { renderDeriveButton } from "./derive.js";
import { renderDecisionRegions } from "./regions.js";

const MAX_COLUMNS = 20;
const MAX_WEIGHT_BYTES = 2 ** 20;

export async function renderInsideTab(model) {
  const { importance, rules } = model.metrics;
  const network =
    rules === undefined &&
    renderCard(
      "The network",
      "Inputs are on the left and answers on the right. A thicker line is a stronger connection.",
      renderAsync(renderNetworkDiagram(model)),
      renderPruning(model),
    );
  const cards = h("div.stack", importance && renderImportanceCard(importance), network);
  return h("div.pair", cards, renderDecisionRegions(model));
}

function renderImportanceCard(importance) {
  const ranked = Object.entries(importance).sort((a, b) => b[1] - a[1]);
  const bars = ranked.map(([label, value]) => ({ label, value, text: formatPercent(value) }));
  return renderCard(
    "What matters most",
    "Each column's share of the say in the answers.",
    renderBars(bars.slice(0, MAX_COLUMNS)),
    ranked.length > MAX_COLUMNS &&
      h("small", `The top ${MAX_COLUMNS} of ${formatCount(ranked.length, "column")}.`),
  );
}

async function renderNetworkDiagram({ path, selector, schema }) {
  const tooLarge = renderEmptyState("This network is too large to draw.");
  const response = await sendRequest("GET", [...path, "versions", selector, "weights"]);
  if (response.headers.get("Content-Length") > MAX_WEIGHT_BYTES)
    return response.body.cancel().then(() => tooLarge);
  const weights = await response.json();
  if (weights.members)
    return renderEmptyState(
      `This version blends ${formatCount(weights.members.length, "network")}, which is too much to draw.`,
    );
  const layers = (weights.layers ?? [weights]).map((layer) => layer.weights);
  if (!layers[0] || !weights.inputs) return renderEmptyState("This version has no layers to draw.");
  const whole = findConnectedSubgraph(layers);
  const subgraph = isDrawable(whole) ? whole : findConnectedSubgraph(keepStrongest(layers));
  if (!isDrawable(subgraph)) return tooLarge;
  const names = schema.task === "classification" ? schema.classes : schema.targets;
  const outputCount = layers.at(-1).length;
  // A binary classifier may have a single output, for the second class.
  const outputs = outputCount <= names.length ? names.slice(-outputCount) : [];
  const diagram = renderNetwork(subgraph, weights.inputs, outputs);
  if (subgraph === whole) return diagram;
  const total = formatCount(whole.connections.length, "connection");
  return h("div", diagram, h("small", `The strongest ${subgraph.connections.length} of ${total}.`));
}

function renderPruning(model) {
  const pruning = model.metrics.pruning;
  if (pruning) {
    return h(
      "p.muted",
      `Pruning left ${formatNumber(pruning.after.links)} of ${formatCount(pruning.before.links, "connection")}.`,
      pruning.error_ratio > 0 &&
        ` Its error is ${pruning.error_ratio.toFixed(2)} times the original's.`,
      pruning.dropped_features.length > 0 &&
        ` It no longer needs ${formatList(pruning.dropped_features)}.`,
    );
  }
  if (!hasGlobalScope("admin") || !model.hasCapability("prune")) return null;
  const description =
    "Pruning makes a smaller network that answers nearly as well. It is saved as a separate model.";
  return [h("p.muted", description), renderDeriveButton("Prune it", "prune", model)];
}

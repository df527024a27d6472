// The dataset page: column profiles, a preview and the training form.

import { renderBars, renderHistogram } from "../charts/bars.js";
import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatTimestamp,
  truncateText,
} from "../lib/format.js";
import { createLiveSlot, renderDeleteButton } from "../lib/forms.js";
import { hasGlobalScope } from "../lib/session.js";
import {
  renderBadge,
  renderCard,
  renderHeading,
  renderNotes,
  renderScopeNotice,
  renderTable,
  renderTile,
} from "../lib/widgets.js";
import { renderTrainForm } from "../training/train_form.js";

const COLUMNS_PER_PAGE = 48;

export async function renderDatasetPage({ id, query }) {
  const path = ["datasets", id];
  const [dataset, { columns }, rows] = await Promise.all([
    getJson(path),
    getJson([...path, "profile"]),
    getJson([...path, "rows"], { limit: 10 }),
  ]);
  const isAdmin = hasGlobalScope("admin");
  const result = createLiveSlot();
  const question = `Delete ${dataset.name}? Models that were trained on it keep working.`;
  const tiles = renderColumnTiles(columns, dataset.rows);
  const preview = renderPreview(columns.slice(0, COLUMNS_PER_PAGE), rows.items);
  return [
    renderHeading(
      dataset.name,
      `${formatCount(dataset.rows, "row")} · ${formatCount(columns.length, "column")} · added ${formatTimestamp(dataset.created_at)}`,
      isAdmin && renderDeleteButton("Delete", path, result, question),
    ),
    result,
    renderNotes("Noticed while reading the file", dataset.notes),
    isAdmin
      ? await renderTrainForm(dataset, columns, Object.fromEntries(query))
      : renderScopeNotice("admin", "Training"),
    renderCard("Columns", "How the values in each column are spread.", tiles),
    renderCard("First rows", "As Neurode read them.", preview),
  ];
}

function renderColumnTiles(columns, rowCount) {
  const tiles = h("div.tiles");
  const moreButton = h("button.quiet", { onclick: appendTiles }, "Show more columns");
  function appendTiles() {
    const start = tiles.children.length;
    const page = columns.slice(start, start + COLUMNS_PER_PAGE);
    tiles.append(...page.map((column) => renderColumnTile(column, rowCount)));
    moreButton.hidden = tiles.children.length === columns.length;
  }
  appendTiles();
  return [tiles, moreButton];
}

function renderColumnTile(column, rowCount) {
  const missing = column.missing
    ? `${formatNumber(column.missing)} missing (${formatPercent(column.missing / rowCount)})`
    : "none missing";
  const counts = `${formatCount(column.distinct, "different value")}, ${missing}`;
  const summary = h("small", column.unit ? `In ${column.unit}: ${counts}` : counts);
  const distribution = renderDistribution(column, rowCount);
  return renderTile(column.name, renderBadge(column.type), distribution, summary);
}

function renderDistribution({ name, histogram, frequent, min, max }, rowCount) {
  if (frequent) {
    return renderBars(
      frequent.slice(0, 4).map(({ value, count }) => ({
        label: value,
        value: count,
        text: formatPercent(count / rowCount, 0),
      })),
    );
  }
  if (!histogram) return null;
  const formatValue = (value) =>
    typeof value === "string" ? value.slice(0, 10) : formatNumber(value);
  const edges = histogram.edges.map(formatValue);
  const titles = histogram.counts.map(
    (count, i) => `${edges[i]} to ${edges[i + 1]}: ${formatCount(count, "row")}`,
  );
  const series = [{ values: histogram.counts, kind: "now" }];
  return renderHistogram(`How ${name} is spread`, series, titles, [min, max].map(formatValue));
}

function renderPreview(columns, rows) {
  function renderCell({ name, type }, row) {
    if (row[name] === null) return h("span.muted", "missing");
    if (type === "image")
      return h("img.thumbnail", { src: `data:image/png;base64,${row[name]}`, alt: name });
    return truncateText(String(row[name]), 60);
  }
  const headers = columns.map(({ name }) => name);
  const cells = rows.map((row) => columns.map((column) => renderCell(column, row)));
  return renderTable("First rows", headers, cells);
}

// A heat map rendered as a table of values.

import { h } from "../lib/dom.js";
import { renderColumnHeaders, renderScroller } from "../lib/widgets.js";

/** `getCell(row, column)` returns {text, level, title, kind}, with `level` in [0, 1]. */
export function renderHeatTable({ label, xLabel, yLabel, columns, rows }, getCell) {
  const renderCell = ({ text, level, title, kind = "plain" }) =>
    h(`td.${kind}`, { title, vars: { level } }, text);
  const head = [
    h("tr", h("td"), h("th.axis", { colspan: columns.length, scope: "colgroup" }, xLabel)),
    h("tr", h("th.axis", { scope: "col" }, yLabel), renderColumnHeaders(columns)),
  ];
  const body = rows.map((name, row) => {
    const cells = columns.map((_, column) => renderCell(getCell(row, column)));
    return h("tr", h("th", { scope: "row" }, name), cells);
  });
  return renderScroller(label, h("table.heat", h("thead", head), h("tbody", body)));
}

/** Returns a function that maps the range of `values` to [0, 1]. */
export function createMinMaxScaler(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return (value) => (high > low ? (value - low) / (high - low) : 0.5);
}

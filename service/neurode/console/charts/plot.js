// Plots with axes. The SVG is redrawn on resize, not scaled, so that its text stays readable.

import { h, setChildren, svg } from "../lib/dom.js";
import { formatCompact, formatPercent, truncateText } from "../lib/format.js";

const CHARACTER_WIDTH = 6.6;
const SERIES_COLOUR_COUNT = 8;

export const getSeriesColour = (index) => `var(--series-${index % SERIES_COLOUR_COUNT})`;

/** `drawContent(width)` returns the SVG's children. `label` is its accessible name. */
export function renderResponsiveSvg(label, height, drawContent) {
  const image = svg("svg", { role: "img", "aria-label": label, height });
  const container = h("div.drawing", image);
  let renderedWidth = 0;
  new ResizeObserver(([entry]) => {
    const { width } = entry.contentRect;
    if (width && width !== renderedWidth) setChildren(image, drawContent((renderedWidth = width)));
  }).observe(container);
  return container;
}

/**
 * An axis is {label, low, high}, with optional `format`, `isInteger` or `ticks`: [value, text]
 * pairs. `drawMarks(toX, toY)` receives the scales from values to pixels.
 */
export function renderPlot({ label, x, y, height = 280 }, drawMarks) {
  return renderResponsiveSvg(label, height, (width) => {
    const yTicks = computeTicks(y, height / 60);
    const left = 34 + CHARACTER_WIDTH * Math.max(...yTicks.map(([, text]) => text.length));
    const [right, top, bottom] = [width - 18, 10, height - 44];
    const [toX, toY] = [createLinearScale(x, left, right), createLinearScale(y, bottom, top)];
    const transform = `translate(12 ${(top + bottom) / 2}) rotate(-90)`;
    return [
      yTicks.map(([value, text]) => [
        svg("line.rule", { x1: left, x2: right, y1: toY(value), y2: toY(value) }),
        svg("text.end", { x: left - 8, y: toY(value) + 4 }, text),
      ]),
      computeTicks(x, (right - left) / 80).map(([value, text]) =>
        svg("text.middle", { x: toX(value), y: bottom + 18 }, text),
      ),
      svg("text.middle.title", { x: (left + right) / 2, y: height - 5 }, truncateText(x.label, 44)),
      svg("text.middle.title", { transform }, truncateText(y.label, 34)),
      drawMarks(toX, toY),
    ];
  });
}

/** Returns the range of `values`, padded by 4% at each end. */
export function computeExtent(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const padding = (high - low || Math.abs(high) || 1) * 0.04;
  return { low: low - padding, high: high + padding };
}

const formatPercentTick = (fraction) => formatPercent(fraction, 0);
export const createPercentAxis = (label) => ({ label, low: 0, high: 1, format: formatPercentTick });

export const createLinspace = (low, high, count) =>
  Array.from({ length: count }, (_, i) => low + ((high - low) * i) / (count - 1));

export const renderLine = (points, colour) =>
  svg("polyline.line", { points: points.join(" "), vars: { colour } });

export const renderDot = (cx, cy, colour, r = 3, title = "") =>
  svg("circle.dot", { cx, cy, r, vars: { colour } }, title && svg("title", title));

/** Each entry is [text, colour]. */
export const renderLegend = (entries) =>
  h("ul.legend", ...entries.map(([text, colour]) => h("li", { vars: { colour } }, text)));

function createLinearScale({ low, high }, from, to) {
  return (value) => from + ((to - from) * (value - low)) / (high - low || 1);
}

function computeTicks({ low, high, format = formatCompact, ticks, isInteger }, targetCount) {
  if (ticks) return ticks.filter((_, i) => i % Math.ceil(ticks.length / (targetCount * 1.4)) === 0);
  const minStep = Math.max((high - low || 1) / Math.max(targetCount, 2), isInteger ? 1 : 0);
  const unit = 10 ** Math.floor(Math.log10(minStep));
  const step = unit * [1, 2, 5, 10].find((multiplier) => multiplier * unit >= minStep * 0.75);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  const values = Array.from({ length }, (_, i) => (first + i) * step);
  return values.map((value) => [value, format(value + 0)]);
}

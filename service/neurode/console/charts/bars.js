// Horizontal bar charts and small histograms.

import { h, svg } from "../lib/dom.js";

/** Each entry is {label, value, text}. A value of `maxValue` fills the width. */
export function renderBars(entries, maxValue = Math.max(...entries.map(({ value }) => value))) {
  const bars = entries.map((entry) => renderBar(entry, "plain", 0, entry.value / (maxValue || 1)));
  return h("ul.bars", bars);
}

/**
 * Draws positive values right of a shared zero line, and negative values left. The axis spans at
 * least `minSpan`, so that small values are not magnified.
 */
export function renderSignedBars(entries, minSpan) {
  const values = entries.map(({ value }) => value);
  const [minValue, maxValue] = [Math.min(0, ...values), Math.max(0, ...values)];
  const span = Math.max(maxValue - minValue, minSpan) || 1;
  const axisStart = (minValue + maxValue - span) / 2;
  const bars = entries.map((entry) => {
    const start = (Math.min(entry.value, 0) - axisStart) / span;
    return renderBar(entry, entry.value > 0 ? "up" : "down", start, Math.abs(entry.value) / span);
  });
  return h("ul.bars.signed", { vars: { zero: -axisStart / span } }, bars);
}

/** Each of `series` is {values, kind}. Their bars are grouped by bin, which `titles` describe. */
export function renderHistogram(label, series, titles, [startLabel, endLabel]) {
  const maxValue = Math.max(...series.flatMap(({ values }) => values)) || 1;
  const width = 0.86 / series.length;
  const viewport = { viewBox: `0 0 ${titles.length} 1`, preserveAspectRatio: "none" };
  const bars = series.map(({ values, kind }, seriesIndex) =>
    values.map((value, bin) => {
      const height = value && Math.max(value / maxValue, 0.02);
      const bounds = { x: bin + 0.07 + seriesIndex * width, y: 1 - height, width, height };
      return svg(`rect.${kind}`, bounds, svg("title", titles[bin]));
    }),
  );
  const image = svg("svg.histogram", { role: "img", "aria-label": label, ...viewport }, bars);
  return h("div", image, h("div.ends", h("span", startLabel), h("span", endLabel)));
}

function renderBar({ label, text }, kind, start, size) {
  const track = h("span.track", h(`span.bar.${kind}`, { vars: { start, size } }));
  return h("li", h("span.name", label), track, h("span.amount", text));
}

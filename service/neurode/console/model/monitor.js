// The Monitor tab: a version's traffic, drift, live accuracy and update guard status.

import { renderHistogram } from "../charts/bars.js";
import { renderLegend } from "../charts/plot.js";
import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  formatCount,
  formatEpochDays,
  formatList,
  formatNumber,
  formatPercent,
  humanizeName,
  parseEpochDays,
} from "../lib/format.js";
import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderNotice,
  renderStats,
  renderTable,
  renderTile,
} from "../lib/widgets.js";
import { renderMetrics, tabulateMetrics } from "./metrics.js";

const WINDOW_DAYS = 30;
const MAX_COLUMNS = 48;
const STATUSES = {
  stable: ["Stable", "good"],
  drifted: ["Drifted", "bad"],
  too_few_rows: ["Too few rows", "plain"],
  not_tested: ["Not tested", "plain"],
};

export async function renderMonitorTab({ path, version, schema }) {
  const query = { version: version.version, days: WINDOW_DAYS };
  const { traffic, drift, outcomes } = await getJson([...path, "monitor"], query);
  const live = await getJson([...path, "live"]);
  const isLive = live.version === version.version;
  return [
    isLive && live.guard.detail && renderNotice("warn", live.guard.detail),
    h("div.pair", renderTrafficCard(traffic), renderAccuracyCard(outcomes, isLive && live.metrics)),
    renderDriftCard(drift, schema),
  ];
}

function renderTrafficCard({ requests, rows, days }) {
  const today = Math.floor(parseEpochDays(new Date().toISOString()));
  const dates = Array.from({ length: WINDOW_DAYS }, (_, i) =>
    formatEpochDays(today - WINDOW_DAYS + 1 + i),
  );
  const values = dates.map((date) => days.find((entry) => entry.day === date)?.rows ?? 0);
  const titles = dates.map((date, i) => `${date}: ${formatCount(values[i], "row")}`);
  const series = [{ values, kind: "now" }];
  return renderCard(
    "Traffic",
    `This version, over the last ${WINDOW_DAYS} days.`,
    renderStats([
      ["Requests", formatNumber(requests)],
      ["Rows answered", formatNumber(rows)],
    ]),
    rows > 0 && renderHistogram("Rows answered each day", series, titles, [dates[0], "Today"]),
  );
}

function renderAccuracyCard(outcomes, onlineMetrics) {
  return renderCard(
    "Live accuracy",
    "How it does on new cases whose real outcome is known.",
    outcomes && [
      h("h3", `On ${formatCount(outcomes.rows, "labelled prediction")}`),
      renderMetrics(outcomes),
    ],
    outcomes?.decisions &&
      renderTable(
        "Outcomes by decision",
        ["Decision", "Cases", "Went bad"],
        Object.entries(outcomes.decisions).map(([name, cases]) => [
          humanizeName(name),
          formatNumber(cases.rows),
          formatPercent(cases.bad_rate),
        ]),
      ),
    onlineMetrics && renderOnlineMetrics(onlineMetrics),
    !outcomes &&
      !onlineMetrics &&
      renderEmptyState(
        "No outcomes have come in. A program sends them to this model's /labels or /learn.",
      ),
  );
}

function renderOnlineMetrics({ overall, recent }) {
  const windows = [["all", overall]];
  if (recent.rows < overall.rows) windows.push(["last", recent]);
  const entries = windows.flatMap(([windowName, { rows: rowCount, live, frozen }]) => [
    [`Learning, ${windowName} ${formatNumber(rowCount)}`, live],
    [`As trained, ${windowName} ${formatNumber(rowCount)}`, frozen],
  ]);
  const { headers, rows } = tabulateMetrics(entries.map(([, metrics]) => metrics));
  const labelledRows = rows.map((cells, i) => [entries[i][0], ...cells]);
  return [
    h("h3", "On taught rows, each before it was learned"),
    renderTable("Scores on taught rows", ["Copy and rows", ...headers], labelledRows),
  ];
}

function renderDriftCard({ status, rows, drifted, features, score }, schema) {
  const types = new Map(schema.features.map(({ name, type }) => [name, type]));
  const columns = Object.entries(features).sort(([, a], [, b]) => (b.psi ?? 0) - (a.psi ?? 0));
  if (!columns.length) return null;
  const summary = {
    stable: renderNotice("good", "New cases look like the training data."),
    drifted: renderNotice(
      "warn",
      `There is drift in ${drifted.length ? formatList(drifted) : "the answers"}. Find out why, and consider training on newer rows.`,
    ),
    not_tested: renderEmptyState("The only input is a date, which is expected to move on."),
    too_few_rows: renderEmptyState(
      `Drift is judged from 100 rows on. So far there are ${formatNumber(rows)}.`,
    ),
  }[status];
  const renderFeatureTile = ([name, entry]) =>
    renderDriftTile(name, entry, types.get(name) === "date" ? formatEpochDays : formatNumber);
  const renderScoreTile = ([name, entry]) =>
    renderDriftTile(`Answer: ${name}`, entry, formatNumber);
  return renderCard(
    "Drift",
    "Whether the cases that it is asked about still look like those it learned from.",
    summary,
    rows > 0 && [
      renderLegend([
        ["In training", "var(--faint)"],
        ["Now", "var(--series-0)"],
      ]),
      h(
        "div.tiles",
        columns.slice(0, MAX_COLUMNS).map(renderFeatureTile),
        Object.entries(score).map(renderScoreTile),
      ),
    ],
  );
}

function renderDriftTile(name, { status, psi, alarm_at: alarmThreshold, bins: allBins }, format) {
  const bins = allBins.filter((bin) => bin.training || bin.count);
  const normalizeCounts = (key) => {
    const total = bins.reduce((sum, bin) => sum + bin[key], 0);
    return bins.map((bin) => bin[key] / (total || 1));
  };
  const [training, current] = ["training", "count"].map(normalizeCounts);
  const names = bins.map(({ bin, above, up_to: upTo, categories }) => {
    if (bin !== "range") return categories?.join(", ") ?? bin;
    if (upTo !== null) return `up to ${format(upTo)}`;
    return above !== null ? `over ${format(above)}` : "any value";
  });
  const series = [
    { values: training, kind: "then" },
    { values: current, kind: "now" },
  ];
  const titles = names.map(
    (bin, i) =>
      `${bin}: ${formatPercent(training[i])} in training, ${formatPercent(current[i])} now`,
  );
  return renderTile(
    name,
    renderBadge(...STATUSES[status]),
    bins.length > 0 &&
      renderHistogram(`${name} in training and now`, series, titles, [names[0], names.at(-1)]),
    psi !== null &&
      h("small", `Shift (PSI) ${psi.toFixed(2)}, alarm at ${alarmThreshold.toFixed(2)}`),
  );
}

// The Rules tab: a version's rules, or a button that extracts them.

import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatNumber, formatPercent } from "../lib/format.js";
import { createLiveSlot, renderActionButton } from "../lib/forms.js";
import { hasGlobalScope } from "../lib/session.js";
import {
  downloadFile,
  renderActions,
  renderCard,
  renderScopeNotice,
  renderStats,
} from "../lib/widgets.js";
import { renderDeriveButton } from "./derive.js";

const COMPARISONS = { "<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least" };

export async function renderRulesTab(model) {
  if (model.metrics.rules === undefined) {
    return renderCard(
      "Turn it into rules",
      "Neurode can look for a few if-then rules that answer nearly as this version does. They are saved as a separate model, which anyone can read and check.",
      hasGlobalScope("admin")
        ? renderDeriveButton("Find rules", "rules", model)
        : renderScopeNotice("admin", "Finding rules"),
    );
  }
  const path = [...model.path, "versions", model.version.version, "rules"];
  const { rules, default: defaultLabel, accuracy, fidelity, measured_on } = await getJson(path);
  const renderOutcome = (label) => [model.schema.targets[0], " is ", h("strong", label)];
  const result = createLiveSlot();
  function renderDownloadButton(label, format, extension) {
    const name = `${model.record.name}.${extension}`;
    const downloadRules = () => downloadFile(name, "GET", path, { query: { format } });
    return renderActionButton(label, downloadRules, { result });
  }
  function renderRule({ conditions, label, support, precision }, index) {
    const precisionText = precision !== null && ` · right ${formatPercent(precision)} of the time`;
    const summary = h("small", `Rule ${index} · ${formatCount(support, "row")}`, precisionText);
    const clauses = conditions.map((condition, i) =>
      renderClause(i ? "and" : "If", renderCondition(condition)),
    );
    return h("li", summary, clauses, renderClause("then", renderOutcome(label)));
  }
  const defaultRule = h("li", renderClause("Else", renderOutcome(defaultLabel)));
  const split = measured_on === "training" ? "training" : "held-back";
  return renderCard(
    "Rules",
    "The first rule that holds gives the answer.",
    h("ol.rules", rules.map(renderRule), defaultRule),
    renderStats([
      ["Right answers", formatPercent(accuracy), `On ${split} rows`],
      fidelity !== null && ["Agrees with the network", formatPercent(fidelity)],
    ]),
    renderActions(
      renderDownloadButton("Download as text", "text", "txt"),
      renderDownloadButton("Download as SQL", "sql", "sql"),
    ),
    result,
  );
}

const renderClause = (keyword, content) =>
  h("p.clause", h("span.muted", keyword), h("span", content));

function renderCondition({ column, weights, op, value }) {
  const subject = weights ? renderWeightedSum(weights) : h("strong", column);
  if (op === "missing") return [subject, " is missing"];
  if (Array.isArray(value)) return [subject, op === "in" ? " is " : " is not ", value.join(" or ")];
  const threshold = typeof value === "number" ? formatNumber(value, 15) : value;
  return [subject, ` ${COMPARISONS[op]} `, threshold];
}

function renderWeightedSum(weights) {
  return Object.entries(weights).map(([name, weight], i) => [
    weight < 0 ? " − " : i > 0 && " + ",
    Math.abs(weight) !== 1 && `${formatNumber(Math.abs(weight), 15)} × `,
    h("strong", name),
  ]);
}

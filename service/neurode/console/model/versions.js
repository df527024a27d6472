// The Versions tab: lists, compares and promotes versions.

import { deleteResource, getJson, postJson, putJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatTimestamp } from "../lib/format.js";
import {
  createLiveSlot,
  renderActionButton,
  renderDeleteButton,
  renderFields,
  renderForm,
  renderSelect,
} from "../lib/forms.js";
import { refreshPage } from "../lib/navigation.js";
import { hasGlobalScope, hasScope } from "../lib/session.js";
import {
  renderActions,
  renderBadge,
  renderCard,
  renderLink,
  renderLinkButton,
  renderPagedTable,
  renderScopeNotice,
  renderTable,
} from "../lib/widgets.js";
import { formatMetrics, tabulateMetrics } from "./metrics.js";

const ORIGINS = {
  train: "Trained",
  search: "Best of a search",
  prune: "Pruned",
  rules: "Rules",
  live: "Taught",
  copy: "Copied",
  import: "Imported",
};

export async function renderVersionsTab(model) {
  const { path, record, versions } = model;
  const [promotions, datasets, dataset] = await Promise.all([
    record.aliases.production &&
      getJson([...path, "aliases", "production", "history"], { limit: 10 }),
    hasGlobalScope("read") && getJson(["datasets"]),
    model.dataset(),
  ]);
  const result = createLiveSlot();
  const question = `Delete ${record.name} and all its versions? This cannot be undone.`;
  return [
    renderVersionList(model),
    record.revision > 0 && renderOnlineModel(model),
    h(
      "div.pair",
      versions.items.length > 1 && datasets && renderComparison(model, datasets.items),
      promotions && renderPromotions(promotions.items),
    ),
    renderActions(
      dataset &&
        hasGlobalScope("admin") &&
        renderLinkButton("Train a new version", ["datasets", dataset.id], buildRetrainQuery(model)),
      hasScope("admin") && renderDeleteButton("Delete the model", path, result, question),
    ),
    result,
  ];
}

function renderPromotions(promotions) {
  const rows = promotions.map(({ created_at, previous, version, by }) => [
    formatTimestamp(created_at),
    `${previous ?? "none"} → ${version ?? "none"}`,
    by,
  ]);
  return renderCard("Promotions", null, renderTable("Promotions", ["When", "Change", "By"], rows));
}

/** A button that refreshes the page after `update` succeeds. */
const renderUpdateButton = (label, update, options) =>
  renderActionButton(label, () => update().then(() => void refreshPage()), options);

const buildRetrainQuery = ({ record, version, schema }) => ({
  model: record.name,
  algorithm: version.algorithm,
  target: schema.targets[0],
  positive: version.spec.positive === null ? undefined : schema.positive,
});

function renderVersionList({ path, record, versions, servedVersion }) {
  const { production } = record.aliases;
  const { headers } = tabulateMetrics(versions.items.map(({ metrics }) => metrics));
  const result = createLiveSlot();
  const alias = [...path, "aliases", "production"];

  function renderAliasButton(version) {
    const options = { result, kind: "small" };
    if (version === production) {
      const question = "Let the newest version answer from now on?";
      return renderUpdateButton("Unpin", () => deleteResource(alias), { ...options, question });
    }
    const label = version < servedVersion ? "Roll back" : "Promote";
    const question = `Put version ${version} into service? Every caller gets it at once.`;
    return renderUpdateButton(label, () => putJson(alias, { version }), { ...options, question });
  }

  function renderCells({ version, origin, parent, algorithm, policy, metrics, created_at }) {
    const metricValues = new Map(formatMetrics(metrics ?? {}));
    const otherAliases = Object.keys(record.aliases).filter(
      (name) => record.aliases[name] === version && name !== "production",
    );
    return [
      renderActions(
        renderLink(`Version ${version}`, [...path, "quality"], { version }),
        version === servedVersion && renderBadge("In service", "good"),
        policy && renderBadge("Policy"),
        otherAliases.map((name) => renderBadge(name)),
      ),
      parent?.model === record.name
        ? `${ORIGINS[origin]} from ${parent.version}`
        : `${ORIGINS[origin]}, ${algorithm}`,
      ...headers.map((header) => metricValues.get(header) ?? "–"),
      formatTimestamp(created_at),
      hasScope("admin") && renderAliasButton(version),
    ];
  }

  return renderCard(
    "Versions",
    production
      ? `Version ${production} is promoted. It answers every caller until you promote another.`
      : "The newest version answers, until you promote one. From then on, training and teaching do not change what is served.",
    renderPagedTable(
      "Versions",
      ["Version", "Made", ...headers, "Created", h("span.unseen", "Action")],
      [...path, "versions"],
      versions,
      renderCells,
    ),
    result,
    !hasScope("admin") && renderScopeNotice("admin", "Promoting or rolling back"),
  );
}

function renderOnlineModel({ path, record }) {
  const result = createLiveSlot();
  const learned = formatCount(record.revision, "row");
  const question = `Forget the ${learned} learned? This cannot be undone.`;
  const freezeModel = () => postJson([...path, "versions"], {});
  const discardUpdates = () => deleteResource([...path, "live"]);
  return renderCard(
    "Learned since",
    `The live copy of version ${record.newest} has learned ${learned}.`,
    hasScope("admin") &&
      renderActions(
        renderUpdateButton("Save as a version", freezeModel, { result }),
        renderUpdateButton("Forget them", discardUpdates, { result, question, kind: "quiet" }),
      ),
    result,
  );
}

function renderComparison({ path, versions, schema }, datasets) {
  const rawTargets = schema.targets.filter((name) => !schema.prepare?.derive[name]);
  const requiredColumns = [...schema.features.map(({ name }) => name), ...rawTargets];
  const suitable = datasets.filter(({ columns }) =>
    requiredColumns.every((name) => columns.some((column) => column.name === name)),
  );
  if (!suitable.length) return null;
  const options = versions.items.map(({ version }) => [version, `Version ${version}`]);
  const [first, second] = [1, 0].map((index) => renderSelect(options, options[index][0]));
  const dataset = renderSelect(
    suitable.map(({ id, name, rows }) => [id, `${name} (${formatCount(rows, "row")})`]),
  );
  const result = createLiveSlot();
  async function compareVersions() {
    const query = { dataset: dataset.value, version: [first.value, second.value] };
    const { versions: scored } = await getJson([...path, "compare"], query);
    const allMetrics = scored.map(({ metrics }) => metrics);
    const { headers, rows } = tabulateMetrics(allMetrics, Infinity);
    return renderTable(
      "Comparison",
      ["Score", ...scored.map(({ version }) => `Version ${version}`)],
      headers.map((header, i) => [header, ...rows.map((row) => row[i])]),
    );
  }
  const fields = [
    ["This one", first],
    ["Against", second],
    ["Dataset", dataset],
  ];
  return renderCard(
    "Compare on the same rows",
    "The test is fair on a dataset that neither version learned from.",
    renderForm("Compare", compareVersions, result, renderFields(fields, "compact")),
    result,
  );
}

// The model page: one version, with the tabs that apply to its schema.

import { getJson, ignoreNotFound } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatList } from "../lib/format.js";
import { createLiveSlot, renderDeleteButton, renderSelect } from "../lib/forms.js";
import { buildHash, navigateTo } from "../lib/navigation.js";
import { hasGlobalScope, hasScope } from "../lib/session.js";
import { renderAsync, renderEmptyState, renderHeading } from "../lib/widgets.js";
import { renderDecisionsTab } from "../model/decisions.js";
import { renderInsideTab } from "../model/inspection.js";
import { renderMonitorTab } from "../model/monitor.js";
import { canTune, renderTuneTab } from "../model/optimization.js";
import { renderQualityTab } from "../model/quality.js";
import { renderRulesTab } from "../model/rules.js";
import { renderTryTab } from "../model/try.js";
import { renderVersionsTab } from "../model/versions.js";

const canInspect = ({ isTabular }) => isTabular;
const canHaveRules = ({ isTabular, schema }) => isTabular && schema.task === "classification";
const canHavePolicy = ({ schema }) => schema.positive !== null && !schema.sequence;
/** Each is [id, title, renderTab], and a predicate if the tab applies only to some models. */
const TABS = [
  ["try", "Try it", renderTryTab],
  ["quality", "Quality", renderQualityTab],
  ["inside", "Inside", renderInsideTab, canInspect],
  ["rules", "Rules", renderRulesTab, canHaveRules],
  ["decisions", "Decisions", renderDecisionsTab, canHavePolicy],
  ["tune", "Best settings", renderTuneTab, canTune],
  ["monitor", "Monitor", renderMonitorTab],
  ["versions", "Versions", renderVersionsTab],
];

export async function renderModelPage({ id: name, tab, query }) {
  const record = await getJson(["models", name]);
  const result = createLiveSlot();
  if (record.newest === null) {
    const button = hasScope("admin") && renderDeleteButton("Delete", ["models", name], result);
    return [
      renderHeading(name, null, button),
      result,
      renderEmptyState("This model has no version yet. It gets one when a training job succeeds."),
    ];
  }
  const requestedVersion = query.get("version");
  const model = await loadModelContext(record, requestedVersion);
  const tabs = TABS.filter(([, , , isApplicable]) => !isApplicable || isApplicable(model));
  const [currentTab, , renderTab] = tabs.find(([id]) => id === tab) ?? tabs[0];
  const links = tabs.map(([id, title]) => {
    const href = buildHash([...model.path, id], { version: requestedVersion });
    return h("a", { href, "aria-current": id === currentTab && "page" }, title);
  });
  return [
    renderHeading(name, describeTask(model), renderVersionPicker(model, currentTab)),
    h("nav.tabs", { "aria-label": "Model" }, links),
    renderAsync(renderTab(model)),
  ];
}

/**
 * Loads the context that every tab receives. `selector` is the ?version= value, and may select the
 * online model.
 */
async function loadModelContext(record, requestedVersion) {
  const path = ["models", record.name];
  const selector = requestedVersion ?? record.aliases.production ?? "latest";
  const [version, versions] = await Promise.all([
    getJson([...path, "versions", selector]),
    getJson([...path, "versions"], { limit: 20 }),
  ]);
  const algorithm = hasGlobalScope("read")
    ? await getJson(["algorithms", version.algorithm])
    : null;
  const schema = version.input_schema;
  return {
    record,
    path,
    selector,
    version,
    versions,
    schema,
    servedVersion: record.aliases.production ?? record.newest,
    metrics: version.metrics ?? {},
    /** A model-restricted key cannot read capabilities, so this defaults to true. */
    hasCapability: (capability) => algorithm?.capabilities.includes(capability) ?? true,
    /** Whether the model makes one prediction from one row of scalar values. */
    isTabular:
      !schema.sequence && !schema.window && schema.features.every(({ type }) => type !== "image"),
    dataset: async () =>
      version.dataset && hasGlobalScope("read")
        ? ignoreNotFound(getJson(["datasets", version.dataset]))
        : null,
  };
}

function describeTask({ schema: { task, targets, features }, version }) {
  const action =
    { unsupervised: "Finds patterns in", transcription: "Reads the writing in" }[task] ??
    `Predicts ${formatList(targets)} from`;
  const source = features.some(({ type }) => type === "image")
    ? "an image"
    : formatCount(features.length, "column");
  return `${action} ${source} · ${version.algorithm}`;
}

function renderVersionPicker({ path, version, versions, servedVersion }, tab) {
  const listed = versions.items.map((item) => item.version);
  const formatLabel = (n) => `Version ${n}${n === servedVersion ? " · in service" : ""}`;
  const numbers = new Set([...listed, version.version, servedVersion]);
  const options = [...numbers].map((number) => [number, formatLabel(number)]);
  const onchange = ({ target }) => navigateTo([...path, tab], { version: target.value });
  const attributes = { id: "version", "aria-label": "Version", onchange };
  return renderSelect(options, version.version, attributes);
}

// The Decisions tab: the policy that maps a probability to approve, refer or decline.

import {
  createPercentAxis,
  getSeriesColour,
  renderLegend,
  renderLine,
  renderPlot,
} from "../charts/plot.js";
import { getJson, postJson } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { formatPercent } from "../lib/format.js";
import {
  createLiveSlot,
  readNumber,
  renderFields,
  renderForm,
  renderNumberInput,
  renderSelect,
} from "../lib/forms.js";
import { navigateTo } from "../lib/navigation.js";
import { hasScope } from "../lib/session.js";
import {
  renderCard,
  renderDisclosure,
  renderEmptyState,
  renderError,
  renderNotice,
  renderScopeNotice,
  renderStats,
} from "../lib/widgets.js";

const CURVES = [
  ["approval_rate", "Cases approved"],
  ["bad_rate", "Approved cases that go bad"],
];

export async function renderDecisionsTab(model) {
  const { path, version, schema, metrics } = model;
  const policy =
    version.policy && (await getJson([...path, "versions", version.version, "policy"]));
  const stats = policy
    ? renderPolicyStats(policy)
    : renderEmptyState("This version gives a risk, and leaves the decision to you.");
  const form = hasScope("admin")
    ? renderPolicyForm(model, policy)
    : renderScopeNotice("admin", "Setting a policy");
  const description =
    "Cases between the two limits are referred to a person, as are empty or extreme ones.";
  return [
    renderNotice(
      "plain",
      "Risk here is the chance that ",
      h("strong", `${schema.targets[0]} is “${schema.positive}”`),
      ". If that is the good outcome, train again with the other as the outcome to watch for.",
    ),
    renderCard("Policy", null, stats),
    h(
      "div.pair",
      renderCard("Set a policy", description, form),
      metrics.thresholds && renderTradeOff(metrics.thresholds, policy),
    ),
  ];
}

function renderPolicyStats({ approve_below: low, decline_from: high, expected }) {
  return [
    renderStats([
      ["Approved", formatPercent(expected?.approval_rate), `Risk below ${formatPercent(low)}`],
      high > low && ["Referred", formatPercent(expected?.referral_rate), "Risk in between"],
      ["Declined", formatPercent(expected?.decline_rate), `Risk of ${formatPercent(high)} or more`],
      ["Approved, then went bad", formatPercent(expected?.bad_rate), "Of those approved"],
    ]),
    expected && h("small", "What these limits would have done to the held-back rows."),
  ];
}

function renderPolicyForm({ path, selector, record, version, schema }, policy) {
  const toPercent = (fraction) => Number((fraction * 100).toFixed(4));
  const renderThresholdInput = (fraction) =>
    renderNumberInput(toPercent(fraction), { min: 0, max: 100, required: true });
  const approveInput = renderThresholdInput(policy?.approve_below ?? 0.2);
  const declineInput = renderThresholdInput(policy?.decline_from ?? 0.5);
  const lossInput = renderNumberInput(null, { min: 0 });
  const gainInput = renderNumberInput(null, { min: 0 });
  const positiveSelect = renderSelect([["", "Automatic"], ...schema.classes]);
  const result = createLiveSlot();

  function setThresholdsFromCosts() {
    const [loss, gain] = [readNumber(lossInput), readNumber(gainInput)];
    if (loss > 0 && gain > 0)
      approveInput.value = declineInput.value = toPercent(gain / (gain + loss));
  }

  async function savePolicy() {
    const [from, to] = [readNumber(approveInput) / 100, readNumber(declineInput) / 100];
    if (from > to)
      return renderError({
        detail: "The limit for approving cannot be above the limit for declining.",
      });
    const thresholds = from === to ? { threshold: from } : { refer: [from, to] };
    const newVersion = await postJson([...path, "versions"], {
      from: selector,
      policy: {
        ...thresholds,
        refer_unreliable: version.policy?.refer_unreliable ?? true,
        reasons: version.policy?.reasons,
        acknowledge_protected: version.policy?.acknowledge_protected,
      },
      positive: positiveSelect.value || undefined,
    });
    navigateTo([...path, "decisions"], { version: newVersion.version });
  }

  const thresholdFields = [
    ["Approve below (% risk)", approveInput],
    ["Decline from (% risk)", declineInput],
    ...(version.spec.positive === null ? [["The bad outcome", positiveSelect]] : []),
  ];
  const costFields = [
    ["Loss on a bad case approved", lossInput],
    ["Gain lost on a good case declined", gainInput],
  ];
  const costs = renderFields(costFields, "compact", { oninput: setThresholdsFromCosts });
  const servingNote = record.aliases.production
    ? "Promote it under Versions to put it into service."
    : record.revision && selector !== "latest"
      ? "The live copy has learned rows that this version lacks, so it stays in service."
      : "No version is promoted, so it goes into service at once.";
  return renderForm(
    "Save as a new version",
    savePolicy,
    result,
    renderFields(thresholdFields, "compact"),
    renderDisclosure("Work the limits out from costs", costs),
    result,
    h("small", "This makes a new version with the same weights. ", servingNote),
  );
}

function renderTradeOff(thresholds, policy) {
  const policyThresholds = policy ? [policy.approve_below, policy.decline_from] : [];
  const [x, y] = ["Approve below this risk", "Share"].map(createPercentAxis);
  const drawMarks = (toX, toY) => [
    policyThresholds.map((threshold) =>
      svg("line.ideal", { x1: toX(threshold), x2: toX(threshold), y1: toY(0), y2: toY(1) }),
    ),
    CURVES.map(([key], i) => {
      const rows = thresholds.filter((row) => row[key] !== null);
      const points = rows.map((row) => [toX(row.threshold), toY(row[key])]);
      return renderLine(points, getSeriesColour(i));
    }),
  ];
  return renderCard(
    "The trade-off",
    "A higher limit approves more cases, and more bad ones with them.",
    renderPlot({ label: "Approvals and bad cases at each limit", x, y, height: 240 }, drawMarks),
    renderLegend(CURVES.map(([, name], i) => [name, getSeriesColour(i)])),
  );
}

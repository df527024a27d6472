// The Try it tab: predicts from a form, an image or a CSV file, depending on the input schema.

import { h } from "../lib/dom.js";
import { formatCount, formatList } from "../lib/format.js";
import { createLiveSlot, renderDropZone, renderFields, renderForm } from "../lib/forms.js";
import { hasScope } from "../lib/session.js";
import { renderCard, renderEmptyState, renderScopeNotice, renderTable } from "../lib/widgets.js";
import { createRowInputs } from "./inputs.js";
import { renderPrediction, renderVersionNote, summarizePrediction } from "./prediction.js";
import { fetchTypicalRow, requestPredictions } from "./queries.js";
import { renderImageForm } from "./try_image.js";

const MAX_PREDICTIONS = 200;

export async function renderTryTab(model) {
  if (!hasScope("predict")) return renderScopeNotice("predict", "Asking for a prediction");
  if (model.isTabular) return renderRowForm(model);
  if (model.schema.sequence || model.schema.window) return renderSeriesForm(model);
  return renderImageForm(model);
}

async function renderRowForm(model) {
  const { schema, metrics } = model;
  const { fields, readRow } = createRowInputs(schema.features, await fetchTypicalRow(model));
  const query = {
    explain: (schema.targets.length > 0 && model.hasCapability("explain")) || null,
    interval: metrics.intervals?.level,
  };
  const result = createLiveSlot();

  async function runPrediction() {
    const row = readRow();
    const response = await requestPredictions(model, { rows: [row] }, query);
    return [renderPrediction(model, response.predictions[0], row), renderVersionNote(response)];
  }

  const resultCard = renderCard("The answer", null, result);
  const form = renderForm("Predict", runPrediction, result, renderFields(fields, "compact"));
  form.addEventListener("submit", () => resultCard.scrollIntoView({ block: "nearest" }));
  if (hasScope("admin")) {
    form.addEventListener("change", () => form.checkValidity() && result.show(runPrediction()));
    result.show(runPrediction());
  } else {
    const message = "Press Predict. With this key, each prediction counts as traffic.";
    result.append(renderEmptyState(message));
  }
  const hint = "It starts with typical values. Change any of them, or empty one that is not known.";
  return h("div.pair.trial", renderCard("A case", hint, form), resultCard);
}

function renderSeriesForm(model) {
  const { features, sequence, window: lagWindow } = model.schema;
  const keyColumns = [sequence?.id, lagWindow?.series, (sequence ?? lagWindow).order];
  const requiredColumns = [...keyColumns, ...features.map(({ name }) => name)];
  const result = createLiveSlot();
  async function runPrediction(file) {
    const response = await requestPredictions(model, new Blob([file], { type: "text/csv" }));
    const rows = response.predictions
      .slice(0, MAX_PREDICTIONS)
      .map((prediction, i) => [
        (prediction.row ?? i) + 1,
        summarizePrediction(prediction),
        prediction.warnings?.map(({ message }) => message).join(" "),
      ]);
    const count = response.predictions.length;
    const indexHeader = lagWindow || sequence.per === "step" ? "Row" : "Sequence";
    return [
      renderTable("Answers", [indexHeader, "Answer", "Warnings"], rows),
      rows.length < count &&
        h("small", `The first ${rows.length} of ${formatCount(count, "answer")}.`),
      renderVersionNote(response),
    ];
  }
  return renderCard(
    "Rows to read",
    "This model reads several rows for each answer, so it takes a file.",
    renderDropZone(
      "Drop a CSV file here, or choose one",
      `With the columns ${formatList(requiredColumns.filter(Boolean))}`,
      (file) => result.show(runPrediction(file)),
      ".csv,text/csv",
    ),
    result,
  );
}

// The training form. The user must choose a target; every other field has a default.

import { getJson, postJson } from "../lib/api.js";
import { h, setChildren } from "../lib/dom.js";
import { humanizeName } from "../lib/format.js";
import {
  createLiveSlot,
  renderField,
  renderFields,
  renderForm,
  renderSelect,
  setOptions,
} from "../lib/forms.js";
import { navigateTo } from "../lib/navigation.js";
import { renderCard, renderDisclosure } from "../lib/widgets.js";
import { createColumnRoles } from "./column_roles.js";
import { createParamsForm } from "./params_form.js";

const NO_TARGET = "none";
const DEFAULT_ALGORITHMS = ["mlp", "hebbian"]; // with and without a target
const MAX_IMAGE_CLASSES = 100;
const TASKS = [
  ["", "Work it out"],
  ["classification", "One of a few classes"],
  ["regression", "A number"],
];

export async function renderTrainForm(dataset, columns, defaults) {
  const [{ items: algorithms }, { items: models }] = await Promise.all([
    getJson(["algorithms"]),
    getJson(["models"], { limit: 10_000 }),
  ]);
  const hasImages = columns.some(({ type }) => type === "image");
  const candidates = columns.flatMap(({ name, type }, i) =>
    type === "image" ? [] : [[String(i), name]],
  );
  const target = renderSelect(
    [["", "Choose a column"], ...candidates, [NO_TARGET, "Nothing: look for patterns"]],
    candidates.find(([, name]) => name === defaults.target)?.[0],
    { required: true, onchange: handleTargetChange },
  );
  const name = h("input", {
    value: defaults.model,
    required: true,
    maxlength: 100,
    pattern: "[A-Za-z0-9._\\-]+",
    title: "Letters, digits, dots, dashes and underscores",
    oninput: () => (isNameEdited = true),
    onchange: handleNameChange,
  });
  const algorithmSelect = renderSelect([], null, {
    onchange: () => ((isAlgorithmEdited = true), handleAlgorithmChange()),
  });
  const [task, positive] = [renderSelect(TASKS), renderSelect([])];
  const taskField = renderField("Kind of answer", task);
  const positiveField = renderField(
    "Outcome to watch for",
    positive,
    "Reasons are about this one. For loans, pick the bad one.",
  );
  const [nameHint, algorithmHint, paramsContainer] = [h("span"), h("span"), h("div")];
  const sequence = createSequenceFields(columns);
  const roles = createColumnRoles(columns);
  const result = createLiveSlot();
  let isNameEdited = "model" in defaults;
  let isAlgorithmEdited = "algorithm" in defaults;
  let params;

  const getTargetColumn = () => columns[target.value];
  const getAlgorithm = () => algorithms.find((item) => item.name === algorithmSelect.value);

  function handleTargetChange() {
    const column = getTargetColumn();
    const suitable = algorithms.filter(
      ({ tasks, reads }) =>
        tasks.includes("unsupervised") === (target.value === NO_TARGET) &&
        (hasImages || reads !== "image"),
    );
    // High-cardinality labels indicate transcription, not classification.
    const isTranscription =
      column?.frequent && column.distinct > Math.min(MAX_IMAGE_CLASSES, dataset.rows / 4);
    const transcriber = suitable.find(
      ({ tasks }) => isTranscription && tasks.includes("transcription"),
    );
    const previousAlgorithm = algorithmSelect.value;
    const names = suitable.map((item) => item.name);
    const preferred = [
      transcriber?.name,
      previousAlgorithm || defaults.algorithm,
      ...DEFAULT_ALGORITHMS,
    ];
    const selected = preferred.find((algorithm) => names.includes(algorithm));
    setOptions(algorithmSelect, names, selected);
    if (algorithmSelect.value !== previousAlgorithm) handleAlgorithmChange();

    const classes =
      column?.distinct === 2
        ? (column.frequent?.map(({ value }) => value) ?? [column.min, column.max].map(String))
        : [];
    const defaultPositive = column?.name === defaults.target && defaults.positive;
    setOptions(positive, [["", "Automatic"], ...classes], defaultPositive);
    positiveField.hidden = classes.length === 0;
    roles.setTarget(column);
    if (!isNameEdited) name.value = deriveModelName(dataset.name, column?.name);
    handleNameChange();
  }

  function handleAlgorithmChange() {
    const { summary, tasks, reads, capabilities, params: schema } = getAlgorithm();
    params = createParamsForm(schema);
    taskField.hidden = tasks.length === 1;
    if (taskField.hidden) task.value = "";
    setChildren(algorithmHint, summary);
    setChildren(paramsContainer, params.element);
    sequence.element.hidden = reads !== "sequence";
    roles.allowDirections(capabilities.includes("monotone"));
  }

  function handleNameChange() {
    const model = models.find((model) => model.name === name.value && model.newest);
    nameHint.textContent = model
      ? "This model exists, so training adds a version that keeps its settings."
      : "Programs ask for predictions by this name.";
    const path = ["models", name.value, "versions", model?.aliases.production ?? "latest"];
    roles.inheritSpec(model ? getJson(path).then(inheritAlgorithm) : null);
  }

  /** Selects the served version's algorithm, as the server would, and returns its spec. */
  function inheritAlgorithm({ model, algorithm, input_schema: { targets }, spec }) {
    const isSameTask = model === name.value && targets[0] === getTargetColumn()?.name;
    if (isSameTask && !isAlgorithmEdited && algorithm !== algorithmSelect.value) {
      algorithmSelect.value = algorithm;
      handleAlgorithmChange();
    }
    return spec;
  }

  async function submitJob() {
    const { extraTargets, safeguards } = await roles.read();
    const firstTarget = getTargetColumn()?.name;
    const editedParams = params.read();
    const job = await postJson(["jobs"], {
      model: name.value,
      dataset: dataset.id,
      algorithm: algorithmSelect.value,
      target: extraTargets.length ? [firstTarget, ...extraTargets] : firstTarget,
      task: task.value || undefined,
      positive: positive.value || undefined,
      sequence: getAlgorithm().reads === "sequence" ? sequence.read() : undefined,
      params: Object.keys(editedParams).length ? editedParams : undefined,
      ...safeguards,
    });
    navigateTo(["jobs", job.id]);
  }

  handleTargetChange();
  const targetHint = "An outcome such as yes or no, or a number.";
  const targetField = renderField("What should it predict?", target, targetHint);
  const nameField = renderField("Model name", name, nameHint);
  const fields = h("div.fields.wide", targetField, positiveField, nameField);
  const methodFields = h(
    "div.fields",
    renderField("Method", algorithmSelect, algorithmHint),
    taskField,
  );
  const advanced = h(
    "div",
    renderDisclosure("Leave out or constrain columns", roles.element),
    renderDisclosure("Method and settings", methodFields, sequence.element, paramsContainer),
  );
  return renderCard(
    "Train a model",
    "Pick the column to predict. Neurode learns it from the others, and chooses the settings.",
    renderForm("Train", submitJob, result, fields, advanced, result),
  );
}

function deriveModelName(file, target = "") {
  const decomposed = `${file.replace(/\..*$/, "")} ${target}`.normalize("NFKD");
  const unaccented = decomposed.replace(/\p{M}/gu, "").toLowerCase();
  const words = unaccented.match(/[a-z0-9_]+/g) ?? ["model"];
  return words.join("-").slice(0, 80);
}

function createSequenceFields(columns) {
  const names = columns.map(({ name }) => name);
  const [id, order] = [renderSelect(names), renderSelect([["", "The file's order"], ...names])];
  const per = renderSelect(["sequence", "step"].map((unit) => [unit, humanizeName(unit)]));
  return {
    element: renderFields([
      ["Column that names each sequence", id],
      ["Column that orders its steps", order],
      ["One answer for each", per],
    ]),
    read: () => ({ id: id.value, order: order.value || null, per: per.value }),
  };
}

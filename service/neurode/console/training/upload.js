// Uploads a file, and prompts for read options if the server rejects it with 422.

import { postJson } from "../lib/api.js";
import { h, setChildren } from "../lib/dom.js";
import {
  createLiveSlot,
  renderActionButton,
  renderDropZone,
  renderFields,
  renderForm,
  renderNumberInput,
  renderSelect,
} from "../lib/forms.js";
import { navigateTo } from "../lib/navigation.js";
import { renderCard, renderDisclosure, renderError } from "../lib/widgets.js";

const EXAMPLE = { name: "example-loans.csv", defaults: { target: "repaid", positive: "no" } };
const OPTION_BY_ERROR_CODE = {
  ambiguous_header: "header",
  ambiguous_sheet: "sheet",
  ambiguous_date: "date_order",
  ambiguous_decimal: "decimal",
};

const DATE_ORDERS = { dmy: "Day, month, year", mdy: "Month, day, year", ymd: "Year, month, day" };
const DELIMITERS = {
  ",": "Comma",
  ";": "Semicolon",
  tab: "Tab",
  "|": "Bar",
  ":": "Colon",
  space: "Space",
};

const renderChoice = (labels) => renderSelect([["", "Work it out"], ...Object.entries(labels)]);
const renderTextInput = (placeholder) => h("input", { placeholder });
const createReadOptions = () => [
  ["header", "First row", renderChoice({ true: "Names the columns", false: "Is data" })],
  ["date_order", "Order of dates", renderChoice(DATE_ORDERS)],
  ["decimal", "Decimal mark", renderChoice({ ".": "Point, as in 1.5", ",": "Comma, as in 1,5" })],
  ["sheet", "Sheet", renderTextInput("Its name or number")],
  ["delimiter", "Between cells", renderChoice(DELIMITERS)],
  ["skip_rows", "Rows above the table", renderNumberInput(null, { min: 0, step: 1 })],
  ["encoding", "Text encoding", renderTextInput("Such as cp1251")],
  ["types", "Column types", renderTextInput("Such as zip:category")],
];

export function renderUploader() {
  const result = createLiveSlot();

  async function uploadFile(file, options = {}, defaults = {}) {
    try {
      const dataset = await postJson(["datasets"], file, { name: file.name, ...options });
      navigateTo(["datasets", dataset.id], defaults);
    } catch (error) {
      if (error.status !== 422) throw error;
      return renderReadOptionsForm(file, options, error);
    }
  }

  function renderReadOptionsForm(file, previousOptions, error) {
    const options = createReadOptions();
    for (const [name, , control] of options) control.value = previousOptions[name] ?? "";
    const readSelection = () =>
      Object.fromEntries(options.map(([name, , control]) => [name, control.value || null]));
    const renderOptions = (subset) => renderFields(subset.map(([, ...field]) => field));
    const ambiguous = options.find(([name]) => name === OPTION_BY_ERROR_CODE[error.code]);
    const [, , firstControl] = ambiguous ?? options[0];
    requestAnimationFrame(() => firstControl.focus());
    const otherFields = renderOptions(options.filter((option) => option !== ambiguous));
    const fields = ambiguous
      ? [renderOptions([ambiguous]), renderDisclosure("Other options", otherFields)]
      : otherFields;
    const retryUpload = () => uploadFile(file, readSelection());
    const form = renderForm("Read it this way", retryUpload, result, fields);
    return renderCard(`How should ${file.name} be read?`, null, renderError(error), form);
  }

  async function uploadExample() {
    const response = await fetch(`console/${EXAMPLE.name}`);
    return uploadFile(new File([await response.blob()], EXAMPLE.name), {}, EXAMPLE.defaults);
  }

  function selectFile(file) {
    setChildren(result, h("p.muted", `Reading ${file.name}…`));
    result.show(uploadFile(file));
  }

  const formats = "CSV, Excel, JSON, Parquet, MDF, or a zip of labelled images";
  const exampleButton = renderActionButton("Use the example loans", uploadExample, { result });
  return h(
    "div.stack",
    renderDropZone("Drop a file here, or choose one", formats, selectFile),
    h("div.actions.centred", h("span.muted", "No file to hand?"), exampleButton),
    result,
  );
}

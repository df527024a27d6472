// Form controls, and forms that display the result of an API call.

import { deleteResource } from "./api.js";
import { h, setChildren } from "./dom.js";
import { navigateTo } from "./navigation.js";
import { createSlot } from "./widgets.js";

let fieldCount = 0;

export function renderField(label, control, hint) {
  control.id ||= `field-${++fieldCount}`;
  const hintElement = hint && h("small", { id: `${control.id}-hint` }, hint);
  if (hintElement) control.setAttribute("aria-describedby", hintElement.id);
  return h("div.field", h("label", { for: control.id }, label), control, hintElement);
}

/** Each of `fields` is [label, control, hint]. `layout` is regular, wide or compact. */
export function renderFields(fields, layout = "regular", attributes = {}) {
  const elements = fields.filter(Boolean).map((field) => renderField(...field));
  return h(`div.fields.${layout}`, attributes, elements);
}

/** Each option is a value, or [value, label]. */
export const renderSelect = (options, selectedValue, attributes = {}) =>
  setOptions(h("select", attributes), options, selectedValue);

export function setOptions(control, options, selectedValue) {
  const elements = options.map((option) => {
    const [value, label] = Array.isArray(option) ? option : [option, option];
    return h("option", { value, selected: value === selectedValue }, label);
  });
  return setChildren(control, elements);
}

export const renderNumberInput = (value, attributes = {}) =>
  h("input", { type: "number", step: "any", value, ...attributes });

export const readNumber = (control) => (control.value === "" ? null : Number(control.value));

/** Shows the result or error of `action` in `result`. Submits are ignored while it is pending. */
export function renderForm(submitLabel, action, result, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    if (!result.hasAttribute("aria-busy")) result.show(action());
  }
  const submitButton = h("button.primary", { type: "submit" }, submitLabel);
  const form = h("form.stack", { onsubmit }, content, submitButton);
  // The browser reports a validation error only on a visible control.
  const revealControl = ({ target }) => target.closest("details")?.setAttribute("open", "");
  form.addEventListener("invalid", revealControl, true);
  return form;
}

/** A button that runs `action`, after confirming `question` if one is given. */
export function renderActionButton(label, action, { result, question, kind = "plain" }) {
  function onclick() {
    if (!result.hasAttribute("aria-busy") && (!question || confirm(question)))
      result.show(action());
  }
  return h(`button.${kind}`, { type: "button", onclick }, label);
}

/** A button that deletes the resource at `path`, and then opens the home page. */
export function renderDeleteButton(label, path, result, question) {
  const deleteAndGoHome = () => deleteResource(path).then(() => navigateTo([]));
  return renderActionButton(label, deleteAndGoHome, { result, question, kind: "quiet" });
}

export const createLiveSlot = () => createSlot({ "aria-live": "polite" });

/** Accepts a file by drag and drop, click or keyboard. */
export function renderDropZone(title, hint, onFile, accept) {
  function onchange() {
    const [file] = input.files;
    input.value = ""; // so that the same file can be chosen again
    if (file) onFile(file);
  }
  function ondragover(event) {
    event.preventDefault();
    zone.classList.add("over");
  }
  function ondrop(event) {
    event.preventDefault();
    zone.classList.remove("over");
    const [file] = event.dataTransfer.files;
    if (file) onFile(file);
  }
  const input = h("input.unseen", { type: "file", accept, onchange });
  const zone = h(
    "label.drop",
    { ondragover, ondrop, ondragleave: () => zone.classList.remove("over") },
    input,
    h("strong", title),
    h("span.muted", hint),
  );
  return zone;
}

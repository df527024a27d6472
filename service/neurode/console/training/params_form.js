// A form generated from an algorithm's JSON Schema. Empty fields are omitted.

import { h } from "../lib/dom.js";
import { humanizeName } from "../lib/format.js";
import { readNumber, renderFields, renderNumberInput, renderSelect } from "../lib/forms.js";

export function createParamsForm(schema) {
  const entries = Object.entries(schema.properties).map(([name, property]) => {
    const variants = (property.anyOf ?? [property])
      .map((variant) => (variant.$ref ? schema.$defs[variant.$ref.split("/").at(-1)] : variant))
      .filter(({ type }) => type !== "null");
    const placeholder = property.default == null ? "Automatic" : `Default: ${property.default}`;
    const hint = property.description?.replaceAll("`", "");
    return { name, hint, ...createControl(variants, placeholder) };
  });
  const fields = entries.map(({ name, control, hint }) => [humanizeName(name), control, hint]);
  function readParams() {
    const filled = entries.filter(({ control }) => control.value.trim() !== "");
    return Object.fromEntries(filled.map(({ name, control, read }) => [name, read(control)]));
  }
  return { element: renderFields(fields), read: readParams };
}

function createControl(variants, placeholder) {
  const choices = variants.map(
    (variant) =>
      variant.enum ??
      (variant.type === "boolean" ? [true, false] : variant.const && [variant.const]),
  );
  if (choices.every(Boolean)) {
    const options = choices.flat().map((value) => [JSON.stringify(value), String(value)]);
    const control = renderSelect([["", placeholder], ...options]);
    return { control, read: ({ value }) => JSON.parse(value) };
  }
  const [{ type, minimum, maximum }] = variants;
  if (variants.length === 1 && (type === "integer" || type === "number")) {
    const limits = { min: minimum, max: maximum, step: type === "integer" ? 1 : "any" };
    return { control: renderNumberInput(null, { ...limits, placeholder }), read: readNumber };
  }
  const control = h("input", { placeholder });
  if (variants.length === 1 && type === "string") return { control, read: ({ value }) => value };
  return { control, read: ({ value }) => parseJsonOrText(value.trim(), type === "array") };
}

/** Parses "64, 64" as an array. Invalid JSON is sent as a string, for the server to validate. */
function parseJsonOrText(text, isList) {
  try {
    return JSON.parse(isList && !text.startsWith("[") ? `[${text}]` : text);
  } catch {
    return text;
  }
}

// Editor for each column's role (feature, ignored or target) and monotonic constraint.

import { h } from "../lib/dom.js";
import { renderSelect } from "../lib/forms.js";
import { renderTable } from "../lib/widgets.js";

const MAX_LISTED_COLUMNS = 500;
const ROLES = [
  ["", "Learn from it"],
  ["ignore", "Leave it out"],
  ["target", "Predict it too"],
];
const DIRECTIONS = [
  ["", "Either way"],
  ["increasing", "Only raises it"],
  ["decreasing", "Only lowers it"],
];

export function createColumnRoles(columns) {
  const rows = columns.slice(0, MAX_LISTED_COLUMNS).map(({ name, type }) => {
    const row = { name, isEdited: false, isNumber: type === "number" };
    const onchange = () => ((row.isEdited = true), updateControls());
    const getAttributes = (label) => ({ "aria-label": `${label} of ${name}`, onchange });
    row.role = renderSelect(ROLES, "", getAttributes("Use"));
    row.direction = renderSelect(DIRECTIONS, "", getAttributes("Direction"));
    return row;
  });
  const table = renderTable(
    "Columns",
    ["Column", "Use", "As it grows, the answer or risk"],
    rows.map(({ name, role, direction, isNumber }) => [name, role, isNumber && direction]),
  );
  let audited = [];
  let target, allowsDirections, inheritedSpec;

  const isEditable = ({ name }) => name !== target?.name && !audited.includes(name);

  function updateControls() {
    for (const { name, role, direction, isNumber } of rows) {
      role.closest("tr").hidden = !isEditable({ name });
      const targetOption = role.options[2];
      targetOption.disabled = !(isNumber && target?.type === "number");
      if (targetOption.disabled && targetOption.selected) role.value = "";
      direction.disabled = !allowsDirections || role.value !== "";
    }
  }

  /** Initializes the controls from the served version's spec, so that edits extend it. */
  function inheritSpec(pendingSpec) {
    const currentSpec = (inheritedSpec = Promise.resolve(pendingSpec)
      .catch(() => null)
      .then((spec) => {
        if (currentSpec !== inheritedSpec) return;
        const monotone = new Map(Object.entries(spec?.monotone ?? {}));
        audited = spec?.audit ?? [];
        for (const row of rows.filter(({ isEdited }) => !isEdited)) {
          row.role.value = getRoleFromSpec(spec, row.name, target?.name);
          row.direction.value = monotone.get(row.name) ?? "";
        }
        updateControls();
        return spec;
      }));
  }

  /** Without edits `safeguards` is empty, and the server reuses the previous version's. */
  async function readRoles() {
    const spec = await inheritedSpec;
    const editableRows = rows.filter(isEditable);
    const getNamesByRole = (roleName) =>
      editableRows.filter(({ role }) => role.value === roleName).map(({ name }) => name);
    const directions = editableRows
      .filter(({ direction }) => direction.value && !direction.disabled)
      .map(({ name, direction }) => [name, direction.value]);
    const ignoredUnlisted = columns
      .slice(MAX_LISTED_COLUMNS)
      .map(({ name }) => name)
      .filter(
        (name) => name !== target?.name && getRoleFromSpec(spec, name, target?.name) === "ignore",
      );
    const ignore = [...getNamesByRole("ignore"), ...ignoredUnlisted];
    const safeguards = { features: null, ignore, monotone: Object.fromEntries(directions) };
    const hasEdits = rows.some(({ isEdited }) => isEdited);
    return { extraTargets: getNamesByRole("target"), safeguards: hasEdits ? safeguards : {} };
  }

  const description = h(
    "p.muted",
    "Leave out what will not be known when you ask, and what must not count, such as a protected attribute. ",
    "Identifiers and free text are left out for you.",
    columns.length > MAX_LISTED_COLUMNS && ` The first ${MAX_LISTED_COLUMNS} columns are listed.`,
  );
  return {
    element: [description, table],
    setTarget: (column) => ((target = column), updateControls()),
    allowDirections: (allowed) => ((allowsDirections = allowed), updateControls()),
    inheritSpec,
    read: readRoles,
  };
}

/** Returns the role of the column `name` in a previous version's training spec. */
function getRoleFromSpec(spec, name, target) {
  if (!spec) return "";
  const targets = [spec.target].flat();
  if (targets.includes(name) && targets.includes(target)) return "target";
  const isExcluded =
    [...spec.ignore, ...spec.withheld].includes(name) || spec.features?.includes(name) === false;
  return isExcluded ? "ignore" : "";
}

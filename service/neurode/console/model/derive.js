// A button that submits a prune or rules job, which derives a new model from a version.

import { postJson } from "../lib/api.js";
import { createLiveSlot, renderActionButton } from "../lib/forms.js";
import { navigateTo } from "../lib/navigation.js";
import { renderActions } from "../lib/widgets.js";

export function renderDeriveButton(label, kind, { record, version }) {
  const result = createLiveSlot();
  async function submitJob() {
    const job = await postJson(["jobs"], { kind, model: record.name, version: version.version });
    navigateTo(["jobs", job.id]);
  }
  return [renderActions(renderActionButton(label, submitJob, { result })), result];
}

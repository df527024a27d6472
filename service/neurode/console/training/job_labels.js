// Display labels for job kinds, statuses and stop reasons.

import { humanizeName } from "../lib/format.js";
import { renderBadge } from "../lib/widgets.js";

export const JOB_KINDS = {
  train: "Training",
  cross_validate: "Cross-validating",
  search: "Searching settings for",
  prune: "Pruning into",
  rules: "Finding rules for",
  score: "Scoring with",
};

const STATUSES = {
  queued: ["Waiting", "plain"],
  running: ["Running", "warn"],
  succeeded: ["Done", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "plain"],
};

const STOP_REASONS = {
  max_epochs: "It made every planned pass over the rows.",
  max_seconds: "It stopped at the time limit.",
  target_error: "It reached the error that was asked for.",
  validation_error_rose:
    "It stopped when more training began to do harm, and kept the best weights.",
  no_improvement: "It stopped when more training no longer helped.",
  slow_improvement: "It stopped when more training barely helped.",
  weights_settled: "It stopped when the weights had settled.",
};

export const renderStatusBadge = ({ status }) => renderBadge(...STATUSES[status]);
export const formatStopReason = (code) => code && (STOP_REASONS[code] ?? `${humanizeName(code)}.`);

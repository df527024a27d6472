// The job page: progress and learning curves, then metrics and notes.

import {
  computeExtent,
  getSeriesColour,
  renderDot,
  renderLegend,
  renderLine,
  renderPlot,
} from "../charts/plot.js";
import { getJson, postJson } from "../lib/api.js";
import { h, setChildren } from "../lib/dom.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatTimestamp,
  humanizeName,
} from "../lib/format.js";
import { createLiveSlot, renderActionButton } from "../lib/forms.js";
import { hasGlobalScope } from "../lib/session.js";
import {
  downloadFile,
  renderActions,
  renderCard,
  renderEmptyState,
  renderError,
  renderHeading,
  renderLinkButton,
  renderNotes,
} from "../lib/widgets.js";
import { renderMetrics } from "../model/metrics.js";
import { formatStopReason, JOB_KINDS, renderStatusBadge } from "../training/job_labels.js";

const WAIT_SECONDS = 0.5;
const RETRY_MILLISECONDS = 2000;
const CURVES = [
  ["train_loss", "On the rows it learns from"],
  ["validation_loss", "On rows held back"],
];

export async function renderJobPage({ id, signal }) {
  const path = ["jobs", id];
  let job = await getJson(path);
  const [status, detail, curve] = [h("span", { role: "status" }), h("p.muted"), h("div.stack")];
  const progress = h("progress", { "aria-label": "Progress", max: 1 });
  const [errorArea, outcome] = [h("div.stack"), h("div.stack", { "aria-live": "polite" })];
  const result = createLiveSlot();
  const cancelJob = async () => void (await postJson([...path, "cancel"]));
  const cancelButton =
    hasGlobalScope("admin") && renderActionButton("Cancel", cancelJob, { result });
  const progressCard = renderCard(
    "Progress",
    "You can leave this page. The job carries on.",
    progress,
    h("div.spread", detail, cancelButton),
  );

  async function updateView(previous) {
    if (job.status !== previous?.status) setChildren(status, renderStatusBadge(job));
    if (job.progress.epoch !== previous?.progress.epoch || job.finished_at) {
      setChildren(curve, renderLearningCurve((await getJson([...path, "history"])).items, job));
    }
    if (job.progress.fraction) progress.value = job.progress.fraction;
    setChildren(detail, formatProgress(job));
    progressCard.hidden = job.finished_at !== null;
    if (job.finished_at) setChildren(outcome, renderJobResult(job, result));
  }

  async function pollJob() {
    while (!progressCard.hidden && !signal.aborted) {
      try {
        const previous = job;
        job = await getJson(path, { wait: WAIT_SECONDS });
        await updateView(previous);
        setChildren(errorArea);
      } catch (error) {
        setChildren(errorArea, renderError(error));
        if (error.status < 500) return;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
    }
  }

  await updateView();
  pollJob();
  const title = `${JOB_KINDS[job.kind]} ${job.model}`;
  const curveDescription = "The error after each pass over the rows. Lower is better.";
  return [
    renderHeading(title, `Started ${formatTimestamp(job.created_at)}`, status),
    errorArea,
    result,
    progressCard,
    outcome,
    renderCard("Learning curve", curveDescription, curve),
  ];
}

function formatProgress({ status, queue_position: position, progress }) {
  const { epoch, fraction, phase, eta_seconds: etaSeconds } = progress;
  if (status === "queued")
    return `Waiting for a training process to be free. Position ${formatNumber(position)} in the queue.`;
  if (!epoch) return "Getting ready. The first job on a new server takes longer.";
  const remaining =
    etaSeconds > 90
      ? formatCount(Math.round(etaSeconds / 60), "minute")
      : formatCount(Math.ceil(etaSeconds), "second");
  const parts = [
    formatPercent(fraction, 0),
    `pass ${formatNumber(epoch)}`,
    phase && humanizeName(phase),
    etaSeconds && `about ${remaining} left`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function renderJobResult(job, result) {
  const backLink = renderActions(
    renderLinkButton("Back to the dataset", ["datasets", job.dataset]),
  );
  if (job.status === "failed")
    return renderCard("The job failed", null, renderError(job.error), backLink);
  if (job.status === "cancelled")
    return renderCard("The job was cancelled", "No version was made.", backLink);
  const renderTabLink = (text, tab, kind) =>
    renderLinkButton(text, ["models", job.model, tab], { version: job.version }, kind);
  const downloadPredictions = () =>
    downloadFile("predictions.csv", "GET", ["jobs", job.id, "result"]);
  const [title, nextTab] = {
    rules: ["Read the rules", "rules"],
    prune: ["See the network", "inside"],
  }[job.kind] ?? ["Try it", "try"];
  const isPublished = job.version && job.kind !== "score";
  return renderCard(
    isPublished ? `Version ${job.version} is ready` : "The job is done",
    formatStopReason(job.stop_reason),
    job.metrics && renderMetrics(job.metrics.mean ?? job.metrics),
    renderNotes("Notes and advice", job.notes, "warn"),
    renderActions(
      isPublished && renderTabLink(title, nextTab, "primary"),
      isPublished && renderTabLink("See how good it is", "quality"),
      job.kind === "score" &&
        renderActionButton("Download the predictions", downloadPredictions, { result }),
    ),
  );
}

function renderLearningCurve(history, job) {
  const curves = CURVES.map(([key, name], i) => ({
    key,
    name,
    colour: getSeriesColour(i),
    points: history.filter((point) => point[key] !== null),
  })).filter(({ points }) => points.length);
  if (!curves.length)
    return renderEmptyState(
      job.finished_at ? "This job left no curve." : "The curve appears after the first pass.",
    );
  const losses = curves.flatMap(({ key, points }) => points.map((point) => point[key]));
  const y = { label: "Error", ...computeExtent(losses) };
  const x = { label: "Pass (epoch)", low: 0, high: history.at(-1).epoch, isInteger: true };
  return [
    renderPlot({ label: "Learning curve", x, y }, (toX, toY) =>
      curves.map(({ key, colour, points }) => {
        const toPixels = (point) => [toX(point.epoch), toY(point[key])];
        // Phases may use different losses, so each phase is a separate line.
        const phases = [...Map.groupBy(points, ({ phase }) => phase).values()];
        return phases.map((phasePoints) => [
          renderLine(phasePoints.map(toPixels), colour),
          renderDot(...toPixels(phasePoints.at(-1)), colour),
        ]);
      }),
    ),
    renderLegend(curves.map(({ name, colour }) => [name, colour])),
  ];
}

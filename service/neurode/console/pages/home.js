// The home page: the upload form, and lists of models, datasets and jobs.

import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatNumber, formatTimestamp } from "../lib/format.js";
import { hasGlobalScope, hasScope } from "../lib/session.js";
import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderLink,
  renderPagedTable,
  renderScopeNotice,
} from "../lib/widgets.js";
import { JOB_KINDS, renderStatusBadge } from "../training/job_labels.js";
import { renderUploader } from "../training/upload.js";

const STEPS = [
  ["Add a spreadsheet", "One row for each past case, with a column that holds how it turned out."],
  ["Pick what to predict", "Neurode chooses the settings, trains a network and tests it."],
  ["Ask, and see why", "Type in a new case. You get an answer and what led to it."],
];

export async function renderHomePage() {
  if (!hasScope("read"))
    return [renderHeading("Neurode"), renderScopeNotice("read", "Seeing models in the console")];
  const fetchFirstPage = (name, limit) => hasGlobalScope("read") && getJson([name], { limit });
  const [models, datasets, jobs] = await Promise.all([
    getJson(["models"], { limit: 10 }),
    fetchFirstPage("datasets", 5),
    fetchFirstPage("jobs", 5),
  ]);
  const modelList = renderModelList(models);
  const otherLists = [renderDatasetList(datasets), renderJobList(jobs)];
  if (!hasGlobalScope("admin")) {
    const description = "Adding data and training need an admin key that covers every model.";
    return [
      renderHeading("Your models", description),
      modelList || renderEmptyState("There are no models for this key yet."),
      otherLists,
    ];
  }
  const steps = STEPS.map(([title, text]) => h("li", h("strong", title), h("span.muted", text)));
  return [
    renderHeading(
      "From a spreadsheet to a prediction",
      "Neurode learns from your past cases, answers for new ones and says why.",
    ),
    renderUploader(),
    modelList || h("ol.steps", steps),
    h("div.pair", otherLists),
  ];
}

function renderModelList(page) {
  const renderCells = ({ name, newest, aliases: { production }, revision, created_at }) => [
    renderLink(name, ["models", name]),
    newest
      ? renderBadge(`Version ${production ?? newest}`, "good")
      : renderBadge("Not trained yet"),
    newest &&
      `Version ${newest}${revision ? `, plus ${formatCount(revision, "row")} learned` : ""}`,
    formatTimestamp(created_at),
  ];
  const headers = ["Name", "In service", "Newest", "Created"];
  return renderListCard("Models", headers, ["models"], page, renderCells);
}

const renderDatasetList = (page) =>
  renderListCard("Datasets", ["Name", "Rows", "Added"], ["datasets"], page, (dataset) => [
    renderLink(dataset.name, ["datasets", dataset.id]),
    formatNumber(dataset.rows),
    formatTimestamp(dataset.created_at),
  ]);

const renderJobList = (page) =>
  renderListCard("Recent jobs", ["Job", "Status", "Started"], ["jobs"], page, (job) => [
    renderLink(`${JOB_KINDS[job.kind]} ${job.model}`, ["jobs", job.id]),
    renderStatusBadge(job),
    formatTimestamp(job.created_at),
  ]);

/** Returns null for an empty page. The last column must be a date, which narrow screens hide. */
function renderListCard(title, headers, path, page, renderCells) {
  if (!page.items?.length) return null;
  const table = renderPagedTable(title, headers, path, page, renderCells);
  return renderCard(title, null, h("div.dated", table));
}

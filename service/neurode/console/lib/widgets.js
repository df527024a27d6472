// Shared UI components.

import { getJson, sendRequest } from "./api.js";
import { h, setChildren } from "./dom.js";
import { buildHash } from "./navigation.js";

export const renderHeading = (title, description, ...actions) =>
  h(
    "div.heading",
    h("div", h("h1", { tabindex: -1 }, title), description && h("p.muted", description)),
    actions.some(Boolean) && renderActions(actions),
  );

export const renderCard = (title, description, ...content) =>
  h("section.card", h("header", h("h2", title), description && h("p.muted", description)), content);

export const renderTile = (title, annotation, ...content) =>
  h("article.tile", h("header", h("h3", title), annotation), content);

export const renderActions = (...content) => h("div.actions", content);

/** A link to a page of the console. */
export const renderLink = (text, path, query) => h("a", { href: buildHash(path, query) }, text);
export const renderLinkButton = (text, path, query, kind = "plain") =>
  h(`a.button.${kind}`, { href: buildHash(path, query) }, text);

/** `tone` is good, warn, bad or plain. */
export const renderBadge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const renderNotice = (tone, ...content) => h(`div.notice.${tone}`, content);
export const renderEmptyState = (...content) => h("p.empty", content);
export const renderScopeNotice = (scope, action) =>
  renderNotice("plain", `${action} needs a key with the ${scope} scope.`);

const renderList = (items) => h("ul", ...items.map((item) => h("li", item)));

export const renderNotes = (title, messages, tone = "plain") =>
  messages.length > 0 && renderNotice(tone, h("strong", title), renderList(messages));

/** Renders an API or job error. `detail` already describes the first invalid cell. */
export function renderError(error) {
  if (error instanceof Error && !("status" in error)) console.error(error);
  const cells = (error.errors ?? []).slice(1, 8);
  const messages = cells.map(({ row, column, message }) => `Row ${row}, ${column}: ${message}`);
  const list = messages.length > 0 && renderList(messages);
  return h("div.notice.bad", { role: "alert" }, error.detail ?? error.message, list);
}

/** Each entry is [label, value, hint]. */
export function renderStats(entries) {
  const renderStat = ([label, value, hint]) =>
    h("div", h("dt", label), h("dd", h("strong", value), hint && h("small", hint)));
  return h("dl.figures", entries.filter(Boolean).map(renderStat));
}

/** A keyboard-accessible scroll container for content wider than the page. */
export const renderScroller = (label, content) =>
  h("div.scroller", { role: "group", "aria-label": label, tabindex: 0 }, content);

const renderTableRow = (cells) => h("tr", ...cells.map((cell) => h("td", cell)));

export const renderColumnHeaders = (headers) =>
  headers.map((header) => h("th", { scope: "col" }, header));

export function renderTable(label, headers, rows) {
  const head = h("thead", h("tr", renderColumnHeaders(headers)));
  return renderScroller(label, h("table", head, h("tbody", rows.map(renderTableRow))));
}

export const renderDisclosure = (title, ...content) =>
  h("details", h("summary", title), h("div.stack", content));

/** A container whose `show(promise)` renders the result of the most recent promise only. */
export function createSlot(attributes = {}) {
  const element = h("div.slot.stack", attributes);
  let latestPromise;
  element.show = async (promise) => {
    latestPromise = promise;
    element.setAttribute("aria-busy", "true");
    const content = await promise.catch(renderError);
    if (latestPromise !== promise) return;
    element.removeAttribute("aria-busy");
    setChildren(element, content);
  };
  return element;
}

export function renderAsync(promise) {
  const slot = createSlot();
  slot.show(promise);
  return slot;
}

/** Renders the collection at `path` as a table that loads further pages on demand. */
export function renderPagedTable(label, headers, path, firstPage, renderCells) {
  const table = renderTable(label, headers, firstPage.items.map(renderCells));
  const status = createSlot();
  let { next } = firstPage;
  const onclick = () => status.show(loadNextPage());
  const moreButton = h("button.quiet", { hidden: !next, onclick }, "Show more");
  async function loadNextPage() {
    const cursor = next;
    const page = await getJson(path, { cursor, limit: 50 });
    if (cursor !== next) return;
    table.querySelector("tbody").append(...page.items.map(renderCells).map(renderTableRow));
    next = page.next;
    moreButton.hidden = !next;
  }
  return [table, moreButton, status];
}

/** Saves the response to an API request as the file `name`. A link could not send the API key. */
export async function downloadFile(name, method, path, options) {
  const response = await sendRequest(method, path, options);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

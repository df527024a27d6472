// The router: renders the page that the URL hash selects.

import { h, setChildren } from "./lib/dom.js";
import { onRefresh, refreshPage } from "./lib/navigation.js";
import { isSignedIn, loadCurrentKey, signOut } from "./lib/session.js";
import { renderActions, renderError, renderHeading, renderLink } from "./lib/widgets.js";
import { renderDatasetPage } from "./pages/dataset.js";
import { renderHomePage } from "./pages/home.js";
import { renderJobPage } from "./pages/job.js";
import { renderModelPage } from "./pages/model.js";
import { renderSignInPage } from "./pages/sign_in.js";

const PAGES = new Map([
  ["datasets", renderDatasetPage],
  ["jobs", renderJobPage],
  ["models", renderModelPage],
]);
const main = document.querySelector("main");
let pageController = null;

async function renderRoute() {
  const isFirstRender = pageController === null;
  pageController?.abort();
  pageController = new AbortController();
  const { signal } = pageController;
  main.setAttribute("aria-busy", "true");
  const content = await loadPage(signal).catch(renderErrorPage);
  if (signal.aborted) return;

  const wasOnTab = document.activeElement.closest(".tabs");
  const focusedId = document.activeElement.id;
  setChildren(main, content);
  main.removeAttribute("aria-busy");
  const title = main.querySelector("h1");
  document.title = `${title.textContent} · Neurode`;
  const tab = main.querySelector(".tabs [aria-current]");
  const focusTarget = wasOnTab ? tab : focusedId && document.getElementById(focusedId);
  if (!focusTarget) scrollTo(0, 0);
  if (!isFirstRender) (focusTarget || title).focus({ preventScroll: true });
}

async function loadPage(signal) {
  const key = await loadCurrentKey();
  const onclick = () => (signOut(), refreshPage());
  const account = key &&
    isSignedIn() && [h("span.muted", key.name), h("button.quiet", { onclick }, "Sign out")];
  setChildren(document.getElementById("account"), account);
  if (!key) return renderSignInPage();
  const [path, query] = location.hash.slice(2).split("?");
  const [section, id, tab] = path.split("/").map(decodeURIComponent);
  const renderPage = (id && PAGES.get(section)) || renderHomePage;
  return renderPage({ id, tab, query: new URLSearchParams(query), signal });
}

function renderErrorPage(error) {
  const retryButton = h("button", { onclick: refreshPage }, "Try again");
  return [
    renderHeading("This page cannot be shown"),
    renderError(error),
    renderActions(retryButton, renderLink("Go home", [])),
  ];
}

onRefresh(renderRoute);
renderRoute();

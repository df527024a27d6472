// Hash-based navigation, so the server needs no routes for the console's pages.

import { buildQueryString } from "./api.js";

export const buildHash = (path, query) =>
  `#/${path.map(encodeURIComponent).join("/")}${buildQueryString(query)}`;

export const refreshPage = () => dispatchEvent(new Event("hashchange"));
export const onRefresh = (listener) => addEventListener("hashchange", listener);

export function navigateTo(path, query) {
  const hash = buildHash(path, query);
  if (location.hash === hash) refreshPage();
  else location.hash = hash;
}

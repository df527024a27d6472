// The HTTP API client. URLs are relative, so the console works under a proxy's path prefix.

export const API_KEY_STORAGE_NAME = "neurode-key";

export class ApiError extends Error {
  constructor({ detail, code, status, errors = [] }) {
    super(detail);
    Object.assign(this, { code, status, errors });
  }
}

/** `path` is an array of segments under /v1. A `body` that is not a Blob is sent as JSON. */
export async function sendRequest(method, path, { body, query, signal } = {}) {
  const key = sessionStorage.getItem(API_KEY_STORAGE_NAME);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const url = `v1/${path.map(encodeURIComponent).join("/")}${buildQueryString(query)}`;
  const response = await fetch(url, { method, headers, body, signal }).catch(() => {
    throw new ApiError({ detail: "The server did not answer. Check that it is running." });
  });
  if (response.ok) return response;
  const fallbackProblem = { detail: `The server answered with status ${response.status}.` };
  const problem = await response.json().catch(() => fallbackProblem);
  throw new ApiError({ ...problem, status: response.status });
}

export const getJson = (path, query, signal) =>
  sendRequest("GET", path, { query, signal }).then(parseJson);
export const postJson = (path, body, query) =>
  sendRequest("POST", path, { body, query }).then(parseJson);
export const putJson = (path, body) => sendRequest("PUT", path, { body }).then(parseJson);
export const deleteResource = (path) => sendRequest("DELETE", path);

/** Resolves to null on a 404, for a resource that may have been deleted. */
export const ignoreNotFound = (promise) =>
  promise.catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** An array value repeats its parameter. Null and undefined values are omitted. */
export function buildQueryString(query = {}) {
  const pairs = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null);
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

const parseJson = (response) => response.json();

// The current API key. The server enforces its scopes; these checks only hide denied actions.

import { API_KEY_STORAGE_NAME, getJson } from "./api.js";

let currentKey = null;

/** Returns the current key's record, or null if the server responds with 401. */
export async function loadCurrentKey() {
  try {
    currentKey = await getJson(["keys", "current"]);
  } catch (error) {
    if (error.status !== 401) throw error;
    signOut();
  }
  return currentKey;
}

export function signIn(secret) {
  sessionStorage.setItem(API_KEY_STORAGE_NAME, secret);
  return loadCurrentKey();
}

export function signOut() {
  sessionStorage.removeItem(API_KEY_STORAGE_NAME);
  currentKey = null;
}

export const isSignedIn = () => sessionStorage.getItem(API_KEY_STORAGE_NAME) !== null;

/** Whether the key has `scope` on the models that it covers. */
export const hasScope = (scope) =>
  currentKey.scopes.includes(scope) || currentKey.scopes.includes("admin");

/** Datasets and jobs require a key that is not restricted to specific models. */
export const hasGlobalScope = (scope) => hasScope(scope) && currentKey.models === null;

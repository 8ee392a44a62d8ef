// Calls to the project's server. This module's own address holds the token.
import { request } from "../../serving/page/dom.js";

/** @param {string} path */
export const urlOf = (path) => new URL(`../../api/${path}`, import.meta.url).href;

/** @param {string} path @param {object} [body] @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function api(path, body, method = body ? "POST" : "GET", signal = undefined) {
  const content = body instanceof Blob ? body : body && JSON.stringify(body);
  return (await request(urlOf(path), { method, body: content, signal })).json();
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * @typedef {object} View one of the page's screens
 * @property {import("../../serving/page/dom.js").Child[]} content
 * @property {() => unknown} [onShow]
 * @property {() => unknown} [refresh] the project has changed
 * @property {() => unknown} [leave]
 */

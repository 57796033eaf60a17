// Downloads and caches the site's files. An asset is {url, size}, and its url has a content digest.
// Requests bypass the HTTP cache, which could answer a retry with the same invalid response.

import { downloadFile } from "../src/download.js";

const INDEX_URL = "models/index.json";
const SCRIPT_TYPE = /^(text|application)\/(x-)?(java|ecma)script/i;

/** Resolve to the cache, or to undefined where the page is insecure or storage is blocked. */
async function openCache() {
  try {
    return await caches.open(`edgeser-assets ${new URL(".", location)}`);
  } catch {
    return undefined;
  }
}

/** Resolve to the site's list of models, and remove cached assets that it no longer lists. */
export async function downloadIndex(signal) {
  const { bytes, type } = await downloadFile(INDEX_URL, { signal, cache: "reload" });
  let index, assets;
  try {
    index = JSON.parse(new TextDecoder().decode(bytes));
    assets = [index.onnxruntime.wasm, ...index.models];
  } catch {
    throw new Error(`${INDEX_URL} is not a list of models (the server sent ${type}).`);
  }
  const currentUrls = assets.map(({ url }) => new URL(url, location).href);
  const cache = await openCache();
  for (const request of (await cache?.keys()) ?? []) {
    if (!currentUrls.includes(request.url)) await cache.delete(request);
  }
  return index;
}

/** Resolve to the bytes of `asset`, from the cache if it is there. */
export async function loadAsset({ url, size }, { signal, onProgress }) {
  const cache = await openCache();
  const cached = await cache?.match(url);
  if (cached) return new Uint8Array(await cached.arrayBuffer());
  const { bytes, type } = await downloadFile(url, { signal, onProgress, cache: "no-store" });
  if (bytes.length !== size) {
    const path = decodeURIComponent(url.split("?")[0]);
    throw new Error(
      `${path} should have ${size} bytes; the server sent ${bytes.length} (${type}).`,
    );
  }
  // If storage is full, the page still works online.
  await cache?.put(url, new Response(bytes)).catch(() => {});
  return bytes;
}

export async function deleteCachedAssets(assets) {
  const cache = await openCache();
  await Promise.all(assets.map(({ url }) => cache?.delete(url)));
}

/** Download a module before its use, because a failed import reports no cause and has no timeout. */
export async function checkModule(url, signal) {
  const { type } = await downloadFile(url, { signal, cache: "reload" });
  if (!SCRIPT_TYPE.test(type)) {
    throw new Error(`The server sent ${url} as ${type}; browsers require text/javascript.`);
  }
}

/** Resolve to whether the page and `assets` are stored for use without a network. */
export async function enableOfflineUse(assets) {
  try {
    await navigator.serviceWorker.register("service-worker.js");
    await navigator.serviceWorker.ready;
    const cache = await openCache();
    return (await Promise.all(assets.map(({ url }) => cache.match(url)))).every(Boolean);
  } catch {
    return false; // Service workers need a trusted certificate, and private windows may lack them.
  }
}

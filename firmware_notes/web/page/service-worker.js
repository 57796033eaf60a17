// Serves the page's small files from a cache when the network fails. assets.js caches the models.
// bundle.js defines PAGE_FILES, and PAGE_DIGEST so that a changed page installs again.

const CACHE_PREFIX = `edgeser-page ${registration.scope} `;
const CACHE_NAME = CACHE_PREFIX + PAGE_DIGEST;
const CACHED_URLS = ["./", ...PAGE_FILES].map((path) => new URL(path, location).href);
const NETWORK_TIMEOUT_MS = 2000;

async function cachePage() {
  const cache = await caches.open(CACHE_NAME);
  await cache.addAll(CACHED_URLS.map((url) => new Request(url, { cache: "no-cache" })));
  await skipWaiting();
}

async function deleteOldCaches() {
  for (const name of await caches.keys()) {
    if (name.startsWith(CACHE_PREFIX) && name !== CACHE_NAME) await caches.delete(name);
  }
  await clients.claim();
}

async function fetchWithFallback(request, url) {
  const cached = await caches.match(url, { cacheName: CACHE_NAME });
  if (!cached) return fetch(request);
  const timeout = new Promise((resolve) => setTimeout(resolve, NETWORK_TIMEOUT_MS, cached));
  return Promise.race([fetch(request).catch(() => cached), timeout]);
}

addEventListener("install", (event) => event.waitUntil(cachePage()));
addEventListener("activate", (event) => event.waitUntil(deleteOldCaches()));
addEventListener("fetch", (event) => {
  const [url] = event.request.url.split(/[?#]/);
  if (CACHED_URLS.includes(url)) event.respondWith(fetchWithFallback(event.request, url));
});

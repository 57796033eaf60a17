// HTTP downloads with progress, a timeout, and errors that name the file and the cause.

const STALL_TIMEOUT_MS = 20_000;

/**
 * @typedef {object} DownloadOptions
 * @property {AbortSignal} [signal] Cancels the download.
 * @property {(byteCount: number) => void} [onProgress] Receives the number of bytes so far.
 */

/**
 * Resolve to the body and the Content-Type of `url`.
 * @param {string | URL} url
 * @param {DownloadOptions & {cache?: RequestCache}} [options]
 */
export async function downloadFile(url, { signal, onProgress, cache } = {}) {
  signal?.throwIfAborted();
  const controller = new AbortController();
  const abortDownload = () => controller.abort();
  signal?.addEventListener("abort", abortDownload);
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(abortDownload, STALL_TIMEOUT_MS);
  };
  let byteCount = 0;
  let reason;
  let cause;
  try {
    restartTimer();
    const response = await fetch(url, { signal: controller.signal, cache });
    if (response.ok && response.body) {
      const chunks = [];
      const reader = response.body.getReader();
      for (let chunk; !(chunk = await reader.read()).done; restartTimer()) {
        chunks.push(chunk.value);
        byteCount += chunk.value.length;
        onProgress?.(byteCount);
      }
      const bytes = new Uint8Array(await new Blob(chunks).arrayBuffer());
      return { bytes, type: response.headers.get("Content-Type") ?? "no content type" };
    }
    reason = `the server answered HTTP ${response.status}`;
  } catch (error) {
    signal?.throwIfAborted();
    cause = error;
    if (controller.signal.aborted) reason = `no data for ${STALL_TIMEOUT_MS / 1000} s`;
    else if (byteCount) reason = `the connection closed after ${byteCount} bytes`;
    else reason = "the connection failed";
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abortDownload);
  }
  throw new Error(`${String(url).split("?")[0]} did not download: ${reason}.`, { cause });
}

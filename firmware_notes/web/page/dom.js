// DOM helpers and text formats. Labels and file names are always inserted as text, never as HTML.

export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

/** Leaves equal text untouched, because screen readers announce every write to a live region. */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

export const formatPercentage = (fraction) => `${Math.round(100 * fraction)}%`;

export const formatMegabytes = (byteCount) => `${Math.max(0.1, byteCount / 1e6).toFixed(1)} MB`;

export function formatTime(timeS) {
  const seconds = Math.floor(timeS);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

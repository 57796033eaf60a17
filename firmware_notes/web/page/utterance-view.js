// The list of utterances.

import { cloneTemplate, formatPercentage, formatTime, getElement, setText } from "./dom.js";

const items = new Map(); // From each displayed utterance to its list item.

/**
 * Show `utterances`, and mark `current`. With `onSelect`, each has a button that plays it.
 * Without it the input is live, so the newest comes first and is announced to screen readers.
 */
export function showUtterances(utterances, current, onSelect) {
  const list = getElement("utterances");
  const retained = new Set(utterances);
  for (const [utterance, item] of items) {
    if (retained.has(utterance)) continue;
    item.remove();
    items.delete(utterance);
  }
  for (const utterance of utterances) {
    if (!items.has(utterance)) {
      items.set(utterance, createItem(utterance, onSelect));
      list[onSelect ? "append" : "prepend"](items.get(utterance));
      if (!onSelect) setText("announcement", `${formatTime(utterance.startS)}: ${utterance.top}`);
    }
    items.get(utterance).ariaCurrent = utterance === current ? "true" : null;
  }
  setText("utterance-count", utterances.length ? `(${utterances.length})` : "");
}

function createItem(utterance, onSelect) {
  const { colours, top, emotions, confidence, probabilities, startS } = utterance;
  const item = cloneTemplate("utterance-template");
  item.style.setProperty("--colour", colours.get(top));
  const button = item.querySelector(".time");
  button.textContent = formatTime(startS);
  button.disabled = !onSelect;
  if (onSelect) {
    button.ariaLabel = `Play from ${button.textContent}`;
    button.onclick = () => onSelect(utterance);
  }
  item.querySelector("strong").textContent = top;
  item.querySelector(".emotions span").textContent = emotions
    .slice(1)
    .map((label) => `+ ${label}`)
    .join(" ");
  item.querySelector(".confidence").textContent = `${formatPercentage(confidence)} confidence`;
  const parts = Array.from(colours, ([label, colour], index) => {
    const part = document.createElement("span");
    part.title = `${label} ${formatPercentage(probabilities[index])}`;
    part.style.setProperty("--colour", colour);
    part.style.setProperty("--fraction", 100 * probabilities[index]);
    return part;
  });
  item.querySelector(".distribution").append(...parts);
  return item;
}

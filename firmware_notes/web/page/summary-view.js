// The headline and the probability bars.

import { cloneTemplate, formatPercentage, getElement, setText } from "./dom.js";

const MAX_LARGE_LABEL_LENGTH = 11;

let displayedColours;

/** Show `result`, or `placeholder` ([title, detail]) if it is undefined. */
export function showHeadline(result, placeholder) {
  const summary = getElement("summary");
  summary.classList.toggle("has-result", Boolean(result));
  summary.style.setProperty("--colour", result?.colours.get(result.top) ?? "");
  getElement("top").classList.toggle("long", result?.top.length > MAX_LARGE_LABEL_LENGTH);
  const [prefix, top, detail] = result ? describeResult(result) : ["", ...placeholder];
  setText("prefix", prefix);
  setText("top", top);
  setText("detail", detail);
}

function describeResult({ isUtterance, top, emotions, confidence }) {
  const details = emotions.length > 1 ? [`with some ${emotions.slice(1).join(" and ")}`] : [];
  if (isUtterance) details.push(`${formatPercentage(confidence)} confidence`);
  return [isUtterance ? "This utterance sounds like" : "Sounds like", top, details.join(" · ")];
}

/** Show one bar per label in `colours`. The bars are empty if `result` is undefined. */
export function showBars(colours, result) {
  const bars = getElement("bars");
  if (colours !== displayedColours) {
    displayedColours = colours;
    bars.replaceChildren(...Array.from(colours, createBar));
  }
  [...colours.keys()].forEach((label, index) => {
    const bar = bars.children[index];
    const probability = result?.probabilities[index];
    bar.style.setProperty("--fraction", probability ?? 0);
    bar.classList.toggle("above-chance", Boolean(result?.emotions.includes(label)));
    bar.querySelector(".percentage").textContent = result ? formatPercentage(probability) : "–";
  });
}

function createBar([label, colour]) {
  const bar = cloneTemplate("bar-template");
  bar.style.setProperty("--colour", colour);
  bar.querySelector(".label").textContent = label;
  return bar;
}

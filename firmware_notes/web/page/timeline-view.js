// The timeline: a waveform in the colour of each hop's top label, under one tag per utterance.

import { getElement } from "./dom.js";
import { findIndexAt } from "./history.js";

const COLUMN_PITCH_PX = 4;
const COLUMN_WIDTH_PX = 2.5;
const TAG_HEIGHT_PX = 16;
const TAG_GAP_PX = 3;
const NO_SPEECH_ALPHA = 0.35;
const TAG_ALPHA = 0.22;

/** Draw the part of `history` from `startS` to `endS`. */
export function drawTimeline(history, startS, endS) {
  const canvas = getElement("timeline");
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio; // This also clears the canvas.
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const { color: mutedColour, fontSize, fontFamily } = getComputedStyle(canvas);
  const getX = (timeS) => ((timeS - startS) / (endS - startS)) * width;

  // Columns are aligned to absolute time, so that they keep their heights while scrolling.
  const columnS = ((endS - startS) * COLUMN_PITCH_PX) / width;
  const maxHeight = height - TAG_HEIGHT_PX - TAG_GAP_PX;
  for (let column = Math.floor(startS / columnS); column * columnS < endS; column++) {
    const timeS = column * columnS;
    const hop = history.findHopAt(timeS + columnS / 2);
    const level = history.getLevel(timeS, timeS + columnS);
    const columnHeight = Math.max(COLUMN_WIDTH_PX, level * maxHeight);
    context.fillStyle = hop?.speech ? hop.colours.get(hop.top) : mutedColour;
    context.globalAlpha = hop?.speech ? 1 : NO_SPEECH_ALPHA;
    const y = height - (maxHeight + columnHeight) / 2;
    fillRoundRect(context, getX(timeS), y, COLUMN_WIDTH_PX, columnHeight);
  }

  context.font = `500 ${fontSize} ${fontFamily}`;
  context.textAlign = "center";
  context.textBaseline = "middle";
  const textColour = getComputedStyle(document.body).color;
  for (const utterance of history.utterances.slice(findIndexAt(history.utterances, startS))) {
    const left = Math.max(0, getX(utterance.startS));
    const tagWidth = Math.max(1, getX(utterance.endS) - left - 1);
    context.fillStyle = utterance.colours.get(utterance.top);
    context.globalAlpha = TAG_ALPHA;
    fillRoundRect(context, left, 0, tagWidth, TAG_HEIGHT_PX);
    if (context.measureText(utterance.top).width > tagWidth - 4) continue;
    context.fillStyle = textColour;
    context.globalAlpha = 1;
    context.fillText(utterance.top, left + tagWidth / 2, TAG_HEIGHT_PX / 2 + 0.5);
  }
}

function fillRoundRect(context, x, y, width, height) {
  context.beginPath();
  context.roundRect(x, y, width, height, 5);
  context.fill();
}

// Connects the controls, the model, the current session and the views.
// Controls are never disabled, because a disabled control loses the keyboard focus.

import { downloadFile } from "../src/download.js";
import { formatTime, getElement, setText } from "./dom.js";
import { FileSession } from "./file-session.js";
import { History } from "./history.js";
import { LiveSession } from "./live-session.js";
import { ModelPicker } from "./model-picker.js";
import { showBars, showHeadline } from "./summary-view.js";
import { drawTimeline } from "./timeline-view.js";
import { showUtterances } from "./utterance-view.js";

const SAMPLE_URL = "sample.wav";
const IDLE_SESSION = {
  history: new History(),
  setModel() {},
  stop() {},
  getView: () => ({
    status: "Microphone off",
    placeholder: ["How does it sound?", "Speak, play the sample or open a recording."],
    clock: "",
    range: [0, 1],
  }),
};

const player = getElement("player");
const positionInput = getElement("position");
let session = IDLE_SESSION;
let modelError; // It has a Retry button, and stays until a model loads.
let sessionError;
let isRenderScheduled = false;
let isTimelineStale = true;

const picker = new ModelPicker({
  onChange: handleChange,
  onLoadStart() {
    modelError = sessionError = undefined;
    session.setModel(undefined);
    handleChange();
  },
  onLoad(model) {
    session.setModel(model);
    handleChange();
  },
  onError(error) {
    modelError = error;
    handleChange();
  },
});
const sessionCallbacks = { onChange: handleChange, onError: handleSessionError };

function replaceSession(createSession) {
  session.stop();
  sessionError = undefined;
  session = createSession();
  session.setModel(picker.model);
  handleChange();
}

function openFile(file) {
  if (file) replaceSession(() => new FileSession(file, sessionCallbacks));
}

async function openSample() {
  replaceSession(() => ({ ...IDLE_SESSION }));
  const waitingSession = session;
  try {
    const { bytes } = await downloadFile(SAMPLE_URL);
    if (session === waitingSession) openFile(new File([bytes], SAMPLE_URL, { type: "audio/wav" }));
  } catch (error) {
    if (session === waitingSession) handleSessionError(error);
  }
}

function playFrom(timeS) {
  player.currentTime = timeS;
  player.play().catch(() => {}); // It rejects if a pause interrupts it.
}

function handleSessionError(error) {
  if (session instanceof FileSession) replaceSession(() => IDLE_SESSION);
  sessionError = error;
  handleChange();
}

function handleChange() {
  isTimelineStale = true;
  scheduleRender();
}

function scheduleRender() {
  if (!isRenderScheduled) requestAnimationFrame(renderPage);
  isRenderScheduled = true;
}

function renderPage() {
  isRenderScheduled = false;
  const { history, isListening = false, isPlayable = false } = session;
  const view = session.getView();
  renderError();
  showHeadline(view.headlineResult, view.placeholder);
  const colours = view.barResult?.colours ?? picker.entry?.colours;
  if (colours) showBars(colours, view.barResult);
  const onSelect = isPlayable ? ({ startS }) => playFrom(startS) : undefined;
  showUtterances(history.utterances, view.headlineResult, onSelect);
  if (isTimelineStale) drawTimeline(history, ...view.range);
  isTimelineStale = false;

  document.body.classList.toggle("listening", isListening);
  document.body.classList.toggle("playing", !player.paused);
  setText("listen", isListening ? "Stop" : "Start listening");
  setText("status", view.status);
  setText("clock", view.clock);
  getElement("play").hidden = positionInput.hidden = !isPlayable;
  getElement("play").ariaLabel = player.paused ? "Play" : "Pause";
  positionInput.max = history.durationS;
  positionInput.value = player.currentTime;
  positionInput.ariaValueText = formatTime(player.currentTime);
  if (!player.paused) scheduleRender();
}

function renderError() {
  const error = modelError ?? sessionError;
  const retryButton = getElement("retry");
  if (!modelError && document.activeElement === retryButton) getElement("model").focus();
  retryButton.hidden = !modelError;
  getElement("summary").classList.toggle("has-error", Boolean(error));
  setText("error-message", error?.message ?? "");
}

function addEventListeners() {
  getElement("listen").onclick = () =>
    session.isListening ? session.stop() : replaceSession(() => new LiveSession(sessionCallbacks));
  getElement("sample").onclick = openSample;
  getElement("retry").onclick = () => picker.loadSelectedModel();
  getElement("open").onclick = () => getElement("file").click();
  getElement("file").onchange = ({ target }) => {
    openFile(target.files[0]);
    target.value = ""; // Otherwise, choosing the same file again fires no event.
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  };
  getElement("play").onclick = () =>
    player.paused ? playFrom(player.ended ? 0 : player.currentTime) : player.pause();
  positionInput.oninput = () => (player.currentTime = positionInput.valueAsNumber);
  player.onplay = player.onpause = player.onseeking = scheduleRender;
  new ResizeObserver(handleChange).observe(getElement("timeline"));
  matchMedia("(prefers-color-scheme: dark)").onchange = handleChange;
}

getElement("script-error").remove();
if (location.protocol === "file:") {
  getElement("controls").hidden = getElement("model").hidden = true;
  handleSessionError(
    new Error(
      "Browsers do not let a page opened from disk load its model. " +
        "Run python -m http.server --bind 127.0.0.1 in this directory, and open the address.",
    ),
  );
} else {
  addEventListeners();
  picker.loadSelectedModel();
}

// Opens the microphone at its native sample rate, and maps failures to one-line error messages.

const ERROR_MESSAGES = {
  NotAllowedError: "The microphone is blocked. Allow it in this site's settings and try again.",
  NotFoundError: "No microphone was found. Connect one, or play the sample.",
  NotReadableError: "The microphone is busy. Close the app that is using it and try again.",
};

// Voice call processing alters loudness and timbre, which are the model's input features.
const AUDIO_CONSTRAINTS = {
  echoCancellation: false,
  noiseSuppression: false,
  autoGainControl: false,
};
const RESUME_INTERVAL_MS = 1000;

/**
 * Open the microphone until `signal` aborts. Call it from a user gesture, which Safari requires.
 * `onStateChange` receives false while the system suspends capture, as during a phone call.
 */
export async function openMicrophone({ signal, onBlock, onStateChange, onDisconnect }) {
  if (!isSecureContext) {
    throw new Error("Browsers give the microphone only to secure pages. Open this one by HTTPS.");
  }
  const context = new AudioContext();
  const onAbort = (callback) =>
    signal.aborted ? callback() : signal.addEventListener("abort", callback);
  onAbort(() => context.close());

  const mediaStream = await navigator.mediaDevices
    .getUserMedia({ audio: AUDIO_CONSTRAINTS })
    .catch(({ name, message }) => {
      throw new Error(ERROR_MESSAGES[name] ?? `The microphone failed to open: ${message}`);
    });
  const [track] = mediaStream.getAudioTracks();
  onAbort(() => track.stop());
  signal.throwIfAborted();
  await context.audioWorklet.addModule("capture.js").catch(() => {
    throw new Error("capture.js did not load. Check the connection and try again.");
  });
  signal.throwIfAborted();
  const captureNode = new AudioWorkletNode(context, "capture", {
    channelCount: 1,
    channelCountMode: "explicit",
  });
  // The node's output is silent. Some browsers process only nodes connected to the destination.
  context.createMediaStreamSource(mediaStream).connect(captureNode).connect(context.destination);

  const addListener = (target, type, listener) =>
    target.addEventListener(type, listener, { signal });
  const reportState = () => onStateChange(context.state === "running" && !track.muted);
  addListener(captureNode.port, "message", ({ data }) => onBlock(data, context.sampleRate));
  captureNode.port.start();
  addListener(context, "statechange", reportState);
  addListener(track, "mute", reportState);
  addListener(track, "unmute", reportState);
  addListener(track, "ended", () =>
    onDisconnect(new Error("The microphone was disconnected. Connect it and start again.")),
  );

  // resume() is refused until the interruption ends, and by some browsers until the next gesture.
  const resumeContext = () => context.state === "running" || context.resume().catch(() => {});
  const resumeTimer = setInterval(resumeContext, RESUME_INTERVAL_MS);
  onAbort(() => clearInterval(resumeTimer));
  addListener(document, "click", resumeContext);
  resumeContext();
  reportState();
}

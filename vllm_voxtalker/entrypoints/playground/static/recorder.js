// Records a clip from the microphone.

import { RATE } from "./api.js";
import { wavFile } from "./wav.js";

const MAX_RECORDING_SECONDS = 30;

/** Why this page can't record, or null. */
export function recordingObstacle() {
  if (!isSecureContext) {
    return "Recording is unavailable: browsers allow it only over HTTPS or on localhost. " +
      "Upload a file instead.";
  }
  if (!navigator.mediaDevices || !window.MediaRecorder) {
    return "Recording is unavailable in this browser. Upload a file instead.";
  }
  return null;
}

/** Record until `signal` aborts or time is up, telling `onTime` the seconds. Gives a wav file. */
export async function recordClip(signal, onTime) {
  // What helps a call would change the voice that is to be cloned.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone can't be used: ${error.message}`);
  });
  try {
    return await asWav(await capture(stream, signal, onTime));
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

function capture(stream, signal, onTime) {
  const recorder = new MediaRecorder(stream);
  const parts = [];
  const began = performance.now();
  recorder.ondataavailable = ({ data }) => {
    parts.push(data);
    const seconds = (performance.now() - began) / 1000;
    onTime(seconds);
    if (seconds >= MAX_RECORDING_SECONDS) recorder.stop();
  };
  recorder.start(100);
  if (signal.aborted) recorder.stop();
  signal.addEventListener("abort", () => recorder.stop());
  return new Promise((resolve) => (recorder.onstop = () => resolve(new Blob(parts))));
}

/** Each browser records in a format of its own, and leaves out the length. */
async function asWav(recording) {
  const decoder = new OfflineAudioContext(1, 1, RATE);
  const decoded = await decoder.decodeAudioData(await recording.arrayBuffer()).catch(() => {
    throw new Error("Nothing was recorded.");
  });
  const toInteger = (sample) => Math.round(32767 * Math.max(-1, Math.min(1, sample)));
  return wavFile([Int16Array.from(decoded.getChannelData(0), toInteger)], "recording.wav");
}

// The Voice controls: picking, designing, recording and uploading.

import { $, announceChange, chosen, offer, typed, voiceAction } from "./dom.js";
import { recordClip, recordingObstacle } from "./recorder.js";
import { stopSpeech } from "./speech_panel.js";
import { DEFAULT_VOICE, maxClipBytes } from "./voice_list.js";

const MISSING = {
  design: "Describe the voice first.",
  record: "Record a clip first.",
  upload: "Choose an audio file first.",
};

const transcripts = {}; // by mode, for those that are not on show
let shownMode;
let describedClip; // the one that the transcript was last typed for or shown with
let recordedClip;
let recording = null; // an AbortController, while the microphone is on

/** The request's voice as `{fields, clip}`, with `missing` saying what it still lacks. */
export function chosenVoice() {
  const mode = chosen("modes");
  if (mode === "pick") return { fields: { voice: $("voice").value || DEFAULT_VOICE } };
  if (mode === "design") {
    const instructions = typed("description");
    return { fields: { instructions }, missing: !instructions && MISSING.design };
  }
  const clip = mode === "record" ? recordedClip : $("file").files[0];
  return { fields: { ref_text: typed("transcript") }, clip, missing: !clip && MISSING[mode] };
}

export function showMode() {
  const mode = chosen("modes");
  for (const element of document.querySelectorAll("[data-modes]")) {
    element.hidden = !element.dataset.modes.split(" ").includes(mode);
  }
  if (mode !== "record") recording?.abort();
  transcripts[shownMode] = { text: $("transcript").value, clip: describedClip };
  if (["record", "upload"].includes(mode) && transcripts[mode]?.text) {
    ({ text: $("transcript").value, clip: describedClip } = transcripts[mode]);
  }
  shownMode = mode;
  $("consent").required = mode !== "design";
  $("stored-audio").pause();
  $("voice-status").textContent = $("voice-error").textContent = "";
  showClip();
}

/** What was typed is never erased. A wrong transcript loses words, so a new clip gets a note. */
function showClip() {
  const { clip } = chosenVoice();
  if (clip && describedClip && clip !== describedClip && typed("transcript")) {
    $("voice-status").textContent = "Check that the transcript matches this clip.";
  }
  describedClip = clip ?? describedClip;
  offer(clip, $("clip-audio"), $("clip-download"));
  $("clip-download").download = clip?.name ?? "";
  $("clip").hidden = !clip;
  announceChange();
}

function takeFile() {
  const [file] = $("file").files;
  const megabytes = (bytes) => `${Number((bytes / 1e6).toPrecision(3))} MB`;
  const isUsable = !file || (file.size > 0 && file.size <= maxClipBytes);
  if (!isUsable) $("file").value = "";
  showClip();
  if (isUsable) return;
  if (!file.size) throw new Error(`${file.name} is empty.`);
  throw new Error(
    `${file.name} is ${megabytes(file.size)}, and the most is ${megabytes(maxClipBytes)}. ` +
      "Choose a shorter recording, or an mp3.",
  );
}

async function toggleRecording() {
  if (recording) return recording.abort();
  stopSpeech();
  recording = new AbortController();
  recordedClip = undefined;
  showClip();
  const [idleLabel, idleNote] = [$("record").textContent, $("record-note").textContent];
  $("record").textContent = "Stop recording";
  $("record").classList.add("recording");
  try {
    recordedClip = await recordClip(recording.signal, (seconds) => {
      $("record-note").textContent = `Recording: ${seconds.toFixed(1)} s`;
    });
  } finally {
    recording = null;
    $("record").textContent = idleLabel;
    $("record").classList.remove("recording");
    $("record-note").textContent = idleNote;
    showClip();
  }
}

$("modes").addEventListener("change", showMode);
addEventListener("pageshow", showMode); // Back restores the controls with no event of their own
$("transcript").addEventListener("input", () => (describedClip = chosenVoice().clip));
$("file").addEventListener("change", () => voiceAction(takeFile));
$("record").addEventListener("click", () => voiceAction(toggleRecording));

if (recordingObstacle()) {
  $("record").disabled = true;
  $("record-note").textContent = recordingObstacle();
}
showMode();

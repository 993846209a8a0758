// The Voice controls: picking, designing, recording, uploading, saving and deleting.

import { deleteVoice, fetchVoices, postVoice } from "./api.js";
import { $, chosen, offer, reporting } from "./dom.js";
import { recordClip, recordingObstacle } from "./recorder.js";
import { finishedTake, stopSpeech } from "./speech_panel.js";
import { startOfWav } from "./wav.js";

const DEFAULT_VOICE = "default";
const DESIGNED_CLIP_SECONDS = 15;
const MISSING = {
  design: "Describe the voice first.",
  record: "Record a clip first.",
  upload: "Choose an audio file first.",
};

let storedVoices = [];
let recordedClip;
let recording = null; // an AbortController, while the microphone is on

const typed = (id) => $(id).value.trim() || undefined;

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

export async function loadVoices(selected = $("voice").value) {
  const { names, stored } = await fetchVoices();
  storedVoices = stored;
  const builtIn = names.filter((name) => name !== DEFAULT_VOICE && !stored.includes(name));
  showVoices({ Saved: stored, "Built in": builtIn });
  if (names.includes(selected)) $("voice").value = selected;
  announceChange();
}

function showVoices(groups) {
  $("voice").replaceChildren(new Option("A new speaker each time", DEFAULT_VOICE));
  for (const [label, names] of Object.entries(groups)) {
    const group = Object.assign(document.createElement("optgroup"), { label });
    group.append(...names.map((name) => new Option(name, name)));
    if (names.length) $("voice").append(group);
  }
}

/** For changes that the user did not type, which raise no event of their own. */
function announceChange() {
  $("voice").dispatchEvent(new Event("input", { bubbles: true }));
}

function showMode() {
  const mode = chosen("modes");
  for (const element of document.querySelectorAll("[data-modes]")) {
    element.hidden = !element.dataset.modes.split(" ").includes(mode);
  }
  if (mode !== "record") recording?.abort();
  $("consent").required = mode !== "design";
  $("voice-status").textContent = $("voice-error").textContent = "";
  showClip();
}

function showClip() {
  const { clip } = chosenVoice();
  offer(clip, $("clip-audio"), $("clip-download"));
  $("clip-download").download = clip?.name ?? "";
  $("clip").hidden = !clip;
  announceChange();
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

/** The form fields that store the chosen voice. */
function sampleFields() {
  const { fields, clip, missing } = chosenVoice();
  if (missing) throw new Error(missing);
  if (clip) return { audio_sample: clip, consent: $("consent").value, ref_text: fields.ref_text };
  const design = { speaker_description: fields.instructions };
  if (finishedTake?.fields.instructions !== fields.instructions) {
    return { ...design, seed: typed("seed") };
  }
  // A description fits many speakers, and the user means the one just heard.
  const audio_sample = startOfWav(finishedTake.file, DESIGNED_CLIP_SECONDS);
  return { ...design, audio_sample, consent: "Designed from a description" };
}

async function saveVoice() {
  const name = $("name").value.trim();
  const fields = { name, ...sampleFields() };
  $("save").disabled = true;
  $("voice-status").textContent = "Saving…";
  try {
    const { names } = await fetchVoices();
    const isTaken = names.some((other) => other.toLowerCase() === name.toLowerCase());
    if (isTaken && !confirm(`Replace the voice “${name}” for everyone on this server?`)) return;
    await loadVoices(await postVoice(fields));
  } finally {
    $("save").disabled = false;
    $("voice-status").textContent = "";
  }
  $("save-form").reset();
  $("modes").querySelector("[value=pick]").checked = true;
  showMode();
  $("voice").focus();
  $("voice-status").textContent = `Saved “${name}”.`;
}

async function removeVoice() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}” for everyone on this server?`)) return;
  await deleteVoice(name);
  await loadVoices();
  $("voice").focus();
  $("voice-status").textContent = `Deleted “${name}”.`;
}

$("modes").addEventListener("change", showMode);
$("file").addEventListener("change", showClip);
$("voice").addEventListener("input", () => {
  $("delete").hidden = !storedVoices.includes($("voice").value);
});
$("record").addEventListener("click", () => reporting("voice-error", toggleRecording));
$("delete").addEventListener("click", () => reporting("voice-error", removeVoice));
$("save-form").addEventListener("submit", (event) => {
  event.preventDefault();
  reporting("voice-error", saveVoice);
});

if (recordingObstacle()) {
  $("record").disabled = true;
  $("record-note").textContent = recordingObstacle();
}
showVoices({});
showMode();

// Stores the chosen voice under a name.

import { RATE, postVoice } from "./api.js";
import { $, numberIn, typed, voiceAction } from "./dom.js";
import { shownTake } from "./speech_panel.js";
import { DEFAULT_VOICE, loadVoices } from "./voice_list.js";
import { chosenVoice, showMode } from "./voice_panel.js";
import { wavFile } from "./wav.js";

const [LEAST_SECONDS, MOST_SECONDS] = [3, 15]; // of a design's speech, to make a clip
const SCRIPT_WORDS = 30;
const RESPELT = /<(sub|spell|say-as)\b/i; // what is said is then not what was written

let saving = null; // an AbortController, until the server has answered
let hasMovedOn = false; // whether the user has changed a control since pressing Save

function chosenName() {
  const name = typed("name");
  if (!name) throw new Error("Give the voice a name.");
  if (name.toLowerCase() === DEFAULT_VOICE) {
    throw new Error(`“${name}” stands for no voice at all. Choose another name.`);
  }
  return name;
}

/** The form fields that store the chosen voice. */
function sampleFields() {
  const { fields, clip, missing } = chosenVoice();
  if (missing) throw new Error(missing);
  if (clip) return { audio_sample: clip, consent: $("consent").value, ref_text: fields.ref_text };
  const isHeard = shownTake?.request.fields.instructions === fields.instructions;
  const speaker = isHeard ? speakerOf(shownTake) : { seed: numberIn("seed") };
  return { speaker_description: fields.instructions, ...speaker };
}

/** A description fits many speakers, and the user means the one just heard. */
function speakerOf({ request, seed, parts, state, transcript }) {
  const [samples, bytesPerSecond] = [new Blob(parts), 2 * RATE];
  if (state === "finished" || samples.size >= LEAST_SECONDS * bytesPerSecond) {
    const audio_sample = wavFile([samples.slice(0, MOST_SECONDS * bytesPerSecond)], "speech.wav");
    const isWhole = state === "finished" && samples.size <= MOST_SECONDS * bytesPerSecond;
    const ref_text = isWhole && !RESPELT.test(request.fields.input) ? transcript : undefined;
    return { audio_sample, consent: "Designed from a description", ref_text };
  }
  // Too little was heard to clone. The same seed and words bring the same speaker.
  return { seed, ref_text: request.fields.input.trim().split(/\s+/, SCRIPT_WORDS).join(" ") };
}

/** Gives the stored name, or null if the user would rather not replace a voice. */
async function store(fields, signal) {
  try {
    return await postVoice({ ...fields, overwrite: false }, signal);
  } catch (error) {
    if (error.status !== 409) throw error;
    const question = `The name “${fields.name}” is taken. Replace that voice for everyone?`;
    return confirm(question) ? postVoice(fields, signal) : null;
  }
}

async function saveVoice() {
  const fields = { name: chosenName(), ...sampleFields() };
  let name;
  hasMovedOn = false;
  setSaving(new AbortController());
  try {
    name = await store(fields, saving.signal);
  } catch (error) {
    if (saving.signal.aborted) loadVoices(); // the server may have finished all the same
    throw error;
  } finally {
    setSaving(null);
  }
  if (!name) return;
  await loadVoices(hasMovedOn ? undefined : name);
  if (!hasMovedOn) {
    $("save-form").reset();
    $("modes").querySelector("[value=pick]").checked = true;
    showMode();
    $("voice").focus();
  }
  $("voice-status").textContent = `Saved “${name}”.`;
}

function setSaving(controller) {
  saving = controller;
  if (document.activeElement === $("cancel-save")) {
    ($("save").checkVisibility() ? $("save") : $("voice")).focus();
  }
  $("save").ariaDisabled = String(Boolean(saving)); // `disabled` would drop the focus
  $("saving").hidden = !saving;
  $("voice-status").textContent = "";
}

$("controls").addEventListener("input", () => (hasMovedOn = true));
$("cancel-save").addEventListener("click", () => saving?.abort());
$("save-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!saving) voiceAction(saveVoice);
});

// The voices that the server has: their list, what is known of a stored one, and deleting it.

import { deleteVoice, fetchClip, fetchVoices } from "./api.js";
import { $, announceChange, element, offer, reporting, voiceAction } from "./dom.js";

export const DEFAULT_VOICE = "default";
export let maxClipBytes = Infinity;

let stored = [];
let shown; // one of `stored`
let shownGroups;
let [listsAskedFor, listOnShow] = [0, 0]; // replies may overtake one another
let fetching = new AbortController();

/** Gives the name of the voice that was to stay selected, if the server no longer has it. */
export async function loadVoices(selected) {
  const number = ++listsAskedFor;
  const reply = await fetchVoices();
  selected ??= $("voice").value;
  if (number > listOnShow) {
    listOnShow = number;
    ({ stored, maxClipBytes } = reply);
    const saved = stored.map((voice) => voice.name);
    const builtIn = reply.names.filter((name) => name !== DEFAULT_VOICE && !saved.includes(name));
    showVoices({ Saved: saved, "Built in": builtIn });
    $("server-error").textContent = "";
  }
  const isListed = [...$("voice").options].some(({ value }) => value === selected);
  if (isListed) $("voice").value = selected;
  showChosen();
  return isListed ? undefined : selected;
}

/** Other clients replace and delete voices, so what is shown of one is read anew. */
export async function refreshChosen() {
  const gone = await loadVoices();
  if (gone) throw goneError(gone);
}

export function forgetVoices() {
  [stored, listOnShow] = [[], listsAskedFor];
  showVoices({});
  showChosen();
}

function showVoices(groups) {
  if (JSON.stringify(groups) === shownGroups) return; // the user may have the list open
  shownGroups = JSON.stringify(groups);
  $("voice").replaceChildren(new Option("A new speaker each time", DEFAULT_VOICE));
  for (const [label, names] of Object.entries(groups)) {
    const group = Object.assign(document.createElement("optgroup"), { label });
    group.append(...names.map((name) => new Option(name, name)));
    if (names.length) $("voice").append(group);
  }
}

/** Someone else may have deleted it. */
async function withStored(name, work) {
  try {
    return await work();
  } catch (error) {
    if (error.status !== 404) throw error;
    await loadVoices();
    throw goneError(name);
  }
}

const goneError = (name) => new Error(`The voice “${name}” is no longer on the server.`);

function showChosen() {
  showStored(stored.find(({ name }) => name === $("voice").value));
  announceChange();
}

function showStored(voice) {
  if (JSON.stringify(voice) === JSON.stringify(shown)) return;
  shown = voice;
  fetching.abort();
  const { signal } = (fetching = new AbortController());
  $("delete").hidden = $("stored").hidden = !voice;
  offer(null, $("stored-audio"));
  $("stored-guess").hidden = !voice?.ref_text_guessed;
  $("stored-transcript").textContent = voice?.ref_text ?? "It has no transcript.";
  const warnings = voice?.warnings ?? [];
  $("stored-warnings").replaceChildren(...warnings.map(({ message }) => element("li", message)));
  if (!voice) return;
  reporting("voice-error", async () => {
    offer(await withStored(voice.name, () => fetchClip(voice.name, signal)), $("stored-audio"));
  });
}

async function removeVoice() {
  const name = $("voice").value;
  if (!confirm(`Delete the voice “${name}” for everyone who uses it?`)) return;
  await withStored(name, () => deleteVoice(name));
  $("voice").value = DEFAULT_VOICE;
  await loadVoices();
  $("voice").focus();
  $("voice-status").textContent = `Deleted “${name}”.`;
}

$("voice").addEventListener("input", () => {
  showStored(undefined);
  voiceAction(refreshChosen);
});
$("delete").addEventListener("click", () => voiceAction(removeVoice));
showVoices({});

// The voices that the server has: their list, what is known of a stored one, and deleting it.

import { deleteVoice, fetchClip, fetchVoices } from "./api.js";
import { $, announceChange, element, offer, onChange, reporting } from "./dom.js";

export const DEFAULT_VOICE = "default";
export let maxClipBytes = Infinity;

let stored = [];
let shown; // one of `stored`
let fetching = new AbortController();

export async function loadVoices(selected) {
  const reply = await fetchVoices();
  selected ??= $("voice").value;
  ({ stored, maxClipBytes } = reply);
  const saved = stored.map((voice) => voice.name);
  const builtIn = reply.names.filter((name) => name !== DEFAULT_VOICE && !saved.includes(name));
  showVoices({ Saved: saved, "Built in": builtIn });
  if (reply.names.includes(selected)) $("voice").value = selected;
  announceChange();
}

export function forgetVoices() {
  stored = [];
  showVoices({});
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

export const goneError = (name) => new Error(`The voice “${name}” is no longer on the server.`);

function showChosen() {
  const voice = stored.find(({ name }) => name === $("voice").value);
  if (voice === shown) return;
  shown = voice;
  fetching.abort();
  const { signal } = (fetching = new AbortController());
  $("delete").hidden = $("stored").hidden = !voice;
  offer(null, $("stored-audio"));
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
  await loadVoices();
  $("voice").focus();
  $("voice-status").textContent = `Deleted “${name}”.`;
}

onChange(showChosen);
$("delete").addEventListener("click", () => reporting("voice-error", removeVoice));
showVoices({});

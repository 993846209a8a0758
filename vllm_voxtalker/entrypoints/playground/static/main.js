// Connects to the server, and ties the controls to the cards.

import { apiKey, fetchModels } from "./api.js";
import { $, reporting } from "./dom.js";
import { chosenRequest, showSnippet } from "./request_panel.js";
import { speak, stopSpeech } from "./speech_panel.js";
import { forgetVoices, goneError, loadVoices } from "./voice_list.js";
import "./voice_saving.js";

async function loadModels() {
  const [models, selected] = [await fetchModels(), $("model").value];
  $("model").replaceChildren(...models.map((name) => new Option(name, name)));
  if (models.includes(selected)) $("model").value = selected;
  $("model-field").hidden = models.length < 2;
}

async function connect() {
  await reporting("server-error", async () => {
    await loadModels();
    await loadVoices();
  });
  showKeyForm();
}

function showKeyForm() {
  if (!apiKey.needed || !$("key-form").hidden) return;
  $("key-form").hidden = false;
  $("key").focus();
  showSnippet();
}

function completeRequest() {
  const request = chosenRequest();
  if (request.missing) throw new Error(request.missing);
  if (!request.fields.input.trim()) throw new Error("Type something to say first.");
  return request;
}

async function dropDeletedVoice() {
  const name = $("voice").value;
  await loadVoices();
  if ($("voice").value !== name) $("speech-error").textContent = goneError(name).message;
}

$("key").addEventListener("input", () => (apiKey.value = $("key").value.trim()));
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  forgetVoices(); // another key may be another tenant's
  connect();
});
$("speech-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  // The key may have been typed without pressing Connect.
  if ($("server-error").textContent) connect();
  $("speech").scrollIntoView({ block: "nearest" });
  const failure = await speak(completeRequest);
  showKeyForm();
  if (failure?.param === "voice") await reporting("server-error", dropDeletedVoice);
});
$("stop").addEventListener("click", stopSpeech);
document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") stopSpeech();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("speech-form").requestSubmit();
  }
});

showSnippet();
connect();

// Connects to the server, and ties the controls to the cards.

import { apiKey, fetchModels } from "./api.js";
import { $, chosen, clearMessages, reporting } from "./dom.js";
import { chosenRequest, showSnippet } from "./request_panel.js";
import { speak, stopSpeech } from "./speech_panel.js";
import { forgetVoices, loadVoices, refreshChosen } from "./voice_list.js";
import "./voice_saving.js";

let isConnected = false;

async function loadModels() {
  const [models, selected] = [await fetchModels(), $("model").value];
  $("model").replaceChildren(...models.map((name) => new Option(name, name)));
  if (models.includes(selected)) $("model").value = selected;
  $("model-field").hidden = models.length < 2;
}

async function connect() {
  isConnected = false;
  $("server-error").textContent = "";
  await reporting("server-error", async () => {
    await loadModels();
    await loadVoices();
    isConnected = true;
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

$("key").addEventListener("input", () => (apiKey.value = $("key").value.trim()));
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  clearMessages();
  forgetVoices(); // another key may be another tenant's
  connect();
});
$("speech-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  // The key may have been typed without pressing Connect.
  if (!isConnected) connect();
  const failure = await speak(completeRequest);
  showKeyForm();
  // Another client may have replaced or deleted the voice that was asked for.
  if (failure?.param === "voice") await reporting("speech-error", refreshChosen);
  if (!failure && chosen("modes") === "pick") await reporting("voice-error", refreshChosen);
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

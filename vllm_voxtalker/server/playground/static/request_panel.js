// The Request card: what the controls ask for, shown as code to copy.

import { apiKey, urlOf } from "./api.js";
import { $, chosen } from "./dom.js";
import { asCurl, asPython } from "./snippets.js";
import { chosenVoice } from "./voice_panel.js";

/** As `chosenVoice`, with all the other fields. Those left empty are undefined. */
export function chosenRequest() {
  const number = (id) => ($(id).value === "" ? undefined : $(id).valueAsNumber);
  const voice = chosenVoice();
  const fields = {
    model: $("model-field").hidden ? undefined : $("model").value,
    input: $("text").value,
    ...voice.fields,
    seed: number("seed"),
    cfg_value: number("guidance"),
    inference_timesteps: number("steps"),
  };
  return { ...voice, fields };
}

export function showSnippet() {
  const request = chosenRequest();
  const write = chosen("languages") === "curl" ? asCurl : asPython;
  $("snippet").textContent = request.missing || write(request, urlOf("speech").href, apiKey.needed);
  $("copy").disabled = Boolean(request.missing);
  $("copy").textContent = "Copy";
}

async function copySnippet() {
  try {
    await navigator.clipboard.writeText($("snippet").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // A page on plain HTTP has no `navigator.clipboard`.
    getSelection().selectAllChildren($("snippet"));
    $("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
}

document.addEventListener("input", showSnippet);
$("copy").addEventListener("click", copySnippet);

// The Request card: what the controls ask for, shown as code to copy.

import { apiKey, urlOf } from "./api.js";
import { $, chosen, numberIn, onChange } from "./dom.js";
import { asCurl, asPython } from "./snippets.js";
import { shownTake } from "./speech_panel.js";
import { chosenVoice } from "./voice_panel.js";

/** As `chosenVoice`, with all the other fields. Those left empty are undefined. */
export function chosenRequest() {
  const voice = chosenVoice();
  const fields = {
    model: $("model-field").hidden ? undefined : $("model").value,
    input: $("text").value,
    ...voice.fields,
  };
  try {
    fields.seed = numberIn("seed");
    fields.cfg_value = numberIn("guidance");
    fields.inference_timesteps = numberIn("steps");
  } catch (error) {
    return { ...voice, fields, missing: error.message };
  }
  return { ...voice, fields };
}

/** While the controls still ask for the take on show, code needs its seed to repeat it. */
function withSeedUsed(request) {
  const asked = shownTake?.request;
  const isSame = JSON.stringify(asked?.fields) === JSON.stringify(request.fields);
  if (!isSame || asked.clip !== request.clip) return request;
  return { ...request, fields: { ...request.fields, seed: shownTake.seed } };
}

export function showSnippet() {
  const request = withSeedUsed(chosenRequest());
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

onChange(showSnippet);
$("copy").addEventListener("click", copySnippet);

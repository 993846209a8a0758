// Small helpers for the page's elements.

export const $ = (id) => document.getElementById(id);

/** The value of the radio button that is checked inside an element. */
export const chosen = (id) => $(id).querySelector(":checked").value;

export const typed = (id) => $(id).value.trim() || undefined;

/** A number field's value, or undefined if it is empty. */
export function numberIn(id) {
  const { value, valueAsNumber: number, validity, min, max, step, labels } = $(id);
  if (value === "" && !validity.badInput) return undefined;
  const isWhole = step !== "any";
  if (number >= min && number <= max && (!isWhole || Number.isInteger(number))) return number;
  const [name, kind] = [labels[0].textContent.trim(), isWhole ? "a whole number" : "a number"];
  throw new Error(`${name} must be ${kind} from ${min} to ${max}.`);
}

export const element = (tag, textContent) =>
  Object.assign(document.createElement(tag), { textContent });

/** For changes that the user did not type, which raise no event of their own. */
export const announceChange = () => document.dispatchEvent(new Event("choice"));

export function onChange(listener) {
  for (const type of ["input", "choice"]) document.addEventListener(type, listener);
}

/** What the page said of the user's last action no longer holds once they begin another. */
export function clearMessages() {
  for (const id of ["speech-error", "voice-error", "voice-status"]) $(id).textContent = "";
  document.dispatchEvent(new Event("messagescleared"));
}

/** Run an action of the user's on the voice, and show its failure there. */
export function voiceAction(work) {
  clearMessages();
  return reporting("voice-error", work);
}

/** Run `work`, and show its failure in the element `id`. */
export async function reporting(id, work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") $(id).textContent = error.message;
  }
}

/** Point an audio element and any download link at `blob`, or at nothing, and free the last one. */
export function offer(blob, audio, link = document.createElement("a")) {
  URL.revokeObjectURL(audio.src);
  if (blob) {
    audio.src = link.href = URL.createObjectURL(blob);
  } else {
    audio.removeAttribute("src");
    link.removeAttribute("href");
    audio.load();
  }
}

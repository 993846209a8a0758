// Small helpers for the page's elements.

export const $ = (id) => document.getElementById(id);

/** The value of the radio button that is checked inside an element. */
export const chosen = (id) => $(id).querySelector(":checked").value;

export const typed = (id) => $(id).value.trim() || undefined;

export const element = (tag, textContent) =>
  Object.assign(document.createElement(tag), { textContent });

/** For changes that the user did not type, which raise no event of their own. */
export const announceChange = () => document.dispatchEvent(new Event("choice"));

export function onChange(listener) {
  for (const type of ["input", "choice"]) document.addEventListener(type, listener);
}

/** Run `work`, and show its failure in the element `id`. */
export async function reporting(id, work) {
  $(id).textContent = "";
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

// Small helpers for the page's elements.

export const $ = (id) => document.getElementById(id);

/** The value of the radio button that is checked inside an element. */
export const chosen = (id) => $(id).querySelector(":checked").value;

/** Run `work`, and show its failure in the element `id`. */
export async function reporting(id, work) {
  $(id).textContent = "";
  try {
    await work();
  } catch (error) {
    $(id).textContent = error.message;
  }
}

/** Point an audio element and a download link at `blob`, or at nothing, and free the last one. */
export function offer(blob, audio, link) {
  URL.revokeObjectURL(audio.src);
  if (blob) {
    audio.src = link.href = URL.createObjectURL(blob);
  } else {
    audio.removeAttribute("src");
    link.removeAttribute("href");
    audio.load();
  }
}

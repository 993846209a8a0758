// The words of a take, each lit while it is heard.

import { element } from "./dom.js";

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;

export class Words {
  #box;
  #words = [];
  #lit = null;

  constructor(box) {
    this.#box = box;
  }

  clear() {
    this.#words = [];
    this.#box.replaceChildren();
  }

  add(words) {
    for (const { word, start, end } of words) {
      const last = this.#words.at(-1)?.span.textContent;
      if (last && !(UNSPACED.test(last) && UNSPACED.test(word))) this.#box.append(" ");
      this.#words.push({ start, end, span: this.#box.appendChild(element("span", word)) });
    }
  }

  /** Light the word that is said at `seconds`. Null lights none. */
  light(seconds) {
    const isSaid = ({ start, end }) => start <= seconds && seconds < end;
    const word = seconds === null ? undefined : this.#words.find(isSaid);
    if (word?.span === this.#lit) return;
    this.#lit?.removeAttribute("aria-current");
    this.#lit = word?.span;
    if (!word) return;
    word.span.setAttribute("aria-current", "true");
    this.#box.scrollTop = word.span.offsetTop - word.span.offsetHeight; // never the page
  }
}

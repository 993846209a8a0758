// The words of a take, each lit while it is heard.
//
// The server times a piece only once it has ended. Until then its words are read from the text,
// and timed by their spelling.

import { element } from "./dom.js";

const ALONE = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}`;
const UNSPACED = new RegExp(`[${ALONE}]`, "u");
const WORD = new RegExp(String.raw`[${ALONE}][ー\p{P}]*|[^\s${ALONE}]+`, "gu");
// Roughly what the server doesn't read: a description, code, thoughts, tags and link targets.
const UNSAID =
  /^\s*(\([^()]*\)\s*)+|```.*?```|<think>.*?<\/think>|<[^<>]*>|\[pause[^\]]*\]|\]\([^()]*\)/gs;
const MARKS = /[*_~`#[\]|]/g;
const SECONDS_A_LETTER = 1 / 16;
const MOST_ESTIMATED = 120; // words: a few pieces

const lettersOf = (word) => word.replace(/[^\p{L}\p{M}\p{N}]/gu, "");
const secondsOf = (word) =>
  SECONDS_A_LETTER * (1.5 + lettersOf(word).length * (UNSPACED.test(word) ? 2.5 : 1));

export class Words {
  #box;
  #words = []; // those that the server has timed, and then the estimated ones
  #timed = 0;
  #expected = []; // the rest of the text's words
  #lit = null;

  constructor(box) {
    this.#box = box;
  }

  /** Start a take of `text`. */
  expect(text) {
    const words = text.replace(UNSAID, " ").replace(MARKS, "").match(WORD) ?? [];
    this.#expected = words.filter(lettersOf);
    this.#timed = 0;
    this.add([]);
  }

  /** Put the server's next timed words in place of their estimates. */
  add(timed) {
    this.dropEstimates();
    for (const word of timed) {
      this.#append(word);
      const near = this.#expected.slice(0, MOST_ESTIMATED).map(lettersOf);
      this.#expected.splice(0, near.indexOf(lettersOf(word.word)) + 1);
    }
    this.#timed = this.#words.length;
    for (const word of this.#expected.slice(0, MOST_ESTIMATED)) {
      const start = this.#words.at(-1)?.end ?? 0;
      this.#append({ word, start, end: start + secondsOf(word) }).className = "estimated";
    }
  }

  dropEstimates() {
    for (const { span, space } of this.#words.splice(this.#timed)) {
      span.remove();
      space?.remove();
    }
  }

  #append({ word, start, end }) {
    const last = this.#words.at(-1)?.span.textContent;
    const isSpaced = last && !(UNSPACED.test(last) && UNSPACED.test(word));
    const space = isSpaced ? this.#box.appendChild(new Text(" ")) : null;
    const span = this.#box.appendChild(element("span", word));
    this.#words.push({ start, end, span, space });
    return span;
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

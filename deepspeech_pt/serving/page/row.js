// One line on the page. Its words are shaded on a layer behind an ordinary text box.
import { box, clock, el, fill } from "./dom.js";
import { DOUBTFUL, directionOf, UNSURE, wordsOf } from "./lines.js";

/** @import { Line, PlacedWord } from "./lines.js" */

const LONGEST = 5000; // characters, as in lines.py

export class Row {
  item = el("li");
  /** @type {PlacedWord[]} */
  words = [];
  /** @type {ReturnType<typeof controls> | undefined} made only near the screen: a day's lines are many */
  #parts;
  /** @type {HTMLElement[]} */
  #spans = [];
  #isCurrent = false;

  /** @param {Line} line @param {(line: Line) => import("./dom.js").Child[]} notesOf */
  constructor(line, notesOf) {
    this.line = line;
    this.notesOf = notesOf;
    this.item.dataset.id = line.id;
    this.item.textContent = line.text;
  }

  get parts() {
    if (!this.#parts) {
      const { time, speaker, shade, text, notes, tick } = (this.#parts = controls());
      this.item.className = "line";
      fill(
        this.item,
        time,
        box("body", speaker, box("layers", shade, text), notes),
        el("label", {}, tick),
      );
      this.show(this.line);
    }
    return this.#parts;
  }

  /** Only the current line is a stop for Tab, so the player is never far. @param {boolean} isCurrent */
  setCurrent(isCurrent) {
    this.#isCurrent = isCurrent;
    this.item.classList.toggle("is-current", Boolean(this.parts) && isCurrent);
    this.show(this.line);
  }

  /** @param {Line} line */
  show(line) {
    this.line = line;
    if (!this.#parts) {
      this.item.textContent = line.text;
      return;
    }
    const { time, speaker, shade, text, notes, tick } = this.#parts;
    const at = clock(line.start);
    Object.assign(time, { textContent: at, ariaLabel: `Play from ${at}` });
    Object.assign(tick, { checked: line.state === "checked", ariaLabel: `Checked at ${at}` });
    Object.assign(text, { ariaLabel: `Text at ${at}`, tabIndex: this.#isCurrent ? 0 : -1 });
    text.placeholder = line.isTest ? "A test line: type what you hear" : "Type what is said";
    if (text.value !== line.text) text.value = line.text;
    text.dir = shade.dir = directionOf(line.text);
    speaker.textContent = line.speaker;
    this.item.dataset.state = line.state;
    fill(notes, ...this.notesOf(line));

    this.words = wordsOf(line);
    this.#spans = this.words.map(({ from, to, confidence }) => {
      const doubt = confidence < DOUBTFUL ? "doubtful" : confidence < UNSURE ? "unsure" : "";
      const isFound = line.found?.some(([first, last]) => first < to && from < last);
      const className = isFound ? "found" : line.state === "checked" || line.found ? "" : doubt;
      return el("span", { className }, line.text.slice(from, to));
    });
    const gap = (/** @type {number} */ n) =>
      line.text.slice(this.words[n - 1]?.to ?? 0, this.words[n]?.from);
    fill(
      shade,
      ...this.#spans.flatMap((span, n) => [gap(n), span]),
      gap(this.words.length),
      "\u200b",
    );
  }

  /** The word at the caret, or else the next. */
  get wordAtCaret() {
    const caret = this.parts.text.selectionStart;
    return this.words.find(({ to }) => to >= caret) ?? this.words.at(-1);
  }

  get isWrapped() {
    const { shade } = this.parts;
    return shade.clientHeight > 2 * Number.parseFloat(getComputedStyle(shade).lineHeight);
  }

  /** Marks the word that sounds at this time, or none. @param {number} time */
  mark(time) {
    const now = this.words.findLastIndex(({ start }) => start <= time + 0.005);
    for (const [n, span] of this.#spans.entries()) span.classList.toggle("is-heard", n === now);
  }
}

function controls() {
  const text = el("textarea", { rows: 1, maxLength: LONGEST, spellcheck: false, translate: false });
  for (const name of ["autocapitalize", "autocorrect", "autocomplete"])
    text.setAttribute(name, "off");
  return {
    time: el("button", { className: "time", tabIndex: -1 }),
    speaker: el("bdi", { className: "speaker" }),
    shade: el("div", { className: "shade", ariaHidden: "true", translate: false }),
    text: Object.assign(text, { lang: "", enterKeyHint: "next" }),
    notes: box("notes"),
    tick: el("input", { type: "checkbox", tabIndex: -1 }),
  };
}

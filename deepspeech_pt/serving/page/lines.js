// Lines as values, and what is done to them. Times are in seconds. See also lines.py.
import { newId } from "./dom.js";

/** @typedef {[text: string, start: number, end: number, confidence: number, isSpaced: boolean]} Word */
/**
 * @typedef {object} Line
 * @property {string} id
 * @property {number} recording
 * @property {number} start
 * @property {number} end
 * @property {string} text
 * @property {Word[]} words what a model wrote, which lends times and doubts to the words that stay
 * @property {string} speaker
 * @property {"draft" | "edited" | "checked" | "deleted"} state
 * @property {string} version the edit that made it
 * @property {boolean} [isTest] its draft is hidden
 * @property {[number, number][]} [found] where a search has found something in the text
 * @property {boolean} [reveals] it gives up being a test line
 */
/** @typedef {{from: number, to: number, start: number, end: number, confidence: number}} PlacedWord */

export const SHORTEST = 0.1;
export const [DOUBTFUL, UNSURE] = [0.5, 0.7];
const RIGHT_TO_LEFT =
  /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

/** @param {number} recording @param {Partial<Line> & {start: number, end: number}} known @returns {Line} */
export function newLine(recording, known) {
  return {
    text: "",
    words: [],
    speaker: "",
    state: "draft",
    ...known,
    id: newId(),
    version: "",
    recording,
  };
}

/** @param {Line} line @param {string} text @returns {Line} */
export function withText(line, text) {
  return {
    ...line,
    text,
    found: undefined,
    state: line.state === "checked" ? "checked" : "edited",
  };
}

/** By most of its letters, not by the first, which may be a Latin name's. @param {string} text */
export function directionOf(text) {
  const letters = text.match(/\p{L}/gu) ?? [];
  const count = letters.filter((letter) => RIGHT_TO_LEFT.test(letter)).length;
  return 2 * count > letters.length ? "rtl" : "ltr";
}

/**
 * The text's words, with their places in it. New ones share the time of those that they replace.
 * @param {Line} line @returns {PlacedWord[]}
 */
export function wordsOf(line) {
  const old = line.words.filter(
    (w) => line.start <= (w[1] + w[2]) / 2 && (w[1] + w[2]) / 2 <= line.end,
  );
  const isByLetter = old.slice(1).some((word) => !word[4]); // as a script without spaces comes
  const found = [...line.text.matchAll(isByLetter ? /[^ ]\p{M}*/gu : /[^ ]+/g)];
  const words = found.map(({ 0: text, index }) => {
    return { from: index, to: index + text.length, start: 0, end: 0, confidence: 1 };
  });
  const pairs = common(
    old.map(([text]) => text),
    found.map(([text]) => text),
  );
  let [was, now] = [0, 0];
  for (const [i, j] of [...pairs, [old.length, words.length]]) {
    let start = i > was ? old[was][1] : (old[was - 1]?.[2] ?? line.start);
    const end = i > was ? old[i - 1][2] : (old[i]?.[1] ?? line.end);
    const typed = words.slice(now, j);
    const pace =
      Math.max(end - start, 0) / typed.reduce((sum, word) => sum + word.to - word.from, 0);
    for (const word of typed) {
      word.start = start;
      word.end = start += pace * (word.to - word.from);
    }
    if (old[i])
      Object.assign(words[j], { start: old[i][1], end: old[i][2], confidence: old[i][3] });
    [was, now] = [i + 1, j + 1];
  }
  return words;
}

/** The places [in a, in b] of their longest common subsequence. @param {string[]} a @param {string[]} b */
function common(a, b) {
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length; i--; ) {
    for (let j = b.length; j--; ) {
      const otherwise = Math.max(longest[i + 1][j], longest[i][j + 1]);
      longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : otherwise;
    }
  }
  const pairs = [];
  for (let [i, j] = [0, 0]; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) pairs.push([i++, j++]);
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

/**
 * Nobody has heard yet that each half holds its words, so neither is checked.
 * @param {Line} line @param {number} caret @param {number} time @returns {Line[]}
 */
export function split(line, caret, time) {
  const whole = { ...line, state: line.state === "checked" ? "edited" : line.state };
  return [
    { ...whole, end: time, text: line.text.slice(0, caret).trimEnd() },
    newLine(line.recording, { ...whole, start: time, text: line.text.slice(caret).trimStart() }),
  ];
}

/** @param {Line} first @param {Line} second @returns {Line[]} */
export function joined(first, second) {
  const text = [first.text, second.text].filter(Boolean).join(" ");
  const words = [...new Map([...first.words, ...second.words].map((w) => [String(w), w])).values()];
  const state = first.state === second.state ? first.state : "edited";
  const [end, speaker] = [Math.max(first.end, second.end), first.speaker || second.speaker];
  return [
    { ...first, end, text, words, speaker, state },
    { ...second, state: "deleted" },
  ];
}

/**
 * An end that runs into the same speaker's next line pushes it back.
 * @param {Line} line @param {"start" | "end"} edge @param {number} wanted @param {Line} [neighbour]
 * @returns {Line[]}
 */
export function withEdge(line, edge, wanted, neighbour) {
  const [sign, other] =
    edge === "end" ? [1, /** @type {const} */ ("start")] : [-1, /** @type {const} */ ("end")];
  const pushed =
    neighbour?.speaker === line.speaker &&
    sign * (neighbour[other] - line[edge]) > -0.001 &&
    neighbour;
  const furthest = pushed ? sign * pushed[edge] - SHORTEST : Infinity;
  const time = sign * Math.max(Math.min(sign * wanted, furthest), sign * line[other] + SHORTEST);
  const moved = [{ ...line, [edge]: Math.max(time, 0) }];
  return pushed && sign * time > sign * pushed[other]
    ? [...moved, { ...pushed, [other]: time }]
    : moved;
}

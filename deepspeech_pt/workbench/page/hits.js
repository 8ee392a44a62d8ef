// A search by sound: its hits are listened to, and confirmed into their lines.
import { button, clock, el } from "../../serving/page/dom.js";
import { withText, wordsOf } from "../../serving/page/lines.js";
import { api, pause } from "./api.js";
import { editor } from "./desk.js";

/** @import { Line } from "../../serving/page/lines.js" */
/** @typedef {{start: number, end: number, score: number}} Hit */
/** @typedef {{typed: Line[], heard: (Line & {hits: Hit[]})[], message: string}} Answer */

const POLL = 200; // milliseconds
const [CONTEXT, SLACK] = [1, 0.4]; // seconds

/**
 * @param {string} query
 * @param {(share: number | undefined) => boolean} goesOn is told how much has been indexed
 * @returns {Promise<Answer | undefined>}
 */
export async function searchSound(query, goesOn) {
  const id = await api("searches", { query });
  for (;;) {
    const { answer, share } = await api(`searches/${id}`);
    if (!goesOn(share ?? undefined)) return undefined;
    if (answer) return answer;
    await pause(POLL);
  }
}

/** The words that the hit would replace. A longer one may be a whole phrase, and stays. @param {Line} line @param {Hit} hit */
export function wordsAt(line, hit) {
  return wordsOf(line).filter(({ start, end }) => {
    const shared = Math.min(end, hit.end) - Math.max(start, hit.start);
    return shared >= (end - start) / 2 && end - start < hit.end - hit.start + SLACK;
  });
}

/** The line is not checked, as nobody has vouched for its other words. @param {Line} line @param {Hit} hit @param {string} query */
function confirmed(line, hit, query) {
  const old = wordsAt(line, hit);
  const next = wordsOf(line).find(({ start, end }) => start + end > hit.start + hit.end);
  const from = old[0]?.from ?? next?.from ?? line.text.length;
  const to = old.at(-1)?.to ?? from;
  const marks = line.text.slice(from, to).match(/[.,;:!?]*$/)?.[0] ?? "";
  const parts = [
    line.text.slice(0, from).trimEnd(),
    query + marks,
    line.text.slice(to).trimStart(),
  ];
  const text = parts.filter(Boolean).join(" ");
  const isOld = (/** @type {Line["words"][0]} */ [, start, end]) =>
    old.some((word) => word.start === start && word.end === end);
  /** @type {Line["words"]} */
  const words = line.words.filter((word) => !isOld(word));
  const pieces = query.split(" ");
  const pace = (hit.end - hit.start) / pieces.length;
  for (const [n, piece] of pieces.entries())
    words.push([piece, hit.start + n * pace, hit.start + (n + 1) * pace, 1, true]);
  return { ...withText(line, text), words: words.sort((a, b) => a[1] - b[1]) };
}

/** @param {Line} line @param {Hit} hit @param {string} query */
export function hitNote(line, hit, query) {
  const now = () => editor.sheet.get(line.id) ?? line;
  const play = () => {
    editor.go(now(), false);
    return editor.play(Math.max(hit.start - CONTEXT, 0), hit.end + CONTEXT);
  };
  const confirm = () => {
    editor.sheet.change([confirmed(now(), hit, query)]);
    editor.go(now(), false);
  };
  const there = wordsAt(line, hit).map(({ from, to }) => line.text.slice(from, to));
  const isConfirmed = line.state !== "draft" && there.join(" ").includes(query);
  // A line that gets the focus draws its notes anew, which would lose the click or the Tab.
  const link = (/** @type {string} */ label, /** @type {() => unknown} */ action) =>
    Object.assign(button(label, action, "link"), {
      tabIndex: line.id === editor.current?.line.id ? 0 : -1,
      onmousedown: (/** @type {Event} */ event) => event.preventDefault(),
    });
  return el(
    "span",
    { className: "hit" },
    link(`Play the hit at ${clock(hit.start)}`, play),
    `${Math.round(100 * hit.score)}% likely`,
    isConfirmed ? el("strong", {}, "Confirmed") : !query.includes("*") && link("Confirm", confirm),
  );
}

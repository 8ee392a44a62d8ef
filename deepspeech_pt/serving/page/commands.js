// What can be done to the current line, by a key or by a button. The help is made of this table.
import { ask, el, field, report } from "./dom.js";
import { joined, newLine, SHORTEST, split, UNSURE, withText } from "./lines.js";

/** @import { Editor } from "./editor.js" */
/** @import { Row } from "./row.js" */
/**
 * @typedef {object} Command
 * @property {string} label
 * @property {string} keys
 * @property {(editor: Editor, row: Row) => unknown} run gives false to leave the key to the browser
 * @property {import("./dom.js").Icon} [icon] if it has a button, which is named by its first word
 * @property {boolean} [needsNoLine]
 */

const NUDGE = 0.05; // seconds
const NEW_LINE = 3;

/** @param {"start" | "end"} edge @param {number} by @returns {Command["run"]} */
const nudge =
  (edge, by) =>
  (editor, { line }) =>
    editor.moveEdge(line, edge, line[edge] + by);

/** @param {number} by @returns {Command["run"]} */
const step = (by) => (editor, row) => {
  const { selectionStart, value } = row.parts.text;
  if (row.isWrapped && selectionStart !== (by > 0 ? value.length : 0)) return false;
  return editor.go(editor.sheet.beside(row.line, by));
};

/** @type {Command[]} */
export const COMMANDS = [
  { label: "Mark the line as checked, and play the next", keys: "Enter", run: check },
  {
    label: "Mark it as not checked",
    keys: "Ctrl+K",
    run: (editor, row) => editor.setChecked(row.line, false),
  },
  { label: "Next line", keys: "Down", run: step(1) },
  { label: "Previous line", keys: "Up", run: step(-1) },
  { label: "Next doubtful word", keys: "Ctrl+G", run: nextDoubt },
  { label: "Play from the caret, or pause", keys: "Esc", run: playOrPause },
  {
    label: "Play the line",
    keys: "Ctrl+Enter",
    run: (editor, { line }) => editor.play(line.start, line.end),
  },
  { label: "Play the word", keys: "Ctrl+Shift+Enter", run: playWord },
  { label: "Slower", keys: "Ctrl+,", run: (editor) => editor.dock.changeSpeed(-1) },
  { label: "Faster", keys: "Ctrl+.", run: (editor) => editor.dock.changeSpeed(1) },
  { label: "Loop", keys: "Ctrl+L", icon: "loop", run: loop },
  { label: "Split at the caret", keys: "Shift+Enter", icon: "split", run: splitLine },
  { label: "Join with the next line", keys: "Ctrl+J", icon: "join", run: join },
  { label: "Add a line after it", keys: "Ctrl+I", icon: "add", run: add, needsNoLine: true },
  { label: "Delete the line", keys: "Ctrl+D", icon: "delete", run: remove },
  { label: "Speaker", keys: "Ctrl+E", icon: "speaker", run: nameSpeaker },
  { label: "Start earlier", keys: "Ctrl+Up", run: nudge("start", -NUDGE) },
  { label: "Start later", keys: "Ctrl+Down", run: nudge("start", NUDGE) },
  { label: "End earlier", keys: "Ctrl+Shift+Up", run: nudge("end", -NUDGE) },
  { label: "End later", keys: "Ctrl+Shift+Down", run: nudge("end", NUDGE) },
  {
    label: "Undo",
    keys: "Ctrl+Z",
    icon: "undo",
    run: (editor) => editor.undo(false),
    needsNoLine: true,
  },
  {
    label: "Redo",
    keys: "Ctrl+Shift+Z",
    icon: "redo",
    run: (editor) => editor.undo(true),
    needsNoLine: true,
  },
  { label: "Keys", keys: "F1", icon: "keys", run: showKeys, needsNoLine: true },
];

/**
 * As the table writes them; a Mac's Command key counts as Ctrl. In another script a letter goes by
 * its place. Alt is left alone, since it types letters.
 * @param {KeyboardEvent} event
 */
export function keysOf({ key, code, ctrlKey, metaKey, shiftKey, altKey }) {
  const isOwn = /^[ -~]+$/.test(key) && !code.startsWith("Digit");
  const name = (isOwn ? key : code).replace(/^(Arrow|Key|Digit)/, "").replace("Escape", "Esc");
  const modifiers = [altKey && "Alt", (ctrlKey || metaKey) && "Ctrl", shiftKey && "Shift"];
  const keys = [...modifiers, name.length > 1 ? name : name.toUpperCase()]
    .filter(Boolean)
    .join("+");
  return keys === "Ctrl+Y" ? "Ctrl+Shift+Z" : keys;
}

/** @param {Editor} editor @param {Row} row */
function check(editor, { line }) {
  const next = editor.sheet.beside(line, 1);
  if (line.text.trim()) editor.setChecked(line, true);
  if (next) editor.go(next);
  else editor.host.onEnd?.();
}

/** @param {Editor} editor @param {Row} row */
function nextDoubt(editor, row) {
  const { lines } = editor.sheet;
  for (const line of lines
    .slice(lines.indexOf(row.line))
    .filter(({ state }) => state !== "checked")) {
    const [other, after] = [
      editor.rowOf(line),
      line === row.line ? row.parts.text.selectionEnd : 0,
    ];
    const { text } = other.parts;
    const word = other.words.find(({ from, confidence }) => from >= after && confidence < UNSURE);
    if (!word) continue;
    editor.go(line, false);
    text.setSelectionRange(word.from, word.to);
    editor.play(Math.max(word.start - 0.5, line.start), Math.min(word.end + 0.5, line.end));
    return;
  }
}

/** Without a model's times, it goes on from just before where it stopped. @param {Editor} editor @param {Row} row */
function playOrPause(editor, row) {
  const [{ line }, { audio, time }] = [row, editor.player];
  const stopped = time < line.end - SHORTEST ? time - 0.7 : 0;
  const from = line.words.length ? (row.wordAtCaret?.start ?? 0) - 0.15 : stopped;
  if (audio.paused) editor.play(Math.max(from, line.start), line.end);
  else audio.pause();
}

/** @param {Editor} editor @param {Row} row */
function playWord(editor, row) {
  const { start, end } = row.wordAtCaret ?? row.line;
  editor.play(start - 0.1, end + 0.15);
}

/** @param {Editor} editor @param {Row} row */
function loop(editor, { line }) {
  editor.player.loops = !editor.player.loops;
  if (editor.player.loops) editor.play(line.start, line.end);
  editor.dock.update();
}

/** Between the words at the caret. Without a model's times, where the player stands. @param {Editor} editor @param {Row} row */
function splitLine(editor, { line, words, parts }) {
  const isInside = (/** @type {number} */ time) =>
    line.start + SHORTEST <= time && time <= line.end - SHORTEST;
  const caret = parts.text.selectionStart;
  const [before, after] = [
    words.findLast(({ from }) => from < caret),
    words.find(({ to }) => to > caret),
  ];
  const times = before && after && [before.end, after.start].sort((a, b) => a - b);
  const byText = times && editor.waveform.quietest(times[0] - 0.05, times[1] + 0.05);
  const time =
    (line.words.length || !isInside(editor.player.time) ? byText : undefined) ?? editor.player.time;
  if (!isInside(time))
    return report("Put the caret between two words, or pause where the line should end.");
  const halves = split(line, caret, time);
  editor.sheet.change(halves);
  editor.go(halves[1], true, 0);
}

/** @param {Editor} editor @param {Row} row */
function join(editor, { line }) {
  const next = editor.sheet.beside(line, 1);
  if (editor.sheet.recording === undefined) return report("Open the recording to join its lines.");
  if (!next) return;
  editor.sheet.change(joined(line, next));
  editor.go(line, false, line.text.length);
}

/** Where the player stands, or else in the gap after the line. @param {Editor} editor @param {Row | undefined} row */
function add(editor, row) {
  const [{ lines, recording }, { time }] = [editor.sheet, editor.player];
  if (recording === undefined) return report("Open the recording to add lines to it.");
  const isFree = !lines.some((line) => line.start - SHORTEST <= time && time < line.end + SHORTEST);
  const start = isFree || !row ? time : row.line.end;
  const next = lines.find((line) => line.start >= start);
  const end = Math.min(start + NEW_LINE, next?.start ?? editor.waveform.scene.sound?.duration ?? 0);
  if (end - start < SHORTEST)
    return report("There is no gap here. Split the line, or move its end.");
  editor.addLine(newLine(recording, { start, end, speaker: row?.line.speaker ?? "" }));
}

/** @param {Editor} editor @param {Row} row */
function remove(editor, { line }) {
  const next = editor.sheet.beside(line, 1) ?? editor.sheet.beside(line, -1);
  editor.sheet.change([{ ...line, state: "deleted" }]);
  editor.go(next, false);
}

/** @param {Editor} editor @param {Row} row */
async function nameSpeaker(editor, { line }) {
  const known = new Set([...editor.sheet.lines.map(({ speaker }) => speaker), ...editor.speakers]);
  const options = [...known].filter(Boolean).map((value) => el("option", { value }));
  const name = el("input", { value: line.speaker, dir: "auto", maxLength: 100 });
  name.setAttribute("list", "speakers");
  const all = line.speaker ? "All this speaker's lines" : "All lines without a speaker";
  const content = [field("Name", name), el("datalist", { id: "speakers" }, ...options)];
  const asked = ask("Who is speaking?", content, ["This line", all, "Cancel"]);
  name.select();
  const choice = await asked;
  const lines = editor.sheet.lines.filter((each) =>
    choice === all ? each.speaker === line.speaker : choice === "This line" && each.id === line.id,
  );
  const speaker = name.value.trim();
  if (lines.length && speaker !== line.speaker)
    editor.sheet.change(lines.map((each) => ({ ...each, speaker })));
}

/** @param {Editor} editor */
function showKeys(editor) {
  const rows = [
    ...COMMANDS,
    ...(editor.host.commands ?? []),
    { label: "One of the first nine letters", keys: "Ctrl+1…9" },
  ].map(({ label, keys }) =>
    el("li", {}, label, el("span", {}, ...keys.split("+").map((key) => el("kbd", {}, key)))),
  );
  const mouse =
    "On the waveform, drag a line's end to move it, or drag across a gap to add a line. Ctrl with the wheel zooms. On a Mac, ⌘ does as Ctrl.";
  return ask(
    "Keys",
    [el("ul", { className: "shortcuts", tabIndex: 0 }, ...rows), el("p", {}, mouse)],
    ["Close"],
  );
}

/** @param {Editor} editor @param {Row} row @param {string} letter */
export function type(editor, row, letter) {
  const { text } = row.parts;
  text.focus();
  text.setRangeText(letter, text.selectionStart, text.selectionEnd, "end");
  editor.sheet.change([withText(row.line, text.value)], "typing");
}

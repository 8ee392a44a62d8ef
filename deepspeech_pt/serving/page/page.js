// ds-serve's page: a file or the microphone becomes a draft in the editor, and stays on the shelf.
import { call, jsonLines, listen } from "./client.js";
import {
  acceptDrops,
  ask,
  attempt,
  box,
  button,
  byId,
  clock,
  counted,
  downloadMenu,
  el,
  FORMATS,
  filePicker,
  fill,
  newId,
  report,
  save,
} from "./dom.js";
import { Editor } from "./editor.js";
import { newLine } from "./lines.js";
import { Microphone } from "./microphone.js";
import { Sheet } from "./sheet.js";
import { shelf } from "./shelf.js";

/** @import { Line } from "./lines.js" */
/** @import { Take, TakeAudio } from "./shelf.js" */

const SHORTEST_WORDLESS = 0.8; // seconds; a shorter sound is a click or a breath
const TRANSCRIPT = /\.(eaf|textgrid|srt|vtt)$/i;

/** @type {{take: Take, audio: TakeAudio, url: string} | undefined} what is on show */
let open;
/** @type {Set<number>} the takes that the server is transcribing */
const working = new Set();
let isRecording = false;
let isUnkept = false; // the browser has refused to store something

const editor = new Editor({
  soundOf: async () => ({
    url: open?.url ?? "",
    duration: open?.take.duration ?? 0,
    peaks: open?.audio.peaks ?? new Uint8Array(),
  }),
  onChange: showStatus,
});

/** @param {Line[]} lines @param {Take} [take] @param {TakeAudio} [audio] */
function keep(lines, take, audio) {
  return shelf.put(lines, take, audio).catch((error) => {
    isUnkept = true;
    report(error);
  });
}

/** @param {Line[]} lines */
function store(lines) {
  const version = newId();
  keep(lines.map((line) => ({ ...line, version })));
  return version;
}

/** @param {Take} take @param {TakeAudio} audio @param {Line[]} lines */
function show(take, audio, lines) {
  URL.revokeObjectURL(open?.url ?? "");
  open = { take, audio, url: URL.createObjectURL(audio.playable) };
  history.replaceState(null, "", `#${take.id}`);
  document.body.dataset.state = "open";
  byId("title").textContent = take.name;
  fill(byId("editor"), editor.element);
  editor.dock.showLetters(take.letters.filter((letter) => letter > "~").slice(0, 40));
  editor.show(new Sheet(lines, store, take.id));
  showShelf().catch(report);
}

function showStatus() {
  if (!open) return;
  const [{ take }, { lines }] = [open, editor.sheet];
  const words = lines.reduce((sum, { text }) => sum + (text.match(/[^ ]+/g)?.length ?? 0), 0);
  const checked = lines.filter(({ state }) => state === "checked").length;
  const reach = `${clock(take.until)} of ${clock(take.duration)}`;
  const isStranded = take.until < take.duration && !working.has(take.id);
  byId("status").textContent = working.has(take.id)
    ? `Transcribing… ${reach}`
    : isStranded
      ? `Transcribed only up to ${reach}`
      : `${counted(words, "word")} · ${checked} of ${counted(lines.length, "line")} checked`;
  resume.hidden = !isStranded;
}

async function showShelf() {
  const takes = (await shelf.takes()).reverse();
  const items = takes.map((take) => {
    const name = button(take.name, () => reopen(take), "link");
    const remove = Object.assign(
      button("Delete", () => discard(take), "tool", "delete"),
      { ariaLabel: `Delete ${take.name}` },
    );
    return el("li", {}, name, el("small", {}, clock(take.duration)), remove);
  });
  fill(byId("takes"), ...items);
  byId("shelf").hidden = !takes.length;
  return takes;
}

/** @param {Take} take */
async function reopen(take) {
  if (!isRecording && take.id !== open?.take.id)
    show(take, await shelf.audio(take.id), await shelf.lines(take.id));
}

/** @param {Take} take */
async function discard(take) {
  const warning = el("p", {}, "Its text and its sound will be gone from this browser.");
  if ((await ask(`Delete ${take.name}?`, [warning], ["Keep", "Delete"])) !== "Delete") return;
  working.delete(take.id);
  await shelf.remove(take.id);
  if (take.id === open?.take.id) location.replace(location.pathname);
  else await showShelf();
}

/** @param {string} id */
const listed = (id) =>
  /** @type {HTMLTextAreaElement} */ (byId(id)).value.split("\n").filter((line) => line.trim());

/** @param {Blob} file @param {number} after */
async function drafts(file, after) {
  const body = new FormData();
  body.set("phrases", JSON.stringify(listed("phrases")));
  body.set("hot_words", JSON.stringify(listed("hot-words")));
  body.set("after", String(after));
  body.set("file", file);
  return jsonLines(await call("page/draft", { method: "POST", body }));
}

/** What is on show stays until the server has taken the file. @param {File} file */
async function transcribe(file) {
  /** @type {Uint8Array<ArrayBuffer>[]} */
  const pieces = [];
  const bytes = (/** @type {string} */ text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  byId("sending").textContent = `Sending ${file.name}…`;
  try {
    const parts = await drafts(file, -1);
    for (;;) {
      const { sound, peaks, duration, letters } = (await parts.next()).value;
      if (sound) pieces.push(bytes(sound));
      if (peaks === undefined) continue;
      const take = { id: Date.now(), name: file.name, duration, until: 0, letters };
      // A copy, since a File is only a link, which breaks when the file is moved.
      const original = await new Response(file.stream()).blob();
      const audio = {
        original,
        playable: new Blob(pieces, { type: "audio/flac" }),
        peaks: bytes(peaks),
      };
      await keep([], take, audio);
      working.add(take.id);
      if (!isRecording) show(take, audio, []);
      byId("sending").textContent = "";
      return await follow(take, parts);
    }
  } finally {
    byId("sending").textContent = "";
  }
}

/** @param {Take} take @param {AsyncIterable<any>} parts */
async function follow(take, parts) {
  try {
    for await (const { lines = [], until, done } of parts) {
      if (!working.has(take.id)) return;
      const typed =
        open?.take.id === take.id
          ? editor.sheet.lines.filter(({ state }) => state !== "draft")
          : [];
      const added = /** @type {Line[]} */ (lines)
        .filter(
          ({ start, end }) =>
            !typed.some((line) => 2 * line.start < start + end && start + end < 2 * line.end),
        )
        .map((line) => newLine(take.id, line));
      take.until = done ? take.duration : Math.min(until, take.duration - 0.001);
      if (open?.take.id === take.id) open.take = take;
      editor.receive(added);
      await keep(added, take);
      if (done) return;
    }
  } finally {
    working.delete(take.id);
    showStatus();
  }
}

/** The lines of a file take the place of those on show, which Undo brings back. @param {File} file */
async function readTranscript(file) {
  if (!open) throw new Error(`Open the recording of ${file.name} first.`);
  const { id } = open.take;
  const format = file.name.split(".").at(-1)?.toLowerCase();
  /** @type {Line[]} */
  const lines = await (await call(`page/lines/${format}`, { method: "POST", body: file })).json();
  if (!lines.length) throw new Error(`${file.name} has no lines.`);
  const gone = editor.sheet.lines.map((line) => ({
    ...line,
    state: /** @type {const} */ ("deleted"),
  }));
  if (id === open.take.id)
    editor.sheet.change([...gone, ...lines.map((line) => newLine(id, line))]);
}

/** @param {File[]} files */
async function take(files) {
  if (isRecording) throw new Error("Stop the recording first.");
  for (const file of files.filter(({ name }) => !TRANSCRIPT.test(name))) await transcribe(file);
  for (const file of files.filter(({ name }) => TRANSCRIPT.test(name))) await readTranscript(file);
}

/** The microphone goes on if the server does not, and the rest can be transcribed later. */
async function dictate() {
  await call("v1/models");
  const microphone = await Microphone.open();
  const stamp = new Date().toLocaleString("sv").replace(/\D/g, "-"); // Sweden's order is ISO's
  /** @type {Take} */
  const take = {
    id: Date.now(),
    name: `recording-${stamp}.wav`,
    duration: 0,
    until: 0,
    letters: [],
  };
  /** @type {Line[]} */
  const lines = [];
  const [partial, meter] = [
    el("p", { className: "partial", dir: "auto" }),
    el("meter", { ariaLabel: "Level" }),
  ];
  const config = {
    phrases: listed("phrases"),
    hot_words: listed("hot-words"),
    utterance_times: true,
  };
  const server = await listen(
    { ...config, sample_rate: microphone.context.sampleRate },
    (reply) => {
      const { error, result = [], text, start, end } = reply;
      const wasAtEnd = innerHeight + scrollY > document.body.scrollHeight - 40;
      if (error) report(error);
      partial.textContent = reply.partial ?? "";
      if (result.length || end - start > SHORTEST_WORDLESS) {
        const words = result.map((/** @type {any} */ each) => [
          each.word,
          each.start,
          each.end,
          each.conf,
          true,
        ]);
        lines.push(newLine(take.id, { start, end, text, words }));
        take.until = end;
        partial.before(el("p", { dir: "auto" }, text));
      }
      if (wasAtEnd) scrollTo(0, document.body.scrollHeight);
    },
  ).catch((error) => {
    microphone.stop();
    throw error;
  });
  const elapsed = el("span", { className: "clock" });
  microphone.onBlock = (block, level) => {
    server.send(block);
    meter.value = level;
    elapsed.textContent = clock(microphone.seconds);
  };
  editor.player.audio.pause();
  fill(byId("editor"));
  document.body.dataset.state = "recording";
  microphone.start();
  await new Promise((resolve) => {
    const stop = button("Stop", () => resolve(undefined), "primary live", "stop");
    fill(byId("live"), box("card", partial), box("dock", box("bar", stop, meter, elapsed)));
    stop.focus();
  });
  const wav = microphone.stop();
  take.duration = microphone.seconds;
  if (await server.finish()) take.until = take.duration;
  const audio = { original: wav, playable: wav, peaks: Uint8Array.from(microphone.peaks) };
  await keep(lines, take, audio);
  fill(byId("live"));
  show(take, audio, lines);
}

/** Text and sound need no server. @param {string} format */
async function download(format) {
  if (!open) return;
  const [{ take, audio }, { lines }] = [open, editor.sheet];
  if (format === "sound") return save(audio.original, take.name);
  const text = lines
    .filter((line) => line.text)
    .map((line) => `${line.speaker && `${line.speaker}: `}${line.text}\n`);
  const body = JSON.stringify({ format, audio: take.name, duration: take.duration, lines });
  const content =
    format === "txt"
      ? new Blob(text)
      : await (await call("page/download", { method: "POST", body })).blob();
  save(content, take.name, format);
}

async function record() {
  if (isRecording) return;
  isRecording = true;
  await dictate().finally(() => (isRecording = false));
}

const resume = button(
  "Transcribe the rest",
  async () => {
    if (!open) return;
    const [{ take }, parts] = [open, await drafts(open.audio.original, open.take.until)];
    if (working.has(take.id)) return;
    working.add(take.id);
    await follow(take, parts);
  },
  "primary",
);

fill(
  byId("actions"),
  button("Record", record, "primary", "microphone"),
  filePicker("Open a file", take),
);
fill(byId("downloads"), resume, downloadMenu({ ...FORMATS, sound: "Recording" }, download));
acceptDrops(take);
shelf.watch((lines) => editor.receive(lines));
addEventListener(
  "beforeunload",
  (event) => (isRecording || isUnkept || shelf.isWriting()) && event.preventDefault(),
);
attempt(async () => {
  const takes = await showShelf();
  const last = takes.find(({ id }) => `#${id}` === location.hash);
  if (last) await reopen(last);
});
call("v1/models")
  .then((response) => response.json())
  .then(({ data }) => (byId("model").textContent = data[0].id), report);

// Joins the controls, the player and the server. Text from either end only ever becomes textContent.
import { record } from "./microphone.js";
import { Transcript, clock } from "./transcript.js";

const LEVELS_PER_SECOND = 20;  // as in editor.py
const SHORTEST_WORDLESS = 0.8;  // seconds; a shorter sound is a click or a breath
const KEY_STEPS = { ArrowLeft: -2, ArrowDown: -2, ArrowRight: 2, ArrowUp: 2 };  // seconds

const $ = (selector) => document.querySelector(selector);
const audio = $("audio");
const transcript = new Transcript($("#lines"), seek, () => (take.isUnsaved = true));

let key = "";
let take = { levels: [], duration: 0 };  // the recording on show
let job;  // the AbortController of the upload or the recording in hand
let dictation;  // its promise, from the click until the last reply

// What the page shows

const state = () => document.body.dataset.state;

function enter(next, status = "") {
  const isRecording = next === "recording";
  document.body.dataset.state = next;
  $("#status").textContent = status;
  $("#record").classList.toggle("is-on", isRecording);
  $("#record span").textContent = isRecording ? "Stop" : "Record";
  $("#play").disabled = $("#position").disabled = isRecording;
  $("#downloads").disabled = next !== "ready";
  $("#downloads [value=wav]").hidden = !take.wav;
  $("#partial").textContent = "";
  draw();
}

function begin(name, next, status) {
  take = { name, levels: [], duration: 0 };
  transcript.clear();
  load(null);
  $("#title").textContent = next === "recording" ? "Your recording" : name;
  enter(next, status);
}

function conclude(error) {
  const { lines } = transcript;
  const count = lines.reduce((sum, line) => sum + line.words.length, 0);
  const summary = count ? `${count.toLocaleString("en")} word${count > 1 ? "s" : ""}` : "No words found";
  enter(error && !lines.length && !take.isUnsaved ? "empty" : "ready", summary);
  if (error) report(error);
}

function report(error) {
  const isNetwork = error instanceof TypeError;
  $("#error").textContent = isNetwork ? "The server cannot be reached. Is it still running?" : error.message;
  $("#error").scrollIntoView({ block: "nearest" });
}

function mayReplace() {
  $("#error").textContent = "";
  return !take.isUnsaved || confirm("Discard the transcript that you have not downloaded?");
}

// The server

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  $("#key-form").hidden = response.status !== 401;
  if (response.ok) return response;
  if (response.status === 401) throw new Error(key ? "That is not the server's key." : "");
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function greet() {
  const { data } = await (await call("v1/models")).json();
  $("#model").textContent = data[0].id;
  $("#error").textContent = "";
}

const listed = (selector) => $(selector).value.split("\n").filter((line) => line.trim());

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function transcribe(file) {
  if (!file || dictation || !mayReplace()) return;
  job?.abort();
  const { signal } = (job = new AbortController());
  const body = new FormData();
  body.set("phrases", JSON.stringify(listed("#phrases")));
  body.set("hot_words", JSON.stringify(listed("#hot-words")));
  body.set("file", file);
  begin(file.name, "working", "Sending…");
  load(file);
  try {
    for await (const part of jsonLines(await call("page/draft", { method: "POST", body, signal }))) {
      if (signal.aborted) return;
      take.duration = part.duration;
      if (part.done) return conclude();
      const first = Math.round(part.start * LEVELS_PER_SECOND);
      part.levels.forEach((level, n) => (take.levels[first + n] = level));
      part.lines.forEach((line) => transcript.add(line));
      $("#status").textContent = `Transcribing… ${Math.floor((100 * part.start) / part.duration) || 0}%`;
      draw();
    }
    throw new Error("The server stopped before the end of the recording.");
  } catch (error) {
    if (!signal.aborted) conclude(error);
  }
}

async function dictate() {
  if (!mayReplace()) return;
  job?.abort();
  if (state() === "working") conclude();
  const url = new URL(key ? `./?api_key=${encodeURIComponent(key)}` : "./", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const config = { phrases: listed("#phrases"), hot_words: listed("#hot-words"), utterance_times: true };
  const stamp = new Date().toLocaleString("sv").replace(/\D/g, "-");  // Sweden's order is ISO's
  const { signal } = (job = new AbortController());
  const onStart = () => begin(`recording-${stamp}.wav`, "recording", "Listening…");
  try {
    await greet();
    const { wav, error } = await record({ url, config, signal, onStart, onAudio, onReply });
    load((take.wav = wav));
    conclude(error && new Error(error));
  } catch (error) {
    report(error);
  }
}

function onAudio(samples, rate) {
  for (const sample of samples) {
    const at = Math.floor((take.duration += 1 / rate) * LEVELS_PER_SECOND);
    take.levels[at] = Math.max(take.levels[at] ?? 0, Math.abs(sample) / 32768);
  }
  take.isUnsaved ||= take.duration > 1;
  draw();
}

function onReply({ partial = "", result = [], start, end }) {
  const wasAtEnd = innerHeight + scrollY > document.body.scrollHeight - 40;
  $("#partial").textContent = partial;
  if (result.length || end - start > SHORTEST_WORDLESS) {
    const words = result.map(({ word, conf, ...times }) => ({ ...times, text: word, space: " ", confidence: conf }));
    transcript.add({ start, end, words });
  }
  if (wasAtEnd) scrollTo(0, document.body.scrollHeight);
}

async function download(format) {
  const needsAudio = ["csv", "eaf"].includes(format);
  $("#error").textContent = "";
  if (format !== "wav") {
    const body = JSON.stringify({ format, audio: take.name, duration: take.duration, lines: transcript.lines });
    const response = await call("page/download", { method: "POST", body });
    save(await response.blob(), `${take.name.replace(/\.[^.]*$/, "")}.${format === "textgrid" ? "TextGrid" : format}`);
    take.isUnsaved = false;
  }
  if (format === "wav" || (needsAudio && take.wav && !take.isWavSaved)) {
    save(take.wav, take.name);
    take.isWavSaved = true;
  }
  const { lines } = transcript;
  const share = format === "csv" ? `Ticked lines: ${lines.filter((line) => line.isChecked).length} of ${lines.length}. ` : "";
  $("#status").textContent = share + (needsAudio ? "Keep it in the recording's folder" : "Downloaded");
}

function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// The player

function load(blob) {
  URL.revokeObjectURL(audio.src);
  if (blob) audio.src = URL.createObjectURL(blob);
  else audio.removeAttribute("src");
  audio.load();
}

function seek(seconds, shouldPlay) {
  audio.currentTime = seconds;
  if (shouldPlay) play();
}

function play() {
  if (!audio.src) return;
  audio.play().catch(({ name }) => {
    if (name === "NotSupportedError") report(new Error("This browser cannot play that format. The text is unaffected."));
  });
}

const togglePlay = () => (audio.paused ? play() : audio.pause());

let frame;
function draw() {
  frame ??= requestAnimationFrame(() => {
    frame = undefined;
    const isLive = state() === "recording";
    const now = isLive ? take.duration : audio.currentTime;
    $("#clock").textContent = isLive ? clock(now) : `${clock(now)} / ${clock(take.duration)}`;
    Object.assign($("#position"), { max: take.duration, value: now, ariaValueText: clock(now) });
    $("#play").classList.toggle("is-on", !audio.paused);
    $("#play").ariaLabel = audio.paused ? "Play" : "Pause";
    drawWaveform(now, isLive);
    const word = transcript.mark(isLive || (audio.paused && !now) ? -1 : now);
    if (!document.activeElement.isContentEditable) word?.scrollIntoView({ block: "nearest" });
    if (!audio.paused) draw();
  });
}

/** While recording, its last seconds; then all of it. */
function drawWaveform(now, isLive) {
  const canvas = $("canvas");
  const [pen, style, pitch] = [canvas.getContext("2d"), getComputedStyle(canvas), 4 * devicePixelRatio];
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const count = Math.floor(width / pitch);
  const perBar = isLive ? 1 : (take.duration * LEVELS_PER_SECOND) / count;
  const first = isLive ? Math.max(take.levels.length - count, 0) : 0;
  const peaks = Array.from({ length: count }, (_, bar) => {
    const from = first + Math.floor(bar * perBar);
    return take.levels.slice(from, from + Math.ceil(perBar)).reduce((a, b) => Math.max(a, b), 0);
  });
  const loudest = Math.max(0.05, ...peaks);
  const [done, rest] = [isLive ? "--live" : "--accent", "--edge"].map((name) => style.getPropertyValue(name));
  peaks.forEach((peak, bar) => {
    const size = Math.max((peak / loudest) ** 0.7 * height * 0.9, pitch / 2);
    pen.fillStyle = first + bar * perBar < now * LEVELS_PER_SECOND ? done : rest;
    pen.beginPath();
    pen.roundRect(bar * pitch, (height - size) / 2, pitch / 2, size, pitch / 4);
    pen.fill();
  });
}

// Controls

$("#record").onclick = () => {
  if (state() === "recording") job.abort();
  else dictation ??= dictate().finally(() => (dictation = undefined));
};
$("#open").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  transcribe(target.files[0]);
  target.value = "";
};
$("#key-form").onsubmit = (event) => {
  event.preventDefault();
  key = $("#key").value.replace(/[^!-~]/g, "");
  greet().then(() => $("#record").focus(), report);
};
$("#downloads").onclick = ({ target }) => target.value && download(target.value).catch(report);
$("#play").onclick = togglePlay;
$("#speed").onchange = ({ target }) => (audio.defaultPlaybackRate = audio.playbackRate = Number(target.value));
$("#position").oninput = ({ target }) => seek(Number(target.value), false);
$("#position").onkeydown = (event) => {
  if (!(event.key in KEY_STEPS)) return;
  event.preventDefault();
  seek(Math.max(audio.currentTime + KEY_STEPS[event.key], 0), false);
};
for (const name of ["play", "pause", "seeking", "emptied"]) audio.addEventListener(name, draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && togglePlay());
addEventListener("beforeunload", (event) => take.isUnsaved && event.preventDefault());
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("is-dragging", name === "dragover" && !dictation);
    if (name === "drop") transcribe(event.dataTransfer.files[0]);
  });
}
greet().catch(report);

// Records sentences that are read aloud. Each take becomes a recording with one checked line.
import {
  attempt,
  box,
  button,
  counted,
  el,
  field,
  filePicker,
  fill,
  report,
} from "../../serving/page/dom.js";
import { directionOf } from "../../serving/page/lines.js";
import { Microphone } from "../../serving/page/microphone.js";
import { api } from "./api.js";
import { upload } from "./uploads.js";

/** @import { View } from "./api.js" */

const [LONGEST, SHORTEST] = [60, 0.5]; // seconds
const [CLIPPED, QUIET] = [254, 45]; // peaks: full scale, and 30 dB below it

/** @param {Microphone} take */
function faultOf({ peaks, seconds }) {
  if (seconds < SHORTEST) return "That was very short. Was all of it said?";
  if (peaks.filter((peak) => peak >= CLIPPED).length > 2)
    return "It is too loud, and has clipped. Move back, or turn the microphone down.";
  if (Math.max(...peaks) < QUIET)
    return "It is silent, or very quiet. Move closer, or turn the microphone up.";
  return "";
}

/** @returns {Promise<View>} */
export async function reading() {
  const speaker = el("input", {
    value: localStorage.speaker ?? "",
    dir: "auto",
    maxLength: 100,
    onchange: () => attempt(load),
  });
  const [about, prompt] = [el("p"), el("p", { className: "prompt", lang: "" })];
  const [controls, verdict] = [box("actions"), el("p", { role: "status" })];
  const meter = el("meter", { ariaLabel: "Level", high: 0.95, optimum: 0.5 });
  const audio = new Audio();
  /** @type {string[]} */
  let sentences = [];
  /** @type {Set<string>} */
  const skipped = new Set();
  /** @type {Microphone | undefined} */
  let microphone;
  let [hasTake, isStale, newest] = [false, false, 0];

  /** The first button takes the focus, so that the space bar does it all. @param {HTMLElement[]} buttons */
  function offer(...buttons) {
    const hadFocus = document.activeElement !== speaker;
    fill(controls, ...buttons);
    if (hadFocus) buttons[0]?.focus();
  }

  async function load() {
    localStorage.speaker = speaker.value.trim();
    const own = ++newest;
    const found = await api(`sentences?speaker=${encodeURIComponent(localStorage.speaker)}`);
    if (own !== newest) return;
    isStale = hasTake;
    if (hasTake) return; // it stays with its sentence until it is kept
    if (found.sentences.every((/** @type {string} */ each) => skipped.has(each))) skipped.clear();
    sentences = found.sentences.filter((/** @type {string} */ each) => !skipped.has(each));
    about.textContent = found.total
      ? `${counted(found.left, "sentence")} to go, those with rare letters and words first.`
      : "Add a text file with one sentence on each line.";
    show();
  }

  function show() {
    prompt.textContent = sentences[0] ?? "There is nothing to read.";
    prompt.dir = directionOf(prompt.textContent);
    verdict.textContent = "";
    const skip = () => advance(skipped.add(sentences[0]));
    offer(
      ...(sentences.length
        ? [button("Record", record, "primary", "microphone"), button("Skip", skip)]
        : []),
    );
  }

  /** @param {unknown} saving */
  async function advance(saving) {
    audio.pause();
    hasTake = false;
    sentences.shift();
    show();
    await saving;
    if (isStale || !sentences.length) await load();
  }

  async function record() {
    if (!speaker.value.trim()) {
      speaker.focus();
      throw new Error("Give the speaker's name first.");
    }
    audio.pause();
    const take = await Microphone.open();
    microphone?.stop();
    [microphone, hasTake] = [take, true];
    take.onBlock = (_, level) => {
      meter.value = level;
      if (take.seconds >= LONGEST) review(take);
    };
    take.start();
    verdict.textContent = "Recording…";
    offer(button("Stop", () => review(take), "primary live", "stop"));
  }

  /** @param {Microphone} take */
  function review(take) {
    const [wav, fault, name] = [take.stop(), faultOf(take), speaker.value.trim()];
    const file = new File(
      [wav],
      `${name} ${new Date().toLocaleString("sv").replaceAll(":", ".")}.wav`,
    );
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(wav);
    meter.value = 0;
    verdict.textContent = fault || "The level is good.";
    const keep = button(
      fault ? "Keep anyway" : "Keep",
      () => advance(upload([file], { sentence: sentences[0], speaker: name })),
      fault ? "" : "primary",
    );
    const again = button("Record again", record, fault ? "primary" : "", "microphone");
    offer(
      ...(fault ? [again, keep] : [keep, again]),
      button("Listen", () => audio.play().catch(report), "", "play"),
    );
  }

  const add = filePicker("Add sentences", async (files) => {
    for (const file of files)
      await api(`sentences?name=${encodeURIComponent(file.name)}`, file, "PUT");
    await load();
  });
  await load();
  return {
    content: [
      box("heading", el("div", {}, el("h1", {}, "Read aloud"), about), add),
      box(
        "card stack booth",
        box("fields", field("Speaker", speaker)),
        prompt,
        box("bar", meter),
        controls,
        verdict,
      ),
    ],
    leave() {
      microphone?.stop();
      audio.pause();
    },
  };
}

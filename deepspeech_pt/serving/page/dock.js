// What stays at the foot of the editor: the letters, the buttons, the waveform and the position.
import { COMMANDS, type } from "./commands.js";
import { box, button, clock, el, fill, icon } from "./dom.js";

/** @import { Editor } from "./editor.js" */

const SPEEDS = [0.5, 0.75, 1, 1.25, 1.5];
const KEY_STEPS = new Map([
  ["ArrowLeft", -2],
  ["ArrowRight", 2],
]); // seconds

/** A mark is shown on a dotted circle. @param {string} letter @param {() => unknown} action */
export const letterKey = (letter, action) => button(letter.replace(/^\p{M}/u, "◌$&"), action);

export class Dock {
  /** @type {string[]} */
  letters = [];
  #palette = box("letters");
  #play = el("button", { className: "primary play" }, icon("play"), icon("pause"));
  #clock = el("span", { className: "clock" });
  #position = el("input", { type: "range", step: "any", value: "0", ariaLabel: "Position" });
  #speed = el(
    "select",
    { ariaLabel: "Speed" },
    ...SPEEDS.map((s) => el("option", { selected: s === 1 }, `${s}×`)),
  );
  /** @type {Record<string, HTMLButtonElement>} */
  #tools = {};

  /** @param {Editor} editor */
  constructor(editor) {
    const { player, waveform } = (this.editor = editor);
    for (const command of [...COMMANDS, ...(editor.host.commands ?? [])]) {
      if (!command.icon) continue;
      const tool = button(
        command.label.split(" ")[0],
        () => editor.run(command),
        "tool",
        command.icon,
      );
      this.#tools[command.icon] = Object.assign(tool, {
        title: `${command.label} (${command.keys})`,
      });
    }
    const { loop, keys, ...others } = this.#tools;
    const tools = box("tools", ...Object.values(others), keys);
    const bar = box("bar", this.#play, this.#speed, loop, this.#clock, tools);
    this.element = el(
      "section",
      { className: "dock", ariaLabel: "Player" },
      bar,
      waveform.canvas,
      this.#position,
      this.#palette,
    );
    this.element.onmousedown = (event) => {
      const isButton = event.target instanceof Element && event.target.closest("button");
      if (isButton) event.preventDefault(); // the caret, and a phone's keyboard, stay
    };
    this.#play.onclick = () => {
      if (player.audio.paused) editor.play(player.audio.ended ? 0 : player.time);
      else player.audio.pause();
    };
    this.#speed.onchange = () => this.changeSpeed(0);
    this.#position.oninput = () => editor.seek(this.#position.valueAsNumber);
    this.#position.onkeydown = (event) => {
      if (!KEY_STEPS.has(event.key)) return;
      event.preventDefault();
      editor.seek(player.time + (KEY_STEPS.get(event.key) ?? 0));
    };
    new ResizeObserver(() => {
      document.documentElement.style.setProperty("--dock", `${this.element.offsetHeight}px`);
    }).observe(this.element);
  }

  /** @param {string[]} letters */
  showLetters(letters) {
    const { editor } = this;
    this.letters = letters;
    const buttons = letters.map((letter, n) => {
      const key = letterKey(letter, () => editor.current && type(editor, editor.current, letter));
      return Object.assign(key, { title: n < 9 ? `Ctrl+${n + 1}` : "" });
    });
    const { editLetters } = editor.host;
    fill(this.#palette, ...buttons, editLetters && button("Letters…", editLetters, "tool"));
  }

  /** @param {number} step */
  changeSpeed(step) {
    const { audio } = this.editor.player;
    this.#speed.selectedIndex = Math.min(
      Math.max(this.#speed.selectedIndex + step, 0),
      SPEEDS.length - 1,
    );
    audio.defaultPlaybackRate = audio.playbackRate = SPEEDS[this.#speed.selectedIndex];
  }

  update() {
    const { player, sheet, waveform } = this.editor;
    const duration = waveform.scene.sound?.duration ?? 0;
    this.#clock.textContent = `${clock(player.time)} / ${clock(duration)}`;
    Object.assign(this.#position, {
      max: duration,
      value: player.time,
      ariaValueText: clock(player.time),
    });
    this.#play.ariaLabel = player.audio.paused ? "Play" : "Pause";
    this.#tools.loop.ariaPressed = String(player.loops);
    this.#tools.undo.disabled = !sheet.done.length;
    this.#tools.redo.disabled = !sheet.undone.length;
    this.#tools.join.hidden = this.#tools.add.hidden = sheet.recording === undefined;
  }
}

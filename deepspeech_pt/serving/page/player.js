// Plays a recording, or a stretch of it.
import { report } from "./dom.js";

/** @typedef {{url: string, duration: number, peaks: Uint8Array}} Sound */

export class Player {
  audio = new Audio();
  loops = false;
  /** @type {{start: number, end: number} | undefined} */
  #stretch;
  #timer = 0;

  /** @param {() => void} onMove is called for each frame while it plays */
  constructor(onMove) {
    const frame = () => {
      onMove();
      if (!this.audio.paused) requestAnimationFrame(frame);
    };
    this.audio.onplay = frame;
    this.audio.onpause = this.audio.onseeking = onMove;
    this.audio.ontimeupdate = this.audio.onplaying = () => this.#watch();
    this.audio.onended = () =>
      this.loops && this.#stretch && this.play(this.#stretch.start, this.#stretch.end);
  }

  get time() {
    return this.audio.currentTime;
  }

  /** @param {string} url */
  load(url) {
    if (url === this.audio.getAttribute("src")) return;
    this.audio.pause();
    if (url) this.audio.src = url;
    else this.audio.removeAttribute("src");
    this.audio.load();
  }

  /** @param {number} time */
  seek(time) {
    this.#stretch = undefined;
    this.audio.currentTime = Math.max(time, 0);
  }

  /** @param {number} start @param {number} [end] */
  play(start, end) {
    if (!this.audio.src) return;
    if (this.audio.error) this.audio.load(); // the server may be back
    this.seek(start);
    if (end !== undefined) this.#stretch = { start, end };
    this.audio.play().catch(({ name }) => {
      // To a browser, Esc alone is no sign that the user wants sound.
      if (name === "NotAllowedError")
        report("Click a line first, so that the browser allows sound.");
      if (name === "NotSupportedError")
        report("The sound cannot be fetched. Is the server running?");
    });
  }

  /** A timer, since a word is shorter than the player's own reports. */
  #watch() {
    clearTimeout(this.#timer);
    if (!this.#stretch || this.audio.paused) return;
    const left = (this.#stretch.end - this.time) / this.audio.playbackRate;
    if (left > 0.005) this.#timer = setTimeout(() => this.#watch(), 1000 * left);
    else if (this.loops) this.audio.currentTime = this.#stretch.start;
    else this.audio.pause();
  }
}

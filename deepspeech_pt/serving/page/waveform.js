// A window on a recording's peaks, with its lines. Ends are dragged, and a drag in a gap adds a line.
import { clock, el } from "./dom.js";
import { SHORTEST } from "./lines.js";

/** @import { Line } from "./lines.js" */
/** @import { Sound } from "./player.js" */
/**
 * @typedef {object} WaveformActions
 * @property {(time: number, line?: Line) => void} choose
 * @property {(line: Line, edge: "start" | "end", time: number) => void} move
 * @property {(start: number, end: number) => void} add
 */

export const PEAKS_PER_SECOND = 100; // as in lines.py
const PIXELS_PER_SECOND = 70;
const RULER = 16; // pixels

export class Waveform {
  canvas = el("canvas", { ariaHidden: "true" });
  /** @type {{sound?: Sound, lines: Line[], current?: Line, time: number}} */
  scene = { lines: [], time: 0 };
  #start = 0;
  #scale = PIXELS_PER_SECOND;
  #frame = 0;
  /** @type {{start: number, end: number, id?: string} | undefined} what is being dragged */
  #dragged;

  /** @param {WaveformActions} actions */
  constructor(actions) {
    this.actions = actions;
    new ResizeObserver(() => {
      if (this.scene.current) this.reveal(this.scene.current.start, this.scene.current.end);
      this.draw();
    }).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
    this.canvas.onpointerdown = (event) => this.#drag(event);
    this.canvas.onmousemove = (event) => {
      this.canvas.style.cursor = this.#edgeAt(this.#timeAt(event), 6) ? "ew-resize" : "";
    };
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      const time = this.#timeAt(event);
      if (event.ctrlKey)
        this.#scale = Math.min(Math.max(this.#scale * 0.997 ** event.deltaY, 4), 600);
      const turned = event.ctrlKey ? 0 : event.deltaX + event.deltaY;
      this.#scrollTo(time + (turned - event.offsetX) / this.#scale);
    };
  }

  get #seconds() {
    return this.canvas.clientWidth / this.#scale;
  }

  /** Scrolls only if the stretch is not on show. @param {number} start */
  reveal(start, end = start) {
    const room = this.#seconds - (end - start);
    if (this.#dragged || (start >= this.#start && end <= this.#start + this.#seconds)) return;
    this.#scrollTo(start - (start === end ? room / 10 : Math.max(room / 2, 0.2)));
  }

  /** The middle of the quietest place between two times. @param {number} start @param {number} end */
  quietest(start, end) {
    const first = Math.max(Math.round(start * PEAKS_PER_SECOND), 0);
    const peaks = this.scene.sound?.peaks.subarray(first, Math.round(end * PEAKS_PER_SECOND)) ?? [];
    const least = Math.min(...peaks);
    if (!peaks.length) return (start + end) / 2;
    const places = [...peaks].flatMap((peak, n) => (peak === least ? [n] : []));
    return (first + places[places.length >> 1]) / PEAKS_PER_SECOND;
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#paint();
    });
  }

  /** @param {number} start */
  #scrollTo(start) {
    this.#start = Math.max(
      Math.min(start, (this.scene.sound?.duration ?? 0) - this.#seconds + 0.2),
      0,
    );
    this.draw();
  }

  /** @param {MouseEvent} event */
  #timeAt(event) {
    const time =
      this.#start + (event.clientX - this.canvas.getBoundingClientRect().left) / this.#scale;
    return Math.min(Math.max(time, 0), this.scene.sound?.duration ?? 0);
  }

  /** @param {number} time @param {number} reach in pixels */
  #edgeAt(time, reach) {
    const { lines, current } = this.scene;
    for (const line of current ? [current, ...lines] : lines) {
      /** @type {"start" | "end"} */
      const edge = 2 * time < line.start + line.end ? "start" : "end";
      if (Math.abs(line[edge] - time) * this.#scale < reach) return { line, edge };
    }
    return undefined;
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    down.preventDefault(); // the caret stays in its line
    const [from, start] = [this.#timeAt(down), this.#start];
    const held = this.#edgeAt(from, down.pointerType === "touch" ? 16 : 6);
    const line = this.scene.lines.find((each) => each.start <= from && from < each.end);
    let hasMoved = false;
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.onpointermove = (event) => {
      hasMoved ||= Math.abs(event.clientX - down.clientX) > 3;
      const time = this.#timeAt(event);
      if (!hasMoved) return;
      if (held) this.#dragged = { ...held.line, [held.edge]: time };
      else if (line) this.#scrollTo(start + (down.clientX - event.clientX) / this.#scale);
      else this.#dragged = { start: Math.min(from, time), end: Math.max(from, time) };
      this.draw();
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = ({ type }) => {
      const dragged = this.#dragged;
      this.#dragged = undefined;
      this.canvas.onpointermove = this.canvas.onpointerup = this.canvas.onpointercancel = null;
      this.draw();
      if (type === "pointercancel") return;
      if (!hasMoved) this.actions.choose(from, line);
      else if (held && dragged) this.actions.move(held.line, held.edge, dragged[held.edge]);
      else if (dragged && dragged.end - dragged.start > SHORTEST)
        this.actions.add(dragged.start, dragged.end);
    };
  }

  #paint() {
    const { canvas, scene } = this;
    const [width, height, pen] = [canvas.clientWidth, canvas.clientHeight, canvas.getContext("2d")];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    if (!pen || !scene.sound) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const colour = (/** @type {string} */ name) =>
      (pen.fillStyle = style.getPropertyValue(`--${name}`));
    const x = (/** @type {number} */ time) => (time - this.#start) * this.#scale;
    const [tall, dragged] = [height - RULER, this.#dragged];
    const lines = scene.lines.filter((line) => x(line.end) > 0 && x(line.start) < width);
    const spans = [...lines.filter(({ id }) => id !== dragged?.id), ...(dragged ? [dragged] : [])];
    const current = dragged ?? scene.current;

    for (const span of spans) {
      colour(
        span.id === current?.id
          ? "chosen"
          : "state" in span && span.state === "checked"
            ? "tint"
            : "page",
      );
      pen.beginPath();
      pen.roundRect(x(span.start) + 0.5, 0, x(span.end) - x(span.start) - 1, tall, 6);
      pen.fill();
    }
    const { peaks } = scene.sound;
    const at = (/** @type {number} */ pixel) =>
      Math.floor((this.#start + pixel / this.#scale) * PEAKS_PER_SECOND);
    const bars = Array.from({ length: width / 2 }, (_, n) =>
      Math.max(0, ...peaks.subarray(at(2 * n), Math.max(at(2 * n + 2), at(2 * n) + 1))),
    );
    const loudest = Math.max(60, ...bars);
    for (const [n, peak] of bars.entries()) {
      const size = Math.max((peak / loudest) ** 1.4 * (tall - 8), 1);
      colour(current && x(current.start) <= 2 * n && 2 * n < x(current.end) ? "accent" : "edge");
      if (at(2 * n) < peaks.length) pen.fillRect(2 * n, (tall - size) / 2, 1.4, size);
    }
    colour("accent");
    for (const time of current ? [current.start, current.end] : []) {
      pen.fillRect(x(time) - 0.75, 0, 1.5, tall);
      pen.beginPath();
      pen.roundRect(x(time) - 3.5, tall / 2 - 10, 7, 20, 3.5);
      pen.fill();
    }
    colour("quiet");
    pen.font = `10px ${style.fontFamily}`;
    const step = [1, 2, 5, 10, 30].find((seconds) => seconds * this.#scale > 66) ?? 60;
    for (let time = Math.floor(this.#start / step) * step; x(time) < width; time += step) {
      pen.fillRect(x(time), tall + 3, 1, 4);
      pen.fillText(clock(time), x(time) + 4, height - 3);
    }
    colour("live");
    pen.fillRect(x(scene.time) - 0.75, 0, 1.5, tall);
  }
}

// The lines on show, and the undoing of changes to them. Every change is handed on to be stored.

/** @import { Line } from "./lines.js" */
/** @typedef {{before: Line[], after: Line[], kind: string, time: number}} Step */

const ONE_STEP = 1000; // milliseconds: changes of one kind that follow faster are undone together

export class Sheet {
  /** @type {Map<string, Line>} with the deleted ones */
  #known = new Map();
  /** @type {Line[]} the others, in order */
  lines = [];
  /** @type {Step[]} */
  done = [];
  /** @type {Step[]} */
  undone = [];
  /** @type {(changed: Line[], isOwn: boolean) => void} */
  onChange = () => {};

  /**
   * @param {Line[]} lines
   * @param {(lines: Line[]) => string} store gives the version that they then have
   * @param {number} [recording] if these are all of one's lines, which then go by time
   */
  constructor(lines, store, recording) {
    this.store = store;
    this.recording = recording;
    this.#put(lines, false);
  }

  /** @param {string} id */
  get(id) {
    return this.#known.get(id);
  }

  /** @param {Line} line @param {number} step @returns {Line | undefined} */
  beside(line, step) {
    return this.lines[this.lines.findIndex(({ id }) => id === line.id) + step];
  }

  /** @param {Line[]} after */
  change(after, kind = "") {
    const before = after.map(
      (line) => this.get(line.id) ?? { ...line, state: /** @type {const} */ ("deleted") },
    );
    const [last, time] = [this.done.at(-1), performance.now()];
    const ids = (/** @type {Line[]} */ lines) => lines.map(({ id }) => id).join();
    if (
      kind &&
      last?.kind === kind &&
      time - last.time < ONE_STEP &&
      ids(last.after) === ids(after)
    ) {
      Object.assign(last, { after, time });
    } else {
      this.done.push({ before, after, kind, time });
    }
    this.undone = [];
    this.#apply(after);
  }

  /** Gives the lines as they then are. @param {boolean} isRedo */
  undo(isRedo) {
    const step = (isRedo ? this.undone : this.done).pop();
    if (!step) return [];
    (isRedo ? this.done : this.undone).push({ ...step, kind: "" });
    this.#apply(isRedo ? step.after : step.before);
    return isRedo ? step.after : step.before;
  }

  /** From a model or another tab. What someone else has typed cannot be undone here. @param {Line[]} lines */
  receive(lines) {
    const own = lines.filter(
      (line) => this.#known.has(line.id) || line.recording === this.recording,
    );
    const edited = new Set(
      own.filter((line) => line.version !== this.get(line.id)?.version).map(({ id }) => id),
    );
    const stays = (/** @type {Step} */ step) => !step.after.some(({ id }) => edited.has(id));
    [this.done, this.undone] = [this.done.filter(stays), this.undone.filter(stays)];
    if (own.length)
      this.#put(
        own.map((line) => ({ ...this.get(line.id), reveals: false, ...line })),
        false,
      );
  }

  /** @param {Line[]} lines */
  #apply(lines) {
    const seen = lines.map((line) => ({ ...line, version: this.get(line.id)?.version ?? "" }));
    const version = this.store(seen);
    this.#put(
      seen.map((line) => ({ ...line, version })),
      true,
    );
  }

  /** @param {Line[]} lines @param {boolean} isOwn */
  #put(lines, isOwn) {
    const order = [...this.#known.keys()];
    for (const [n, line] of lines.entries()) {
      // In a list, the second half of a split line follows the first.
      if (!this.#known.has(line.id))
        order.splice(isOwn && n ? order.indexOf(lines[0].id) + 1 : order.length, 0, line.id);
      this.#known.set(line.id, line);
    }
    this.#known = new Map(order.map((id) => [id, /** @type {Line} */ (this.get(id))]));
    this.lines = [...this.#known.values()].filter((line) => line.state !== "deleted");
    if (this.recording !== undefined) this.lines.sort((a, b) => a.start - b.start);
    this.onChange(lines, isOwn);
  }
}

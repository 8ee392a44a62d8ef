// The editor of both pages. It shows a Sheet: a recording's lines, or a list from many recordings.
import { COMMANDS, keysOf, type } from "./commands.js";
import { Dock } from "./dock.js";
import { attempt, box, el, fill, report } from "./dom.js";
import { newLine, withEdge, withText } from "./lines.js";
import { Player } from "./player.js";
import { Row } from "./row.js";
import { Sheet } from "./sheet.js";
import { Waveform } from "./waveform.js";

/** @import { Command } from "./commands.js" */
/** @import { Line } from "./lines.js" */
/**
 * @typedef {object} Host what a page gives the editor
 * @property {(recording: number) => Promise<import("./player.js").Sound>} soundOf
 * @property {(line: Line) => import("./dom.js").Child[]} [notesOf] shown under a line
 * @property {Command[]} [commands]
 * @property {() => unknown} [editLetters]
 * @property {() => void} [onChange]
 * @property {() => void} [onEnd] Enter was pressed in the last line
 */

export class Editor {
  sheet = new Sheet([], () => "");
  /** @type {Row | undefined} */
  current;
  /** @type {string[]} to suggest */
  speakers = [];
  player = new Player(() => this.#follow());
  waveform = new Waveform({
    choose: (time, line) => {
      this.go(line, false);
      this.player.seek(time);
    },
    move: (line, edge, time) => this.moveEdge(line, edge, time),
    add: (start, end) => {
      if (this.sheet.recording !== undefined)
        this.addLine(newLine(this.sheet.recording, { start, end }));
    },
  });
  #list = el("ol", { className: "lines", ariaLabel: "Transcript" });
  /** @type {Map<string, Row>} */
  #rows = new Map();
  /** @type {Row | undefined} */
  #sounding;
  /** @type {Line | undefined} a new draft of the line that is being read */
  #heldBack;
  /** @type {{recording?: number, ready: Promise<unknown>}} */
  #loaded = { ready: Promise.resolve() };
  #nearScreen = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries)
        if (isIntersecting) this.#rowAt(target)?.parts;
    },
    { rootMargin: "800px" },
  );

  /** @param {Host} host */
  constructor(host) {
    this.host = host;
    this.dock = new Dock(this);
    this.element = box("editor", this.#list, this.dock.element, this.player.audio);
    this.#list.addEventListener("focusin", ({ target }) => this.#setCurrent(this.#rowAt(target)));
    this.#list.addEventListener("click", ({ target }) => this.#click(target));
    this.#list.addEventListener("input", ({ target }) => this.#input(target));
    this.#list.addEventListener("beforeinput", (event) => {
      // From a menu, or a phone's keyboard, which sends no keys.
      const keys = { historyUndo: "Ctrl+Z", historyRedo: "Ctrl+Shift+Z", insertLineBreak: "Enter" }[
        event.inputType
      ];
      if (keys) this.#press(keys, event);
    });
    addEventListener("keydown", (event) => {
      // Safari marks the Enter that ends a composition only by 229. Autofill has no key.
      if (event.key && !event.isComposing && event.keyCode !== 229)
        this.#press(keysOf(event), event);
    });
  }

  /** @param {Sheet} sheet @param {string} [first] the id of the line to begin at */
  show(sheet, first) {
    this.sheet.onChange = () => {};
    this.sheet = sheet;
    this.current = this.#sounding = this.#heldBack = this.#loaded.recording = undefined;
    this.player.audio.pause();
    this.#nearScreen.disconnect();
    this.#rows.clear();
    fill(this.#list);
    sheet.onChange = (lines) => this.#update(lines);
    this.#update([]);
    const line = sheet.lines.find(({ id }) => id === first) ?? sheet.lines[0];
    for (const each of sheet.lines.slice(0, 20)) this.rowOf(each).parts;
    this.#load(line?.recording ?? sheet.recording);
    if (line) this.#setCurrent(this.rowOf(line));
  }

  /** Lines from elsewhere. A draft stays while it is being read, or Enter would confirm another. @param {Line[]} lines */
  receive(lines) {
    const read =
      document.activeElement === this.current?.parts.text ? this.current?.line : undefined;
    const newer = lines.find(
      (line) => line.id === read?.id && line.version === read.version && line.state === "draft",
    );
    if (newer && read?.text) this.#heldBack = newer;
    this.sheet.receive(lines.filter((line) => line !== this.#heldBack));
  }

  /** @param {Line} line */
  rowOf(line) {
    let row = this.#rows.get(line.id);
    if (!row) {
      this.#rows.set(line.id, (row = new Row(line, (each) => this.host.notesOf?.(each) ?? [])));
      this.#nearScreen.observe(row.item);
    }
    return row;
  }

  /** @param {Line | undefined} line @param {number} [caret] */
  go(line, plays = true, caret = undefined) {
    if (!line) return;
    const row = this.rowOf(line);
    const { text } = row.parts;
    this.#setCurrent(row);
    text.focus({ preventScroll: true });
    row.item.scrollIntoView({ block: "nearest" });
    if (plays || caret !== undefined) text.setSelectionRange(caret ?? 0, caret ?? 0);
    if (plays) this.play(row.line.start, row.line.end);
  }

  /** @param {number} start @param {number} [end] */
  async play(start, end) {
    const loaded = this.#loaded;
    await loaded.ready;
    if (loaded === this.#loaded) this.player.play(start, end);
  }

  /** The list follows. @param {number} time */
  seek(time) {
    this.player.seek(time);
    this.waveform.reveal(time);
    const line = this.waveform.scene.lines.findLast(({ start }) => start <= time);
    if (line) this.rowOf(line).item.scrollIntoView({ block: "nearest" });
  }

  /** @param {Command} command */
  run(command) {
    return (
      (this.current || command.needsNoLine) && command.run(this, /** @type {Row} */ (this.current))
    );
  }

  /** @param {Line} line */
  addLine(line) {
    this.sheet.change([line]);
    this.go(line);
  }

  /** @param {Line} line @param {boolean} isChecked */
  setChecked(line, isChecked) {
    if (isChecked || line.state === "checked")
      this.sheet.change([{ ...line, state: isChecked ? "checked" : "edited" }]);
  }

  /** It plays the new end, to be judged by ear. @param {Line} line @param {"start" | "end"} edge @param {number} time */
  moveEdge(line, edge, time) {
    const neighbour =
      this.sheet.recording === undefined
        ? undefined
        : this.sheet.beside(line, edge === "end" ? 1 : -1);
    const latest = this.waveform.scene.sound?.duration ?? line.end;
    const moved = withEdge(line, edge, Math.min(time, latest), neighbour);
    const { start, end } = moved[0];
    this.sheet.change(moved, edge);
    this.go(line, false);
    if (edge === "start") this.play(start, Math.min(start + 1, end));
    else this.play(Math.max(end - 1, start), end);
  }

  /** The caret goes to where the text has changed. @param {boolean} isRedo */
  undo(isRedo) {
    const was = this.current?.line;
    const line = this.sheet.undo(isRedo).find(({ state }) => state !== "deleted");
    if (!line) return this.go(this.current?.line, false);
    let same = 0;
    while (
      line.id === was?.id &&
      same < line.text.length &&
      line.text.at(-1 - same) === was.text.at(-1 - same)
    )
      same++;
    this.go(line, false, line.text.length - same);
  }

  /** @param {string} keys @param {Event} event */
  #press(keys, event) {
    const target = /** @type {Element} */ (event.target);
    if (!this.element.isConnected || document.querySelector("dialog")) return;
    const isInText = target === this.current?.parts.text;
    const isElsewhere =
      !isInText && target.matches("textarea, select, input:not([type=range], [type=checkbox])");
    if (isElsewhere || !(isInText || /^(Ctrl|Esc|F\d)/.test(keys))) return;
    const command = [...COMMANDS, ...(this.host.commands ?? [])].find((each) => each.keys === keys);
    const letter = this.dock.letters[Number(keys.match(/^Ctrl\+([1-9])$/)?.[1]) - 1];
    if (letter && this.current) type(this, this.current, letter);
    else if (!command) return;
    // A key that is held down must not confirm a run of unheard lines.
    else if (!(keys === "Enter" && "repeat" in event && event.repeat)) {
      report("");
      if (this.run(command) === false) return;
    }
    event.preventDefault();
  }

  /** @param {EventTarget | null} target */
  #rowAt(target) {
    return this.#rows.get(/** @type {Element} */ (target).closest("li")?.dataset.id ?? "");
  }

  /** @param {EventTarget | null} target */
  #click(target) {
    const row = this.#rowAt(target);
    if (!row) return;
    const { time, text } = row.parts;
    if (target === time) this.go(row.line);
    else if (target === text && text.selectionStart === text.selectionEnd) {
      this.play(Math.max((row.wordAtCaret?.start ?? 0) - 0.15, row.line.start), row.line.end);
    }
  }

  /** @param {EventTarget | null} target */
  #input(target) {
    const row = this.#rowAt(target);
    if (!row) return;
    const { tick, text } = row.parts;
    if (target === tick) this.setChecked(row.line, tick.checked);
    else
      this.sheet.change(
        [withText(row.line, text.value.replace(/[\n\t]/g, " ").toWellFormed())],
        "typing",
      );
  }

  /** @param {Row | undefined} row */
  #setCurrent(row) {
    if (!row || row === this.current) return;
    const newer = this.#heldBack;
    this.#heldBack = undefined;
    this.current?.setCurrent(false);
    this.current = row;
    row.setCurrent(true);
    if (newer && newer.version === this.sheet.get(newer.id)?.version) this.sheet.receive([newer]);
    this.#load(row.line.recording).then(() => {
      const [{ start, end }, { time, audio }] = [row.line, this.player];
      if (row !== this.current) return;
      if (audio.paused && !(start <= time && time < end)) this.player.seek(start);
      this.waveform.reveal(start, end);
    });
    this.#redraw();
  }

  /** @param {number | undefined} recording */
  #load(recording) {
    if (recording !== undefined && recording !== this.#loaded.recording) {
      const ready = attempt(async () => {
        const sound = await this.host.soundOf(recording).catch((error) => {
          this.#loaded.recording = undefined;
          throw error;
        });
        if (this.#loaded.ready !== ready) return;
        this.player.load(sound.url);
        this.waveform.scene.sound = sound;
        this.waveform.reveal(0);
        this.#redraw();
      });
      this.#loaded = { recording, ready };
    }
    return this.#loaded.ready;
  }

  /** Rows that stay are not moved, or they would lose the caret. @param {Line[]} changed */
  #update(changed) {
    for (const line of changed) {
      const row = this.#rows.get(line.id);
      if (line.state !== "deleted") row?.show(line);
      else if (row) {
        this.#nearScreen.unobserve(row.item);
        this.#rows.delete(line.id);
        row.item.remove();
      }
    }
    let place = this.#list.firstChild;
    for (const line of this.sheet.lines) {
      const { item } = this.rowOf(line);
      if (item === place) place = place.nextSibling;
      else this.#list.insertBefore(item, place);
    }
    const was = this.current?.line;
    if (!(was && this.#rows.has(was.id))) {
      const line =
        this.sheet.lines.findLast(({ start }) => was && start <= was.start) ?? this.sheet.lines[0];
      this.current = undefined;
      if (line && changed.length) this.#setCurrent(this.rowOf(line));
    }
    this.#redraw();
    this.host.onChange?.();
  }

  #redraw() {
    const lines = this.sheet.lines.filter(({ recording }) => recording === this.#loaded.recording);
    Object.assign(this.waveform.scene, { lines, current: this.current?.line });
    this.waveform.draw();
    this.dock.update();
  }

  /** The page scrolls with the sound only while the last line heard is on show. */
  #follow() {
    const [{ time, audio }, { scene }, last] = [this.player, this.waveform, this.#sounding];
    const holds = (/** @type {Line | undefined} */ line) =>
      line && line.start <= time + 0.005 && time < line.end;
    const line = audio.paused ? undefined : [this.current?.line, ...scene.lines].find(holds);
    const row = line && this.rowOf(line);
    if (row !== last) last?.mark(-1);
    row?.mark(time);
    if (row && row !== last) {
      const { top, bottom } = (last ?? row).item.getBoundingClientRect();
      if (bottom > 0 && top < innerHeight - this.dock.element.offsetHeight)
        row.item.scrollIntoView({ block: "nearest" });
      this.#sounding = row;
    }
    scene.time = time;
    if (!audio.paused) this.waveform.reveal(time);
    this.waveform.draw();
    this.dock.update();
  }
}

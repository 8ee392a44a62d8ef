// The lines of a transcript: shown, marked as they play, and corrected without losing their times.
// A line is {start, end, words, isChecked}; a word is {start, end, text, space, confidence}, in seconds.
// A line is checked once a person has corrected or confirmed it.

const DOUBTFUL = 0.5;
const UNSURE = 0.7;

export function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(Math.floor(seconds % 60))}`;
}

export class Transcript {
  #rows = [];
  #current;

  /** `onSeek(seconds, shouldPlay)` is called for a word or a time that is chosen. */
  constructor(list, onSeek, onEdit) {
    Object.assign(this, { list, onSeek, onEdit });
  }

  get lines() {
    this.#rows.forEach(commit);
    return this.#rows.map((row) => row.line);
  }

  clear() {
    this.#rows = [];
    this.list.replaceChildren();
  }

  add(line) {
    const [item, time, text, tick] = ["li", "button", "div", "input"].map((name) => document.createElement(name));
    const row = { line, text, spans: [] };
    item.dir = "auto";
    time.textContent = clock(line.start);
    time.setAttribute("aria-label", `Play from ${clock(line.start)}`);
    time.onclick = () => this.onSeek(line.start, true);
    Object.assign(text, { className: "text", contentEditable: "plaintext-only", spellcheck: false });
    Object.assign(text, { translate: false, autocapitalize: "off", lang: "" });
    text.setAttribute("role", "textbox");
    text.setAttribute("aria-label", `Text at ${clock(line.start)}`);
    Object.assign(tick, { type: "checkbox", title: "Checked, and so a training row" });
    tick.setAttribute("aria-label", `Checked at ${clock(line.start)}`);
    let isConfirmed = false;
    show(row);
    const machineText = row.shown;
    text.oninput = () => {
      tick.checked = line.isChecked = isConfirmed || text.textContent.trim() !== machineText;
      this.onEdit();
    };
    tick.onchange = () => {
      isConfirmed = line.isChecked = tick.checked;
      this.onEdit();
    };
    text.onblur = () => document.hasFocus() && commit(row);
    text.onclick = ({ target }) => {
      const word = line.words[row.spans.indexOf(target)];
      if (word) this.onSeek(word.start, false);
    };
    text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      const next = event.shiftKey ? item.previousElementSibling : item.nextElementSibling;
      if (event.altKey && !tick.checked) tick.click();
      if (event.ctrlKey || event.metaKey) this.onSeek(line.start, true);
      else if (next) next.querySelector(".text").focus();
      else time.focus();
    };
    item.append(time, text, tick);
    this.list.append(item);
    this.#rows.push(row);
  }

  /** Marks the word at this time, and gives its element if that is another than before. */
  mark(seconds) {
    const hasBegun = ({ start }) => start <= seconds + 0.005;  // a player rounds its position
    const row = this.#rows.findLast(({ line }) => hasBegun(line));
    const isInside = row && seconds < row.line.end;
    const span = isInside ? row.spans[row.line.words.findLastIndex(hasBegun)] : undefined;
    if (span === this.#current) return undefined;
    this.#current?.removeAttribute("aria-current");
    span?.setAttribute("aria-current", "true");
    return (this.#current = span);
  }
}

function show(row) {
  const { words } = row.line;
  row.spans = words.map(({ text, confidence }) => {
    const span = document.createElement("span");
    span.textContent = text;
    if (confidence < UNSURE) {
      span.className = confidence < DOUBTFUL ? "doubtful" : "unsure";
      span.title = `${Math.round(100 * confidence)}% sure`;
    }
    return span;
  });
  row.text.replaceChildren(...row.spans.flatMap((span, n) => (n ? [words[n].space, span] : span)));
  row.shown = row.text.textContent;
}

function commit(row) {
  if (row.text.textContent === row.shown) return;
  row.line.words = retimed(row.line, row.text.textContent);
  show(row);
}

/** Words that stay keep their times. New ones share the time of those that they replace. */
function retimed(line, text) {
  const old = line.words;
  const words = split(text, old.slice(1).some((word) => !word.space));
  let [was, now] = [0, 0];
  for (const [i, j] of [...common(old, words), [old.length, words.length]]) {
    let start = i > was ? old[was].start : (old[was - 1]?.end ?? line.start);
    const end = i > was ? old[i - 1].end : (old[i]?.start ?? line.end);
    const typed = words.slice(now, j);
    const pace = Math.max(end - start, 0) / typed.reduce((sum, word) => sum + word.text.length, 0);
    for (const word of typed) {
      Object.assign(word, { start, end: (start += pace * word.text.length), confidence: 1 });
    }
    if (old[i]) words[j] = { ...old[i], space: words[j].space };
    [was, now] = [i + 1, j + 1];
  }
  return words;
}

/** The server gives a script without spaces letter by letter. */
function split(text, isByLetter) {
  const found = text.matchAll(isByLetter ? /(\s*)(\S)/gu : /(\s*)(\S+)/g);
  return Array.from(found, ([, space, word]) => ({ text: word, space: space && " " }));
}

/** The places [in a, in b] of their longest common subsequence. */
function common(a, b) {
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length; i--; ) {
    for (let j = b.length; j--; ) {
      const otherwise = Math.max(longest[i + 1][j], longest[i][j + 1]);
      longest[i][j] = a[i].text === b[j].text ? longest[i + 1][j + 1] + 1 : otherwise;
    }
  }
  const pairs = [];
  for (let [i, j] = [0, 0]; i < a.length && j < b.length; ) {
    if (a[i].text === b[j].text) pairs.push([i++, j++]);
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

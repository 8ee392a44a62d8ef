// What both pages build with. Text from anywhere only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */

const ICONS = {
  add: "M12 5v14M5 12h14",
  delete: "M5 7h14M10 4h4M7 7l1 13h8l1-13",
  download: "M12 4v11M7.5 10.5 12 15l4.5-4.5M5 20h14",
  history: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16M12 8v4l3 2",
  join: "M3 12h7M7 9l3 3-3 3M21 12h-7M17 9l-3 3 3 3",
  keys: "M3 7h18v11H3zM7 11h.1M12 11h.1M17 11h.1M8 14.5h8",
  loop: "M5 12v-1a4 4 0 0 1 4-4h10M16 4l3 3-3 3M19 12v1a4 4 0 0 1-4 4H5M8 20l-3-3 3-3",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  pause: "M8 7h1.5v10H8zM14.5 7H16v10h-1.5z",
  play: "M9 6.5v11l9-5.5z",
  redo: "M15 5l4 4-4 4M19 9h-9a5 5 0 0 0 0 10h3",
  speaker: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M5 20a7 5 0 0 1 14 0",
  split: "M12 4v16M8 12H2M5 9l-3 3 3 3M16 12h6M19 9l3 3-3 3",
  stop: "M7 7h10v10H7z",
  undo: "M9 5 5 9l4 4M5 9h9a5 5 0 0 1 0 10h-3",
  upload: "M12 15V4M7.5 8.5 12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
};
/** @typedef {keyof typeof ICONS} Icon */

export const FORMATS = {
  txt: "Text",
  srt: "Subtitles (SRT)",
  vtt: "Subtitles (WebVTT)",
  eaf: "ELAN",
  textgrid: "Praat",
  csv: "Training rows",
};

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[NoInfer<K>]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  return fill(element, ...children);
}

/** @template {Element} E @param {E} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
  return parent;
}

/** @param {string} className @param {Child[]} children */
export const box = (className, ...children) => el("div", { className }, ...children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  return fill(shape, ...children);
}

/** @param {Icon} name */
export function icon(name) {
  const attributes = { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

/** @param {string} label @param {() => unknown} action @param {Icon} [picture] */
export function button(label, action, className = "", picture = undefined) {
  const onclick = () => attempt(action);
  const text = el("span", {}, label);
  return el("button", { type: "button", className, onclick }, picture && icon(picture), text);
}

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => el("label", {}, el("span", {}, label), control);

/** A button that asks for files. @param {string} label @param {(files: File[]) => unknown} take */
export function filePicker(label, take, className = "") {
  const input = el("input", { type: "file", multiple: true, hidden: true });
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    input.value = "";
    if (files.length) attempt(() => take(files));
  };
  const open = button(label, () => input.click(), className, "upload");
  return el("span", {}, open, input);
}

/** @param {(files: File[]) => unknown} take */
export function acceptDrops(take) {
  for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(name, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("is-dragging", name === "dragover");
      const files = [...event.dataTransfer.files];
      if (name === "drop") attempt(() => take(files));
    });
  }
}

/** @param {Record<string, string>} formats @param {(format: string) => unknown} download */
export function downloadMenu(formats, download) {
  const choices = Object.entries(formats).map(([name, text]) => button(text, () => download(name)));
  const summary = el("summary", { className: "button" }, icon("download"), "Download");
  const menu = el("details", { className: "menu" }, summary, box("", ...choices));
  menu.addEventListener("focusout", ({ relatedTarget }) => {
    if (relatedTarget instanceof Node && !menu.contains(relatedTarget)) menu.open = false;
  });
  for (const choice of choices) choice.addEventListener("click", () => (menu.open = false));
  return menu;
}

/**
 * A dialog. Gives the label of the chosen button, or "" if it was closed.
 * @param {string} title @param {Child[]} content @param {string[]} choices the usual one first
 * @returns {Promise<string>}
 */
export function ask(title, content, choices) {
  const buttons = choices.map((value, n) =>
    el("button", { value, className: n ? "" : "primary" }, value),
  );
  const heading = el("h2", {}, title);
  const form = el("form", { method: "dialog" }, heading, ...content, box("actions", ...buttons));
  const dialog = document.body.appendChild(el("dialog", { ariaLabel: title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** Does what the user has asked for, and shows what goes wrong. @param {() => unknown} action */
export async function attempt(action) {
  report("");
  try {
    await action();
  } catch (error) {
    report(error);
  }
}

/** @param {unknown} error */
export function report(error) {
  const message = error instanceof Error ? error.message : String(error);
  if (!message) fill(byId("error"));
  else
    fill(
      byId("error"),
      el("p", {}, message),
      button("Close", () => {}),
    );
}

export class Refusal extends Error {
  /** @param {string} message @param {number} status 0 if the server gave no answer */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string | URL} url @param {RequestInit} [options] */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Refusal("The server cannot be reached. Is it still running?", 0);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw new Refusal(message, response.status);
}

/** @param {Blob} blob @param {string} name of the recording @param {string} [format] */
export function save(blob, name, format) {
  const suffix = format === "textgrid" ? "TextGrid" : format;
  const download = format ? `${name.replace(/\.[^.]*$/, "")}.${suffix}` : name;
  const link = el("a", { href: URL.createObjectURL(blob), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {number} seconds */
export function clock(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const padded = (/** @type {number} */ number) => String(Math.floor(number)).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(seconds % 60)}`;
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** `randomUUID` needs HTTPS, which a phone on the local network lacks. */
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join("");

// Training, each model's figure against the minutes that were checked, and the choice of model.
import {
  ask,
  attempt,
  box,
  button,
  counted,
  el,
  field,
  fill,
  svg,
} from "../../serving/page/dom.js";
import { api, urlOf } from "./api.js";
import { outbox } from "./desk.js";

/** @import { View } from "./api.js" */
/** @typedef {{cer: number, cer_low: number, cer_high: number, wer: number, rows: number}} Figure */
/**
 * @typedef {object} Model
 * @property {number} id
 * @property {number} time
 * @property {"training" | "stopped" | "ready"} state
 * @property {string} path
 * @property {string} run
 * @property {{pretrained?: string, language?: string}} flags
 * @property {number} minutes
 * @property {Figure} figure
 * @property {string} message
 */

const STARTS = {
  "": "Nothing (no download)",
  "openai/whisper-small": "Whisper small (1 GB): fewest errors",
  "openai/whisper-tiny": "Whisper tiny (150 MB)",
};

const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const minutesOf = (/** @type {number} */ minutes) =>
  counted(Number(minutes.toFixed(minutes < 10 ? 1 : 0)), "minute");

/** @returns {Promise<View>} */
export async function models() {
  const limit = el("input", {
    type: "number",
    value: "20",
    min: "0.1",
    step: "any",
    required: true,
  });
  const [start, about, advice] = [el("select"), el("p"), el("p", { className: "advice" })];
  const train = el("button", { className: "primary" }, "Train");
  const stop = button("Stop", () => api("training", undefined, "DELETE").then(refresh), "", "stop");
  const form = el(
    "form",
    { className: "card stack" },
    box("fields", field("Start from", start), field("Time limit, in minutes", limit), train, stop),
    advice,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(async () => {
      await outbox.settled();
      await api("training", {
        minutes: limit.valueAsNumber,
        start: Number(start.value) || start.value,
      });
      chosen = undefined;
      await refresh();
    });
  };
  const history = box("card stack");
  let shown = "";
  /** @type {string | undefined} the user's own start, which outlasts a change of the list */
  let chosen;
  start.onchange = () => (chosen = start.value);

  async function refresh() {
    /** @type {{models: Model[], current: number, minutes: number, trainLines: number, testLines: number}} */
    const found = await api("models");
    const { models, current, minutes, trainLines, testLines } = found;
    const isTraining = models.some(({ state }) => state === "training");
    about.textContent = `${minutesOf(minutes)} of speech checked: ${counted(trainLines, "line")} to learn from, and ${testLines} to test on.`;
    advice.textContent = isTraining
      ? "You can go on correcting. If the new model is better, it drafts the unchecked lines again."
      : minutes < 10
        ? "Drafts become useful after about 10 to 15 minutes of checked speech."
        : "Train again whenever you have checked a good deal more. Checked lines never change.";
    [train.hidden, stop.hidden] = [isTraining, !isTraining];
    if (shown === (shown = JSON.stringify([models, current]))) return;
    const isUnfinished = models[0]?.state !== "ready" && !models[0]?.message;
    const used = isUnfinished ? models[0] : models.find(({ id }) => id === current);
    // A run goes on from its latest model.
    const earlier = models
      .filter(({ run }, n, all) => !run || all.findIndex((each) => each.run === run) === n)
      .map(({ id, run, flags }) =>
        el(
          "option",
          {
            value: String(id),
            selected: run ? run === used?.run : id === used?.id && Boolean(flags.language),
          },
          `Model ${id}`,
        ),
      );
    fill(
      start,
      ...Object.entries(STARTS).map(([value, text]) => el("option", { value }, text)),
      ...earlier,
    );
    if ([...start.options].some(({ value }) => value === chosen)) start.value = chosen ?? "";
    const points = models.filter(({ figure }) => figure).reverse();
    history.hidden = !models.length;
    fill(
      history,
      el("h2", {}, "Models"),
      points.length > 0 && chart(points, current),
      el("ul", { className: "items" }, ...models.map((model) => item(model, current, refresh))),
    );
  }

  async function addModel() {
    const path = el("input", { spellcheck: false });
    const text = el(
      "p",
      {},
      "Any model that ds-transcribe takes. It drafts until you train a better one.",
    );
    if (
      (await ask(
        "Use a model that you have",
        [text, field("Its whole path on this computer", path)],
        ["Use", "Cancel"],
      )) !== "Use"
    )
      return;
    await api("models", { path: path.value });
    await refresh();
  }

  async function addWhisper() {
    const sizes = Object.entries(STARTS).filter(([name]) => name);
    const size = el("select", {}, ...sizes.map(([value, text]) => el("option", { value }, text)));
    const language = el("input", { placeholder: "Such as Welsh, or cy" });
    const text =
      "Whisper knows about a hundred languages. It is downloaded once, and runs on this computer. Its spelling may not be yours.";
    const content = [el("p", {}, text), field("Language", language), field("Size", size)];
    if ((await ask("Draft with Whisper", content, ["Draft", "Cancel"])) !== "Draft") return;
    await api("whisper", { pretrained: size.value, language: language.value });
    await refresh();
  }

  await refresh();
  const corpus = el(
    "a",
    { href: urlOf("corpus"), download: "corpus.zip", className: "button" },
    "Download the corpus",
  );
  const others = box(
    "actions",
    button("Draft with Whisper", addWhisper),
    button("Use a model that you have", addModel),
    corpus,
  );
  return {
    content: [
      box("heading", el("div", {}, el("h1", {}, "Train"), about)),
      box("stack", form, history, others),
    ],
    refresh,
  };
}

/** @param {Model} model @param {number} current @param {() => unknown} refresh */
function item({ id, time, state, path, run, flags, minutes, figure, message }, current, refresh) {
  const states = {
    training: "Training…",
    stopped: "Not finished. Start from it to go on.",
    ready: "",
  };
  const day = new Date(1000 * time).toLocaleDateString();
  const origin = run
    ? [minutes && `${minutesOf(minutes)} checked`, flags.pretrained && `from ${flags.pretrained}`]
    : [flags.pretrained ?? path, flags.language];
  const result = figure
    ? `${percent(figure.cer)} of letters wrong (${percent(figure.cer_low)} to ${percent(figure.cer_high)}), and ${percent(figure.wer)} of words, on ${counted(figure.rows, "test line")}.`
    : run &&
      state === "ready" &&
      "It has no figure, as no test line was checked. Work through Next.";
  const text = el(
    "div",
    {},
    el("b", {}, `Model ${id} `),
    el("small", {}, [day, ...origin].filter(Boolean).join(" · ")),
    el("p", {}, states[state] || result),
    el("small", { className: "message" }, message),
  );
  const use =
    id === current
      ? el("span", { className: "badge" }, "In use")
      : button("Use", () => api(`models/${id}/use`, {}).then(refresh));
  const download =
    run &&
    el(
      "a",
      { href: urlOf(`models/${id}/zip`), download: `model-${id}.zip`, className: "button" },
      "Download",
    );
  return el("li", { className: "model" }, text, state === "ready" && box("actions", use, download));
}

/** @param {Model[]} models the oldest first @param {number} current */
function chart(models, current) {
  const [width, height, left, bottom, top] = [Math.min(innerWidth - 56, 936), 210, 44, 40, 26];
  /** A round step, of which about four cover the values. @param {number} most */
  const ticks = (most) => {
    const unit = 10 ** Math.floor(Math.log10(most / 4));
    const step = unit * ([1, 2, 5].find((each) => 5 * each * unit >= most) ?? 10);
    return Array.from({ length: Math.ceil(most / step) + 1 }, (_, n) =>
      Number((n * step).toPrecision(3)),
    );
  };
  const xs = ticks(Math.max(...models.map(({ minutes }) => minutes)));
  const ys = ticks(Math.max(1, ...models.map(({ figure }) => 100 * figure.cer_high)));
  const x = (/** @type {number} */ value) => left + (value / Math.max(...xs)) * (width - left - 24);
  const y = (/** @type {number} */ value) =>
    height - bottom - (value / Math.max(...ys)) * (height - bottom - top);
  /** @param {string} text @param {number} x @param {number} y */
  const label = (text, x, y, anchor = "middle") =>
    svg("text", { x, y, "text-anchor": anchor }, text);
  const marks = models.flatMap(({ id, minutes, figure }) => [
    svg("path", {
      class: "range",
      d: `M${x(minutes)} ${y(100 * figure.cer_low)}V${y(100 * figure.cer_high)}`,
    }),
    svg("circle", {
      class: id === current ? "used" : "",
      cx: x(minutes),
      cy: y(100 * figure.cer),
      r: 5,
    }),
    label(String(id), x(minutes) + 9, y(100 * figure.cer) - 7, "start"),
  ]);
  return svg(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": "Wrong letters against minutes checked. The list below has the figures.",
    },
    ...ys.flatMap((value) => [
      svg("path", { class: "rule", d: `M${left} ${y(value)}H${width - 24}` }),
      label(`${value}%`, left - 8, y(value) + 4, "end"),
    ]),
    ...xs.map((value) => label(String(value), x(value), height - bottom + 17)),
    label("Wrong letters", 0, 11, "start"),
    label("Minutes checked", (width + left) / 2, height - 3),
    svg("polyline", {
      points: models.map(({ minutes, figure }) => `${x(minutes)},${y(100 * figure.cer)}`).join(" "),
    }),
    ...marks,
  );
}

// Records the microphone as it is, in 16 bits.
import { PEAKS_PER_SECOND } from "./waveform.js";

export class Microphone {
  /** @type {Int16Array<ArrayBuffer>[]} a tenth of a second each */
  blocks = [];
  /** @type {number[]} as lines.py's PeakMeter gives them */
  peaks = [];
  /** @type {(block: Int16Array<ArrayBuffer>, level: number) => void} the level is from 0 to 1 */
  onBlock = () => {};

  /** @param {MediaStream} stream @param {AudioContext} context */
  constructor(stream, context) {
    this.stream = stream;
    this.context = context;
    /** @type {AudioWorkletNodeOptions} */
    const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    this.node = new AudioWorkletNode(context, "pcm", options);
    this.node.port.onmessage = ({ data }) => this.#take(data);
  }

  static async open() {
    if (!navigator.mediaDevices) {
      throw new Error(
        "Browsers lend the microphone only to localhost and to HTTPS. Files still work.",
      );
    }
    // Models are trained on plain recordings, not on what a browser makes of a call.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch(({ name }) => {
      throw new Error(
        name === "NotAllowedError"
          ? "The microphone is blocked. Allow it for this page, and try again."
          : "No microphone could be opened. Check that one is connected.",
      );
    });
    const context = new AudioContext();
    await context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
    return new Microphone(stream, context);
  }

  get seconds() {
    return this.peaks.length / PEAKS_PER_SECOND;
  }

  start() {
    this.context.createMediaStreamSource(this.stream).connect(this.node);
  }

  /** Gives the WAV. */
  stop() {
    this.node.port.onmessage = null;
    for (const track of this.stream.getTracks()) track.stop();
    if (this.context.state !== "closed") this.context.close();
    const [rate, size] = [
      this.context.sampleRate,
      this.blocks.reduce((sum, block) => sum + block.byteLength, 0),
    ];
    const [monoPcm, twoBytesOf16Bits] = [0x00010001, 0x00100002];
    const format = Uint32Array.of(16, monoPcm, rate, 2 * rate, twoBytesOf16Bits);
    const header = [
      "RIFF",
      Uint32Array.of(36 + size),
      "WAVEfmt ",
      format,
      "data",
      Uint32Array.of(size),
    ];
    return new Blob([...header, ...this.blocks], { type: "audio/wav" });
  }

  /** @param {Int16Array<ArrayBuffer>} block */
  #take(block) {
    const count = PEAKS_PER_SECOND / 10;
    const peaks = Array.from({ length: count }, (_, n) => {
      const part = block.subarray((n * block.length) / count, ((n + 1) * block.length) / count);
      return Math.round(255 * Math.sqrt(Math.max(...part.map(Math.abs)) / 32767));
    });
    this.blocks.push(block);
    this.peaks.push(...peaks);
    this.onBlock(block, Math.max(...peaks) / 255);
  }
}

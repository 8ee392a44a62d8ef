// Runs on the audio thread, and posts each tenth of a second as 16-bit samples.
const { AudioWorkletProcessor, registerProcessor, sampleRate } = /** @type {any} */ (globalThis);

class Blocks extends AudioWorkletProcessor {
  block = new Int16Array(Math.ceil(sampleRate / 10));
  filled = 0;

  /** An unplugged microphone has no channel. @param {Float32Array[][]} inputs */
  process([[samples = new Float32Array(128)]]) {
    for (const sample of samples) {
      this.block[this.filled++] = Math.max(-1, Math.min(sample, 1)) * 32767;
      if (this.filled === this.block.length) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("pcm", Blocks);

export {};

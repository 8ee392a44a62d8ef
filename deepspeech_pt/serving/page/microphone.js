// Sends the microphone to the server in Vosk's protocol, and keeps what it sent.

/** Resolves once `signal` or the server has ended the recording, with its WAV and any error. */
export async function record({ url, config, signal, onStart, onAudio, onReply }) {
  const microphone = await openMicrophone();
  const context = new AudioContext();
  try {
    await context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
    const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(context, "pcm", options);
    const socket = await connect(url);
    const blocks = [];
    let error;
    socket.send(JSON.stringify({ config: { ...config, sample_rate: context.sampleRate } }));
    socket.onmessage = ({ data }) => {
      const reply = JSON.parse(data);
      if (reply.error) error = reply.error;
      else onReply(reply);
    };
    node.port.onmessage = ({ data }) => {
      if (socket.readyState !== WebSocket.OPEN) return;
      blocks.push(data);
      socket.send(data);
      onAudio(data, context.sampleRate);
      if (signal.aborted) {
        node.port.onmessage = null;
        socket.send('{"eof" : 1}');
      }
    };
    context.createMediaStreamSource(microphone).connect(node);
    onStart();
    const { code } = await new Promise((resolve) => (socket.onclose = resolve));
    if (code !== 1000) error ??= "The connection to the server was lost.";
    return { wav: wavOf(blocks, context.sampleRate), error };
  } finally {
    for (const track of microphone.getTracks()) track.stop();
    context.close();
  }
}

async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers lend the microphone only to localhost and to HTTPS. Files still work.");
  }
  // Models are trained on plain recordings, not on what a browser makes of a call.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  try {
    return await navigator.mediaDevices.getUserMedia({ audio });
  } catch (error) {
    throw new Error(error.name === "NotAllowedError"
      ? "The microphone is blocked. Allow it for this page, and try again."
      : "No microphone could be opened. Check that one is connected.");
  }
}

function connect(url) {
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new Error("The server is busy or cannot be reached. Try again."));
  });
}

function wavOf(blocks, rate) {
  const size = blocks.reduce((sum, block) => sum + block.byteLength, 0);
  const [monoPcm, twoBytesOf16Bits] = [0x00010001, 0x00100002];
  const format = Uint32Array.of(16, monoPcm, rate, 2 * rate, twoBytesOf16Bits);
  const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", format, "data", Uint32Array.of(size)];
  return new Blob([...header, ...blocks], { type: "audio/wav" });
}

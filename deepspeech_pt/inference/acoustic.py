"""Samples in, log-probabilities out, for a trained model in any format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH, ExportInfo
from deepspeech_pt.config.agreement import agreed_description
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.inference.frame_stream import FRAMES_PER_CALL, FrameStream
from deepspeech_pt.inference.runners import OnnxRunner, TorchRunner
from deepspeech_pt.models.graphs import direct_graph, has_direct_graph

_MOST_CLIPS_PER_CALL = 16
_MOST_SECONDS_PER_CALL = 120  # of padded audio, for a network that sees whole clips


class AcousticModel:
    """Thread-safe. Samples are float32, mono, at the model's rate."""

    def __init__(self, info: ExportInfo, runner: OnnxRunner | TorchRunner) -> None:
        self.description, self.beam_width = info.description, info.beam_width
        self._runner = runner
        self._stepper = runner if isinstance(runner, OnnxRunner) and runner.has_state else None
        # ONNX Runtime's own quantiser takes its scales from the whole batch.
        self._runs_singly = info.quantized and not self._stepper
        self._features = FeatureExtractor(self.description.features)

    @property
    def streams(self) -> bool:
        return self._stepper is not None

    def log_probs(self, samples: Floats) -> Floats:
        """[output frames, labels + 1], blank last."""
        return self.log_probs_batch([samples])[0]

    def log_probs_batch(self, clips: Sequence[Floats]) -> list[Floats]:
        """Each clip's result is what `log_probs` gives for it alone."""
        classes = len(self.description.alphabet) + 1
        results = [np.zeros((0, classes), np.float32) for _ in clips]
        run = self._run_in_steps if self._stepper else self._run_whole
        for group in self._groups([len(clip) for clip in clips]):
            outputs = run([self._features(clips[number]) for number in group])
            for number, output in zip(group, outputs, strict=True):
                results[number] = output[: self.description.output_frames(len(clips[number]))]
        return results

    def stream(self) -> FrameStream:
        if not self._stepper:
            raise InputError(
                f"A {self.description.architecture.name} model cannot stream, because each of its "
                "outputs depends on later audio. Give it whole clips, or train a deepspeech model."
            )
        return FrameStream(self.description, self._stepper, self._features)

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """The numbers of the clips that yield any frames, longest first, a call's worth at once."""
        usable = [n for n, length in enumerate(lengths) if self.description.output_frames(length)]
        usable.sort(key=lambda number: -lengths[number])
        budget = _MOST_SECONDS_PER_CALL * self.description.features.sample_rate
        while usable:
            size = 1 if self._runs_singly else _MOST_CLIPS_PER_CALL
            if not self._stepper:
                size = max(min(size, budget // lengths[usable[0]]), 1)
            yield usable[:size]
            del usable[:size]

    def _run_whole(self, features: list[Floats]) -> list[Floats]:
        lengths = np.array([len(clip) for clip in features], np.int64)
        return list(self._runner.run(_window(features, 0, len(features[0])), lengths))

    def _run_in_steps(self, features: list[Floats]) -> list[Floats]:
        """Memory stays bounded however long the clips are, and each leaves the batch as it ends."""
        assert self._stepper
        traits = self.description.architecture
        outputs: list[list[Floats]] = [[] for _ in features]
        state = self._stepper.initial_state(len(features))
        start = 0
        while running := [clip for clip in features if len(clip) > start]:
            count = max(FRAMES_PER_CALL // len(running), 1) * traits.stride
            stop = min(start + count, len(running[0]))
            window = _window(running, start - traits.context, stop + traits.context)
            log_probs, state = self._stepper.step(window, [part[: len(running)] for part in state])
            for parts, part in zip(outputs, log_probs, strict=False):
                parts.append(part)
            start = stop
        return [np.concatenate(parts) for parts in outputs]


def open_acoustic_model(
    path: Path, flags: ModelFlags | None = None, threads: int | None = None
) -> AcousticModel:
    """Open an ONNX export, its folder, or anything that `read_stored_model` opens."""
    flags = flags or ModelFlags()
    if not path.exists() and not Path(f"{path}.index").exists():
        raise InputError(f"The model {path} does not exist. Check the path.")
    if graph := _find_onnx(path):
        model = open_onnx(graph, threads)
    else:
        from deepspeech_pt.checkpoints.stored import read_stored_model

        model = acoustic_model_of(read_stored_model(path, flags), threads)
    model.description = agreed_description(model.description, flags, path)
    return model


def read_description(path: Path, flags: ModelFlags) -> ModelDescription:
    """That of the model which `open_acoustic_model` would open, with no need for torch."""
    if not path.exists() or _find_onnx(path):
        return open_acoustic_model(path, flags, threads=1).description
    from deepspeech_pt.checkpoints.stored import read_stored_model

    return agreed_description(read_stored_model(path, flags).description, flags, path)


def open_onnx(path: Path, threads: int | None = None) -> AcousticModel:
    runner = OnnxRunner(path, path, threads)
    info = ExportInfo.from_metadata(runner.metadata, path)
    _check_fit(runner, info, path)
    return AcousticModel(info, runner)


def acoustic_model_of(stored: StoredModel, threads: int | None = None) -> AcousticModel:
    beam_width = getattr(stored, "beam_width", None)  # DeepSpeech's own exports record one
    info = ExportInfo(stored.description, beam_width or DEFAULT_BEAM_WIDTH)
    if not has_direct_graph(stored.description.architecture):
        return AcousticModel(info, TorchRunner(stored))
    runner = OnnxRunner(direct_graph(stored).SerializeToString(), stored.source, threads)
    _check_fit(runner, info, stored.source)
    return AcousticModel(info, runner)


def _find_onnx(path: Path) -> Path | None:
    """The file, if it is ONNX; or the only such file in a folder that holds no checkpoint."""
    if path.is_file():
        with path.open("rb") as file:
            starts_with_ir_version = file.read(1) == b"\x08"
        return path if starts_with_ir_version or path.suffix.lower() == ".onnx" else None
    found = sorted(path.glob("[!.]*.onnx"))
    if not found or holds_checkpoint(path):
        return None
    if len(found) > 1:
        raise InputError(f"{path} holds several models. Name one, such as {found[0]}.")
    return found[0]


def _check_fit(runner: OnnxRunner, info: ExportInfo, source: Path) -> None:
    description = info.description
    widths = {"features": description.features.width, "log_probs": len(description.alphabet) + 1}
    for name, width in widths.items():
        shape = runner.shapes.get(name)
        if not shape or (isinstance(shape[-1], int) and shape[-1] != width):
            raise InputError(
                f"{source}: the graph's {name} do not fit the model that it describes. "
                "Export it again."
            )


def _window(features: list[Floats], start: int, stop: int) -> Floats:
    """Those frames of each clip, with zeros beyond its ends: [clips, stop - start, width]."""
    window = np.zeros((len(features), stop - start, features[0].shape[1]), np.float32)
    before = max(-start, 0)
    for row, clip in zip(window, features, strict=True):
        part = clip[start + before : stop]
        row[before : before + len(part)] = part
    return window

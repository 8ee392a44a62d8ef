"""ds-search"""

from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.atomic import require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.inference.settings import OldCheckpointFlags
from deepspeech_pt.search.settings import HitOutput


@dataclass(frozen=True)
class SearchFlags:
    """Model, audio and queries."""

    model: Path = setting(
        REQUIRED, "An export, a checkpoint folder, or DeepSpeech's .pb, .pbmm or .tflite."
    )
    audio: tuple[Path, ...] = setting(REQUIRED, "Audio files, folders or manifests.")
    query: tuple[str, ...] = setting(
        (), "Words, or phrases in quotes. With * at an end, part of a word.", split_commas=False
    )
    example: tuple[Path, ...] = setting((), "Clips of a spoken word or phrase, each a query.")
    index_dir: Path | None = setting(None, "Where the index is kept. Default: in the cache.")
    device: str = setting("cpu", "Where the network runs: cpu, cuda or cuda:N.")
    threads: int | None = setting(
        None, "Cores for the network. Default: all, up to 8.", at_least=1, at_most=1024
    )
    output: HitOutput = HitOutput()
    old_checkpoint: OldCheckpointFlags = OldCheckpointFlags()

    def __post_init__(self) -> None:
        if not (self.query or self.example):
            raise InputError("Say what to find: --query WORD, or --example CLIP.")


def _run(settings: SearchFlags) -> int:
    from deepspeech_pt.decoding.keywords import typed_keywords
    from deepspeech_pt.models.opening import open_model
    from deepspeech_pt.search.hits import example_keyword, find_hits
    from deepspeech_pt.search.index import SearchIndex
    from deepspeech_pt.search.writing import write_hits
    from deepspeech_pt.transcription.recordings import find_recordings, names_one_recording

    output, errors = settings.output, []

    def report(error: InputError) -> None:
        if names_one_recording(settings.audio):
            raise error
        warn(str(error))
        errors.append(error)

    if output.output_dir:
        require_writable_folder(output.output_dir, "--output_dir")
    stored = open_model(settings.model, settings.old_checkpoint.model_flags())
    keywords = typed_keywords(settings.query, stored.description) if settings.query else []
    index = SearchIndex(stored, settings.index_dir, settings.threads, settings.device)
    keywords += [example_keyword(file, index.acoustic) for file in dict.fromkeys(settings.example)]
    if not (tracks := index.tracks(find_recordings(settings.audio), report)):
        raise InputError("No recording could be searched. See the warnings above.")
    hits = find_hits(index, tracks, keywords, output.lowest_score, output.limit)
    write_hits(hits, output)
    found = {hit.query for hit in hits}
    if missing := [repr(keyword.text) for keyword in keywords if keyword.text not in found]:
        remedy = " --limit 10 gives the best guesses." * bool(output.lowest_score)
        note(f"No hit for {', '.join(missing[:10])}{' and more' * (len(missing) > 10)}.{remedy}")
    return 1 if errors or any(track.is_damaged for track in tracks) else 0


COMMAND = Command(
    "ds-search",
    "Find words in recordings, also where the model is too poor to transcribe them.",
    "ds-search --model export --audio archive/ --query canoe 'fish trap'\n"
    "ds-search --model export --audio archive/ --example word.wav --limit 20 --json\n"
    "ds-search --model export --audio archive/ --query canoe --output_format eaf --output_dir hits",
    SearchFlags,
    _run,
    positional="audio",
)


def main() -> int:
    return COMMAND.run()

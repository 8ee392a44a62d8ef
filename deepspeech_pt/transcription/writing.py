"""Writes a transcript to its file or to standard output, and logs which lines are a draft."""

from pathlib import Path

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.importers.draft_log import log_file
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.rewriting import Rewriter, output_rules
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions, format_named
from deepspeech_pt.transcription.settings import OutputSettings


def rewriter_for(acoustic: AcousticModel, output: OutputSettings) -> Rewriter:
    wanted = output.written_form
    form = (
        acoustic.written_form
        if wanted or (wanted is None and format_named(output.format).has_lines)
        else None
    )
    if wanted and not form:
        raise InputError(
            "--written_form: the model has none. It is learnt from transcripts, or --scorer_text, "
            "with capitals or punctuation. Train with those, or remove the flag."
        )
    file = output.output_replacements
    return Rewriter(form, output_rules(file, acoustic.description) if file else None)


def write_transcript(
    transcript: Transcript, format: Format, target: Path | None, options: WriteOptions
) -> None:
    """The log comes first, so that a kill leaves no draft that passes for a person's text."""
    content = format.write(transcript, options._replace(folder=target and target.parent))

    def log(saved: int | None) -> None:
        if format.logged_lines and (lines := format.logged_lines(transcript)):
            audio = transcript.audio
            is_whole = audio and not (audio.is_segment or audio.member)
            beside = audio.path.with_suffix(format.suffix) if audio and is_whole else None
            drafts = [line for line, is_draft in lines if is_draft]
            log_file(target, saved, beside, [line for line, _ in lines], drafts)

    if target:
        with atomic_path(target) as partial:
            partial.write_bytes(content.encode())
            log(partial.stat().st_mtime_ns)
        return
    if format.has_lines:  # plain text is printed to be read, more often than to be kept
        log(None)
    print(content, end="", flush=True)

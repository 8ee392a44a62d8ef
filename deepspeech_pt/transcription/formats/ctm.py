"""NIST's CTM: a line for each word, with its utterance, channel, times and confidence."""

from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import Format, WriteOptions, printable
from deepspeech_pt.transcription.formats.trn import as_id


def _write(transcript: Transcript, options: WriteOptions) -> str:
    words = [(word, segment.speaker) for segment in transcript.segments for word in segment.words]
    return "".join(
        f"{as_id(options.utterance_id)} 1 {word.start_time:.3f} "
        f"{word.end_time - word.start_time:.3f} {printable(word.text)} {word.confidence:.4f}"
        + (f" lex {as_id(speaker)}\n" if speaker else "\n")  # the word's type comes first
        for word, speaker in sorted(words, key=lambda pair: pair[0].start_time)
    )


FORMAT = Format(".ctm", _write, is_incremental=True)

"""What recorders send to a WebSocket is heard as its samples, or refused."""

import numpy as np
import pytest

from deepspeech_pt.serving.messages import _is_file
from tests.audio.support import muxed
from tests.inference.support import RATE, SPEECH, joined
from tests.serving.support import EOF_MESSAGE, converse, last_words, pieces, texts, wav

THREE = joined([SPEECH] * 3, [0, 1, 2], RATE)[0]
FILES = [wav(part) for part in np.array_split(THREE, 30)]
TAGS = b"LIST\x10\0\0\0INFOISFT\4\0\0\0abc\0"


def cut(content, size):
    return pieces(np.frombuffer(content, np.uint8), size)


def until_closed(server, messages):
    """As a client that stops at an error."""
    replies = []
    with server.websocket(sample_rate=RATE) as client:
        for message in [*messages, EOF_MESSAGE]:
            if any("error" in reply for reply in replies):
                break
            replies += converse(client, [message])
        rest, code = last_words(client)
    return replies + rest, code


@pytest.mark.parametrize(
    "messages",
    [
        FILES,
        [file + TAGS for file in FILES],
        [file[:40] + bytes(4) + file[44:] for file in FILES],
        [first + second for first, second in zip(FILES[::2], FILES[1::2], strict=True)],
        [b"", wav(THREE)[:20], *cut(wav(THREE)[20:], 8001)],
        cut(wav(THREE).replace(b"data", b"FLLR\0\x10\0\0" + bytes(4096) + b"data", 1), 3200),
    ],
    ids=["each", "tagged", "no size", "two each", "split header", "padded header"],
)
def test_no_header_is_heard(server, messages):
    def words(replies):
        return [(w["word"], w["start"]) for reply in replies for w in reply.get("result", ())]

    with server.websocket() as client:
        replies = converse(client, [*messages, EOF_MESSAGE])
    expected = server.vosk(THREE)
    assert words(replies) == words(expected) and len(texts(replies)) == 3


@pytest.mark.parametrize(
    ("later", "message"),
    [(wav(SPEECH, 8000), "changes the stream's rate"), (wav()[:30], "header is cut off")],
)
def test_a_header_that_cannot_be_followed_is_named(server, later, message):
    with server.websocket() as client:
        converse(client, [wav()])
        client.send(later)
        (heard, error), code = last_words(client)
    assert heard["text"] and message in error["error"] and code == 1007


@pytest.mark.parametrize("size", [160, 10**6])
@pytest.mark.parametrize("length", [6000, len(SPEECH)], ids=["short", "long"])
@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("adts", "aac")])
def test_an_untagged_file_is_refused_before_any_word(server, container, codec, length, size):
    content = muxed(container, codec, 24000, [(0, SPEECH[:length] / np.float32(32768))])
    replies, code = until_closed(server, cut(content[content.index(b"\xff") :], size))
    assert code == 1007 and "upload the file" in replies.pop()["error"]
    assert all(reply == {"partial": ""} for reply in replies)


def test_a_short_start_that_was_held_back_is_not_lost_to_an_error(server):
    clip = SPEECH[::3][2000:6000]
    with server.websocket(sample_rate=RATE // 3) as client:
        converse(client, [clip.tobytes()])
        client.send("rubbish")
        (heard, _), _ = last_words(client)
    assert heard == server.vosk(clip, sample_rate=RATE // 3)[-1] and heard["text"]


def test_samples_are_not_taken_for_a_file():
    rng = np.random.default_rng(0)
    quiet = [rng.normal(-1, spread, 500).astype("<i2") for spread in (0, 1, 3, 30) * 20]
    spoken = [SPEECH[start : start + 4096] for start in range(0, len(SPEECH), 499)]
    assert not any(_is_file(samples.tobytes()) for samples in quiet + spoken)

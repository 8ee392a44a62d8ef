import json

import pytest

from tests.inference.support import RATE, SPEECH, TEXT, joined, with_written_form
from tests.serving.support import FORM_TYPE, form, running, wav


@pytest.mark.slow
def test_the_page_and_subtitles_have_the_written_form_and_plain_text_has_not(tmp_path):
    with running(model=with_written_form(tmp_path)) as server:
        content = form(wav(joined([SPEECH] * 3, [0, 10, 10], RATE)[0]))
        answer = server.request("POST", "/page/draft", content, Content_Type=FORM_TYPE).content
        parts = map(json.loads, answer.decode().splitlines())
        drafts = [line["text"] for part in parts for line in part.get("lines", ())]
        assert drafts == ["Please call OFFICE."] * 3
        assert drafts[0] in server.transcribe(wav(), response_format="srt")
        assert server.transcribe(wav()).text == server.vosk()[-1]["text"] == TEXT

import random

from deepspeech_pt.corpus.book import DEV, TEST, TRAIN
from deepspeech_pt.workbench.editing import history_of
from tests.workbench.support import edit, lines, stored


def test_an_edit_counts_once_and_a_clash_is_refused_whole_but_kept(cut):
    first, second, *_ = lines(cut)
    for _ in range(2):
        assert not edit(cut, first | {"text": "one", "state": "checked"}, id="a")["isRefused"]
    edit(cut, first | {"text": "two", "state": "checked", "version": "a"}, id="b")
    assert not edit(cut, first | {"text": "one", "state": "checked"}, id="a")["isRefused"]

    rival = first | {"text": "mine", "state": "edited"}, second | {"state": "deleted"}
    answer = edit(cut, *rival, id="c")
    assert answer["isRefused"] and answer["lines"] == lines(cut)[:2]
    assert [(each["text"], each["isRefused"]) for each in history_of(cut, first["id"])] == [
        ("mine", True),
        ("two", False),
        ("one", False),
        ("", False),
    ]
    assert not edit(cut, rival[0] | {"version": "b"}, rival[1], id="c")["isRefused"]
    assert lines(cut)[0]["text"] == "mine" and lines(cut)[1]["id"] != second["id"]


def test_a_tenth_is_drawn_for_the_test_and_shows_no_draft_until_it_is_given_up(cut):
    parts = [part for (part,) in stored(cut, "part")][:20]
    assert (parts.count(TEST), parts.count(DEV)) == (2, 2)
    cut.run("""UPDATE lines SET text = 'draft', words = '[["draft", 0, 1, 0.5, true]]'""")
    hidden = next(line for line in lines(cut) if line["isTest"])
    assert (hidden["text"], hidden["words"]) == ("", [])
    (named,) = edit(cut, hidden | {"speaker": "Ana"})["lines"]
    assert "'draft'" not in str([each["text"] for each in history_of(cut, hidden["id"])])
    (given_up,) = edit(cut, named | {"reveals": True})["lines"]
    assert (given_up["text"], given_up["isTest"]) == ("draft", False)


def test_speech_that_was_for_training_never_reaches_another_set(cut):
    """Through random splits, joins, deletions and additions."""
    chance = random.Random(0)
    trained = [(start, end) for start, end, part in stored(cut, "start", "end", "part") if not part]
    for number in range(60):
        now = lines(cut)
        line, after = now[(at := chance.randrange(len(now) - 1))], now[at + 1]
        new, middle = {"id": str(number), "version": ""}, (line["start"] + line["end"]) / 2
        part = stored(cut)[at]["part"]
        match chance.choice(["split", "split", "join", "replace"]):
            case "split":
                edit(cut, line | {"end": middle}, line | new | {"start": middle})
                assert {row["part"] for row in stored(cut)[at : at + 2]} == {part}
            case "join":
                edit(cut, line | {"end": after["end"]}, after | {"state": "deleted"})
            case "replace":
                edit(cut, line | {"state": "deleted"})
                edit(cut, line | new)
                assert stored(cut)[at]["part"] == part
        for start, end, part in stored(cut, "start", "end", "part"):
            assert part == TRAIN or all(min(end, b) - max(start, a) < 0.3 for a, b in trained)

from deepspeech_pt.corpus.book import DEV, TEST, TRAIN
from deepspeech_pt.serving.lines import EditorLine
from deepspeech_pt.workbench.editing import add_lines
from deepspeech_pt.workbench.worklist import find, next_sentences, queue
from tests.workbench.support import edit, stored


def fill(project, texts, state="checked", part=TRAIN, speaker=""):
    facts = {"name": "a", "path": "a", "digest": 0, "rate": 8000, "duration": 9999}
    made = [(EditorLine(n, n + 1, t, (), speaker, state), part) for n, t in enumerate(texts)]
    with project.transaction() as revision:
        add_lines(project, project.insert("recordings", **facts), made, revision)


def test_training_lines_come_by_doubt_and_the_others_by_chance(project):
    fill(project, ["draft"] * 1000, "draft", None)
    project.run("UPDATE lines SET doubt = start")
    doubtful = [start for start, part in stored(project, "start", "part") if part == TRAIN][::-1]
    for _ in range(10):
        edit(project, *(line | {"text": "typed", "state": "checked"} for line in queue(project)))
    done = [row for row in stored(project) if row["state"] == "checked"]
    train, dev, test = (
        [row["start"] for row in done if row["part"] == p] for p in (TRAIN, DEV, TEST)
    )
    assert train[::-1] == doubtful[:160] and len(dev) == len(test) == 20
    assert min(test) < 500 < max(test) and min(dev) < 500 < max(dev)


def test_finding_knows_marks_and_whole_words_and_no_hidden_draft(project):
    fill(project, ["Wé a", "we\u0301 b", "awé", "ɛ\u0301 ɛ", "a.c (1)", "कि क"])
    fill(project, ["wé"], "draft", TEST)

    def replaced(query, is_word=True, has_case=False):
        return [
            line["replaced"] for line in find(project, query, r"\1", is_word, has_case)["lines"]
        ]

    assert replaced("we\u0301") == [r"\1 a", r"\1 b"]
    assert replaced("wé", False, True) == [r"\1 b", r"a\1"]
    assert replaced("ɛ", False) == ["ɛ\u0301 \\1"] and replaced("क") == ["कि \\1"]
    assert replaced("(1)") == [r"a.c \1"] and replaced("a.é", False) == replaced("") == []


def test_sentences_with_rare_letters_come_first_and_each_reader_has_a_list(project):
    fill(project, ["ana ban nab", "ban ana"], speaker="Ana")
    for text in ["ban ana", "nab nab", "ŋan ɓan", "ɓan ŋan", "ana ɗan"]:
        project.insert("sentences", text=text)
    found = next_sentences(project, "Ana")
    assert found == {
        "sentences": ["ŋan ɓan", "ana ɗan", "ɓan ŋan", "nab nab"],
        "left": 4,
        "total": 5,
    }
    assert next_sentences(project, "Ben")["left"] == 5

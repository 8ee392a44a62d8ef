import zipfile

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.transcription.aligning.texts import read_lines
from tests.transcription.aligning.support import SAID, table, talk

LINES = ["Dobrý den, přátelé.", "Sedm a dvě."]
WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
OFFICE = "urn:oasis:names:tc:opendocument:xmlns"
PAGE = """<html xmlns="http://www.w3.org/1999/xhtml"><head><title>Kniha</title>
<style>p {}</style></head><body><p><b>D</b>obrý den,
   přátelé.</p><!-- nic --><div>Sedm <del>ne </del>a dv&#283;.</div></body></html>"""
ARCHIVES = {
    "docx": {
        "[Content_Types].xml": "<Types/>",
        "word/document.xml": f"""<w:document xmlns:w="{WORD}"><w:body><w:p><w:r><w:t>Dob</w:t></w:r>
            <w:r><w:t>rý den, přátelé.</w:t></w:r><w:r><w:rPr><w:strike/></w:rPr><w:t>ne</w:t></w:r>
            </w:p><w:p/><w:tbl><w:tr><w:tc><w:p><w:r><w:t>Sedm a dvě.</w:t></w:r></w:p></w:tc>
            </w:tr></w:tbl></w:body></w:document>""",
    },
    "odt": {
        "mimetype": "application/vnd.oasis.opendocument.text",
        "content.xml": f"""<office:document-content xmlns:office="{OFFICE}:office:1.0"
            xmlns:text="{OFFICE}:text:1.0"><office:body><office:text>
            <text:p>Dobrý den, přátelé.<text:note
            text:id="n" text:note-class="footnote"><text:note-citation>1</text:note-citation>
            <text:note-body><text:p>Pod čarou</text:p></text:note-body></text:note></text:p>
            <text:list><text:list-item><text:p>Sedm a dvě.</text:p></text:list-item></text:list>
            </office:text></office:body></office:document-content>""",
    },
    "epub": {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": f"""<container xmlns="{OFFICE}:container">
            <rootfiles><rootfile full-path="book.opf"/></rootfiles></container>""",
        "book.opf": """<package xmlns="http://www.idpf.org/2007/opf"><manifest>
            <item id="a" href="a.xhtml" media-type="application/xhtml+xml"/>
            <item id="b" href="b.xhtml" media-type="application/xhtml+xml"/></manifest>
            <spine><itemref idref="b"/><itemref idref="a"/></spine></package>""",
        "a.xhtml": f"<html><body><p>{LINES[1]}</p></body></html>",
        "b.xhtml": f"<html><body><p>{LINES[0]}</p></body></html>",
    },
}


def archive(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_document_gives_its_paragraphs(tmp_path, kind):
    assert read_lines(archive(tmp_path / f"book.{kind}", ARCHIVES[kind])) == LINES


@pytest.mark.parametrize("name", ["book.html", "book.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "windows-1250"])
def test_a_page_gives_its_paragraphs_in_its_own_encoding(tmp_path, name, encoding):
    page = PAGE.replace("<head>", f'<head><meta charset="{encoding}">')
    (tmp_path / name).write_text(page, encoding)
    assert read_lines(tmp_path / name) == LINES


def test_rtf_is_read_in_its_code_page(tmp_path):
    rtf = r"{\rtf1\ansi\ansicpg1250 {\b Dobr\'fd} den, p\'f8\'e1tel\'e9.\par Sedm a dv\u283?.\par}"
    (tmp_path / "book.rtf").write_text(rtf)
    assert read_lines(tmp_path / "book.rtf") == LINES


def test_what_cannot_be_read_is_named(tmp_path):
    (tmp_path / "book.pdf").write_bytes(b"%PDF-1.7\n\xff")
    whole = archive(tmp_path / "cut.docx", ARCHIVES["docx"]).read_bytes()
    (tmp_path / "cut.docx").write_bytes(whole[:200])
    archive(tmp_path / "texts.zip", {"a.txt": SAID})
    for name in ("book.pdf", "cut.docx", "texts.zip"):
        with pytest.raises(InputError, match=f"{name} .*plain text"):
            read_lines(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "head", "mark"), [("a.srt", "", ","), ("a.vtt", "WEBVTT\n\n", ".")]
)
def test_subtitles_give_their_words_and_speakers(align, tmp_path, name, head, mark):
    cues = [f"<v Ana><i>{SAID}</i>", r"{\an8}Please call\Nthe office.", f"BO: {SAID}", f"♪ {SAID}"]
    times = (f"00:01:0{n}{mark}000 --> 00:01:0{n}{mark}900" for n in range(4))
    content = "".join(f"{n}\n{next(times)}\n{cue}\n\n" for n, cue in enumerate(cues, 1))
    (text := tmp_path / name).write_text(head + content, "utf-8")
    audio, _ = talk(tmp_path / "talk.wav", "")
    align(audio, "--text", text, "--output_dir", tmp_path)
    found = [(row["speaker"], row["transcript"]) for row in table(tmp_path / "talk.csv")]
    assert found == [(speaker, SAID) for speaker in ("Ana", "Ana", "BO", "BO")]
    assert not table(tmp_path / "talk.left-out.tsv")

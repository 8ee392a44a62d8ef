import pytest

from deepspeech_pt import InputError
from deepspeech_pt.text.rules import read_replacements


@pytest.mark.parametrize(
    "text",
    [
        '7 -> seven\n% -> " per cent"\nuh ->\n',
        'old -> new\n7 -> seven\n  # note\n% -> " per cent"\nuh ->\n',
        'From\tTo\n7\tseven\n\t\n%\t" per cent"\nuh\t\n',
        'Find;Replace with\n7;seven\n;\n%;" per cent"\nuh;\n',
        'sep=;\nMy rules;;\nNote ; New ; Old\n;seven ; 7\nunit;" per cent";%\n;;uh\n',
        '"7","seven"\n"%"," per cent"\n"uh",""\n',
    ],
)
def test_rules_read_the_same_however_they_were_saved(tmp_path, text):
    (path := tmp_path / "rules.txt").write_text(text)
    assert read_replacements(path) == (("7", "seven"), ("%", " per cent"), ("uh", ""))


@pytest.mark.parametrize("second", ["no arrow", "c,d", "a -> c", " -> b"])
def test_a_faulty_rule_is_named_by_its_line(tmp_path, second):
    (path := tmp_path / "rules.txt").write_text(f"a -> b\n{second}\n")
    with pytest.raises(InputError, match=r"rules\.txt, line 2: "):
        read_replacements(path)

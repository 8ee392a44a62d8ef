"""Reads the tiers of ELAN and Praat files.

praatio drops the sign of a time and takes a cut-off TextGrid for a whole one, and pympi-ling orders
words as the file does, so both are read here.
"""

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.importers.fingerprints import DIGEST, HEADING, Fingerprint, parsed
from deepspeech_pt.text.files import read_text, using_encoding

# Praat reads only free-standing numbers and strings, which makes its long and short forms alike.
_PRAAT_VALUE = re.compile(
    r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])(-?\d+\.?\d*(?:[eE][-+]?\d+)?)(?!\S)'
)


# Praat shows \sh as ʃ. Each entry is the two characters after the backslash, then the letter.
_TRIGRAPH_TABLE = r"""
    !d¡ "l“ "r” '1ˈ '2ˌ '^́ 'a' +v̟ --– -^̄ -v̠ .c· .fˑ 0^̊ 0v̥ 3v̹ 9+ע 9-ʢ 9eʕ :^̈ :fː :v̤ <<«
    >>» ?+א ?-ʡ ?d¿ ?gʔ A"Ä A'Á A;Ą A^Â A`À AeÆ AlΑ AoÅ A~Ã B+ב BeΒ C%ץ C'Ć C+צ C,Ç C<Č CiΧ D+ד
    D-Đ D<Ď DeΔ Dv̻ E"Ë E'É E;Ę E<Ě E^Ê E`È EpΕ EtΗ FIﬁ FLﬂ FiΦ G+ג G<Ǧ G^ʛ GaΓ H+ה I"Ï I'Í I^Î
    I`Ì IoΙ J+י K%ך K+כ KaΚ L+ל L/Ł LaΛ M%ם M+מ MuΜ N%ן N'Ń N+נ N<Ň N^̆ NuΝ Nv̪ N~Ñ O"Ö O'Ó O.ʘ
    O/Ø O:Ő O^Ô O`Ò Oeɶ OmΩ OnΟ O~Õ P%ף P+פ PiΠ PsΨ Q+ק R+ר R<Ř RoΡ S'Ś S+ס S<Š SiΣ T(̘ T)̙ T+ת
    T<Ť T^̝ TaΤ TeΘ ThÞ Tv̞ U"Ü U'Ú U:Ű U^Û U`Ù UoŮ UpΥ Uv̺ V+ו W+ש X+ח XiΞ Y"Ÿ Y'Ý Y+ט Z!Ż Z'Ź
    Z+ז Z<Ž ZeΖ [f[ ]f] ^9ˁ ^?ˀ ^Gᶭ ^Hʱ ^Mᵚ ^Nᵑ ^Yᶣ ^^̂ ^fᶠ ^gˠ ^hʰ ^jʲ ^lˡ ^mᵐ ^nⁿ ^sˢ ^wʷ ^xˣ
    ^yʸ _u‿ `^̀ a"ä a'á a;ą a^â a_ª a`à abɒ aeæ alα aoå apʼ asɑ atɐ ayɒ a~ã b^ɓ bcʙ beβ bfβ bs\
    c'ć c,ç c<č cEֵ ccɕ cfχ ciχ cn̚ ctɔ cv̜ d-đ d.ɖ d<ď d^ɗ deδ dhð dqּ e"ë e'é e-ɘ e;ę e<ě e^ê
    e`è efɛ epε erɜ etη f.ɽ f2ϕ fdƒ ffɸ fhɾ fiφ g<ǧ g^ɠ gaγ gcɢ gfɣ gsɡ h-ħ hIִ hOֹ h^ɦ hcʜ hjɧ
    hr˞ hsʊ htɥ i"ï i'í i-ɨ i^î i`ì icɪ idɿ ioι irʅ j-ɟ j^ʄ jcʝ kaκ kbɞ l-ɬ l.ɭ l/ł laλ lcʟ li͡
    lzɮ l~ɫ mjɱ mlɰ mtɯ muμ n'ń n.ɳ n<ň ncɴ ngŋ njɲ nuν nv̯ n~ñ o"ö o'ó o-ɵ o/ø o2ϖ o:ő o^ô o_º
    o`ò oeœ omω onο o~õ pAַ piπ psψ qAָ qUֻ r.ɻ r<ř rcʀ rhɤ riʁ rlɺ roρ rtɹ s'ś s.ʂ s2ς s<š sEֶ
    sUוּ shʃ siσ srɚ ssß swə t.ʈ t2ϑ t<ť tSʧ taτ teθ tfθ thþ tsʦ u"ü u'ú u-ʉ u:ű u^û u`ù un_ uoů
    upυ vOוֹ v^̌ vsʋ vtʌ wtʍ xiξ y"ÿ y'ý ycʏ ytʎ z!ż z'ź z.ʐ z<ž zcʑ zeζ zhʒ |-ǂ |1ǀ |2ǁ |f| |v̩
    ~<̴ ~^̃ ~v̰
"""
_TRIGRAPHS = {f"\\{entry[:2]}": entry[2] for entry in _TRIGRAPH_TABLE.split()}
# XML's, and the comment with which Transcriber starts an STM file.
_DECLARATION = re.compile(rb"""(?:<\?xml|;; Transcriber).*\bencoding[= '"]+([\w-]+)""")
_MAX_DEPTH = 100  # of ELAN's references, which could form a circle


class Annotation(NamedTuple):
    line: int  # in XML, the annotation's number
    start: float  # seconds; NaN if unknown
    end: float
    text: str
    tier: str = ""
    speaker: str | None = None
    channel: int | None = None  # from 0, if the recording has several
    doubt: str = ""  # why the text is not what the audio says


class Medium(NamedTuple):
    name: str  # a path or URL
    origin: float = 0.0  # the second in it from which the annotations' times count
    relative: str = ""
    is_video: bool = False


class AnnotationFile(NamedTuple):
    annotations: list[Annotation]
    tiers: Sequence[str] = ()  # also the empty ones
    media: Sequence[Medium] = ()
    draft: Sequence[Fingerprint] = ()  # of the lines that a model wrote

    @property
    def filled_tiers(self) -> list[str]:
        return list(dict.fromkeys(a.tier for a in self.annotations if a.tier and a.text.strip()))


def medium_named(name: str) -> Medium:
    """For formats that name a recording with or without its suffix."""
    return Medium(name if PureWindowsPath(name).suffix.lower() in AUDIO_SUFFIXES else f"{name}.wav")


def in_declared_encoding(path: Path) -> AbstractContextManager[None]:
    """The one that a file's first line names, in place of --encoding."""
    declared = None
    with suppress(OSError, LookupError), path.open("rb") as file:
        if match := _DECLARATION.match(file.readline(1024)):
            declared = codecs.lookup(match[1].decode()).name
    return using_encoding(None if declared == "utf-8" else declared)


def read_xml(path: Path, program: str) -> Element:
    with in_declared_encoding(path):
        text = read_text(path)
    try:
        return ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} is no whole {program} file ({error}). Save it again.") from None


def read_textgrid(path: Path) -> AnnotationFile:
    values, line = _praat_values(read_text(path)), 1
    annotations, names = [], []

    def take(is_text: bool) -> str:
        nonlocal line
        line, text, number = next(values, (line, None, None))
        if (value := text if is_text else number) is None:
            raise ValueError
        return value

    try:
        if not take(True).startswith("ooTextFile") or take(True) != "TextGrid":
            raise ValueError
        *_, tiers = (take(False) for _ in range(3))
        for _ in range(int(tiers)):
            kind, tier = take(True), _as_shown(take(True))
            names += [tier] if kind == "IntervalTier" else []
            *_, count = (take(False) for _ in range(3))
            for _ in range(int(count)):
                times = [float(take(False)) for _ in range(2 if kind == "IntervalTier" else 1)]
                if (text := take(True)) and kind == "IntervalTier":
                    annotations.append(Annotation(line, times[0], times[1], _as_shown(text), tier))
        if next(values, None):  # a count was too low
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path}, line {line}: this is no whole TextGrid. Save it from Praat as a text file."
        ) from None
    if odd := next((each for each in annotations if "\\" in each.text), None):
        warn(
            f"{path}, line {odd.line}: {odd.text[:40]!r} has an unknown backslash "
            "trigraph. Convert it to Unicode in Praat."
        )
    # A TextGrid has no place for notes, so a draft's fingerprints are a tier.
    own = {a.tier for a in annotations if a.tier.startswith("draft") and DIGEST.fullmatch(a.text)}
    draft = [
        Fingerprint(*a[1:4]) for a in annotations if a.tier in own and DIGEST.fullmatch(a.text)
    ]
    annotations = [each for each in annotations if each.tier not in own]
    return AnnotationFile(annotations, [name for name in names if name not in own], draft=draft)


def _as_shown(text: str) -> str:
    return re.sub(r"\\[^\\]{2}", lambda m: _TRIGRAPHS.get(m[0], m[0]), text.replace('""', '"'))


def _praat_values(text: str) -> Iterator[tuple[int, str | None, str | None]]:
    line, position = 1, 0
    for match in _PRAAT_VALUE.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        if match.lastindex:
            yield line, match[1], match[2]


def read_elan(path: Path) -> AnnotationFile:
    document = read_xml(path, "ELAN")
    try:
        media = [
            Medium(
                link.get("MEDIA_URL") or link.get("RELATIVE_MEDIA_URL", ""),
                float(link.get("TIME_ORIGIN") or 0) / 1000,
                link.get("RELATIVE_MEDIA_URL", ""),
                link.get("MIME_TYPE", "").startswith("video"),
            )
            for link in document.iter("MEDIA_DESCRIPTOR")
        ]
        tiers = _ElanTiers(document)
        annotations = [each for name in tiers.by_name for each in tiers.annotations(name)]
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} is no whole ELAN file ({error}). Save it again.") from None
    notes = document.iterfind(f"HEADER/PROPERTY[@NAME='{HEADING}']")
    draft = parsed(" ".join(each.text or "" for each in notes))
    return AnnotationFile(annotations, list(tiers.by_name), [m for m in media if m.name], draft)


class _ElanTiers:
    """Words without times of their own are joined, and take those of what they subdivide."""

    def __init__(self, document: Element) -> None:
        self.by_name = {tier.get("TIER_ID", ""): tier for tier in document.iter("TIER")}
        self._times = {
            slot.get("TIME_SLOT_ID"): float(slot.get("TIME_VALUE", "nan")) / 1000
            for slot in document.iter("TIME_SLOT")
        }
        items = document.findall("TIER/ANNOTATION/*")
        self._by_id = {item.get("ANNOTATION_ID", ""): item for item in items}
        self._numbers = {item: number for number, item in enumerate(items, 1)}
        self._rank: dict[Element, int] = {}  # among the items that share a parent or a run
        self._run: dict[Element, tuple[Element, Element]] = {}  # its first and last item
        for tier in self.by_name.values():
            self._order_references(tier)
            self._join_untimed(tier)

    def annotations(self, name: str) -> Iterator[Annotation]:
        groups = defaultdict(list)
        for item in self.by_name[name].iterfind("ANNOTATION/*"):
            path = [item]
            while len(path) < _MAX_DEPTH and path[0].get("ANNOTATION_REF") in self._by_id:
                path.insert(0, self._by_id[path[0].attrib["ANNOTATION_REF"]])
            order = [self._rank.get(step, self._numbers[step]) for step in path]
            run = self._run.get(path[0], (path[0], path[0]))
            groups[run].append((order, self._numbers[item], item.findtext("ANNOTATION_VALUE", "")))
        speaker = self._participant(name)
        for (first, last), words in groups.items():
            text = " ".join(word for _, _, word in sorted(words))
            yield Annotation(
                words[0][1], self._time(first, 1), self._time(last, 2), text, name, speaker
            )

    def _time(self, item: Element, side: int) -> float:
        return self._times.get(item.get(f"TIME_SLOT_REF{side}"), math.nan)

    def _participant(self, name: str) -> str | None:
        for _ in range(_MAX_DEPTH):
            if (tier := self.by_name.get(name)) is None:
                break
            if participant := tier.get("PARTICIPANT", "").strip():
                return participant
            name = tier.get("PARENT_REF", "")
        return None

    def _order_references(self, tier: Element) -> None:
        items = tier.findall("ANNOTATION/REF_ANNOTATION")
        after = {item.get("PREVIOUS_ANNOTATION"): item for item in items}
        for first in items:
            item = None if first.get("PREVIOUS_ANNOTATION") in self._by_id else first
            while item is not None and item not in self._rank:
                self._rank[item] = len(self._rank)
                item = after.get(item.get("ANNOTATION_ID", ""))

    def _join_untimed(self, tier: Element) -> None:
        """Neighbours in a subdivision share a time slot. A run ends where its parent does."""
        items = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
        parent = self.by_name.get(tier.get("PARENT_REF", ""), Element("TIER"))
        parent_ends = {self._time(item, 2) for item in parent.iter("ALIGNABLE_ANNOTATION")}
        starting_at = {item.get("TIME_SLOT_REF1"): item for item in items}
        seen: set[Element] = set()
        timed = [item for item in items if not math.isnan(self._time(item, 1))]
        for first in sorted(timed, key=lambda item: self._time(item, 1)):
            run: list[Element] = []
            item: Element | None = first
            while item is not None and item not in seen:
                seen.add(item)
                run.append(item)
                end = self._time(item, 2)
                is_last = not math.isnan(end) and (end in parent_ends or not parent_ends)
                item = None if is_last else starting_at.get(item.get("TIME_SLOT_REF2"))
            if any(math.isnan(self._time(each, 2)) for each in run):
                self._run |= dict.fromkeys(run, (run[0], run[-1]))
                self._rank |= {each: len(self._rank) + n for n, each in enumerate(run)}

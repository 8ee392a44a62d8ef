import io
import re
import shlex
import tarfile
import zipfile


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname, content = tarfile.SYMTYPE, str(content), b""
            archive.addfile(entry, io.BytesIO(content))
    return path


def spans(rows):
    return [(row["transcript"], float(row["offset"]), float(row["duration"])) for row in rows]


def srt(*texts):
    """A cue a second."""
    return "".join(
        f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n\n"
        for n, text in enumerate(texts)
    )


def chosen_flags(message, flag):
    """What an error offers for a flag, as a shell would pass it."""
    return shlex.split(re.search(rf"Choose with {flag} (.*?)(,|\.$|\. )", message, re.M)[1])[::2]

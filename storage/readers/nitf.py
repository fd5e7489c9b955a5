"""Read the New York Times Annotated Corpus: NITF articles, alone or in tar archives, without unpacking to disk."""

import tarfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from lxml import etree

from dsre.storage.readers.dates import parse_date
from dsre.storage.readers.documents import Document, paragraphs_of_lines
from dsre.storage.readers.drops import Drops
from dsre.storage.readers.files import decompressed, format_suffix, unpacked
from dsre.storage.readers.limits import DEEPEST_ARCHIVE, LONGEST_RECORD, Expansion, too_long
from dsre_model.errors import DsreError

ARCHIVES = {".tar", ".tgz", ".tbz2", ".txz"}

_PARSER = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True)


class _NotAnArticle(Exception):
    """This is raised for a file that is skipped. The message is the reason in the report."""


class _Member(tarfile.TarInfo):
    """This refuses a damaged header, which tarfile takes for the archive's end, and a name too long to hold."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Self:
        try:
            member = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError(f"it is cut off, damaged or no tar archive ({error})") from error
        if not 0 <= member.size <= (member.size if member.isfile() else LONGEST_RECORD):
            raise tarfile.ReadError("a header is damaged")
        return member


def read_nitf(name: str, path: Path, drops: Drops) -> Iterator[Document]:
    """Yield the articles of an XML file or of a tar archive."""
    with unpacked(path) as (plain, expansion):
        if format_suffix(path) not in ARCHIVES:
            try:
                yield _article(name, plain)
            except _NotAnArticle as reason:
                drops.add(str(reason), name)
            return
        count = 0
        for document in _archive(name, plain, expansion, 1, drops):
            count += 1
            yield document
    if not count:
        raise DsreError(f"{path} holds no NITF article.\nIf it holds text files, unpack it and give the folder.")


def _archive(name: str, stream: IO[bytes], expansion: Expansion, depth: int, drops: Drops) -> Iterator[Document]:
    if depth > DEEPEST_ARCHIVE:
        raise DsreError(f"{name}: archives are nested more than {DEEPEST_ARCHIVE} deep.\nUnpack the outer one.")
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_Member, errors="replace") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            inner = PurePosixPath(member.name)
            if not member.isfile() or inner.name.startswith("."):
                continue
            place, suffix = f"{name}, {member.name}", format_suffix(inner)
            content: Any = archive.extractfile(member)
            if member.issparse():
                expansion.add(member.size)
            try:
                if suffix not in (".xml", *ARCHIVES):
                    raise _NotAnArticle("files that are no NITF article")
                with decompressed(content, expansion) as plain:
                    if suffix in ARCHIVES:
                        yield from _archive(place, plain, expansion, depth + 1, drops)
                    else:
                        yield _article(place, plain)
            except _NotAnArticle as reason:
                drops.add(str(reason), place)
    while stream.read(1 << 20):  # the checksum comes last
        pass


def _article(place: str, stream: IO[bytes]) -> Document:
    """Parse an article, with each <p> as a paragraph.

    The lead paragraph is left out, since the full text repeats it.
    """
    data = b""
    while more := stream.read(max(1 << 16, len(data))):
        data += more
        if len(data) > LONGEST_RECORD:
            raise too_long(place, "the article")
    try:
        root = etree.fromstring(data.lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise _NotAnArticle("XML files that are not well-formed") from error
    if (declarations := root.getroottree().docinfo.internalDTD) is not None and declarations.entities():
        raise _NotAnArticle("XML files that declare entities")
    if root.tag.rpartition("}")[2] != "nitf":
        raise _NotAnArticle("files that are no NITF article")
    blocks = (block for block in root.iter("{*}block") if block.get("class") == "full_text")
    texts = ["".join(p.itertext()).replace("\n", " ") for block in blocks for p in block.iter("{*}p")]
    lines = ((0, f"{text}\n") for text in texts)
    return Document(
        _attribute(root, "doc-id", "id-string") or place, _day(root), place, paragraphs_of_lines(lines, True)
    )


def _attribute(root: Any, element: str, name: str) -> str:
    return next((found.get(name, "") for found in root.iter(f"{{*}}{element}")), "")


def _day(root: Any) -> date | None:
    if not (written := _attribute(root, "pubdata", "date.publication")):
        metas = {meta.get("name"): meta.get("content", "") for meta in root.iter("{*}meta")}
        written = "-".join(metas.get(f"publication_{part}", "") for part in ("year", "month", "day_of_month"))
    try:
        return parse_date(written)
    except ValueError:
        return None

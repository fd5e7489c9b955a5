"""Reading a few documents in memory, with a KB and an NER that a test spells out."""

import re
from functools import cache

import polars as pl

from dsre.storage.readers.documents import Document, paragraphs_of_text
from dsre.storage.readers.kb import ENTITY_TABLE
from dsre.tasks.config.schema import Reading
from dsre.tasks.data.mentions import SENTENCES, unnested
from dsre.tasks.data.splits import both_ways
from dsre.tasks.text import reader
from dsre.tasks.text.language import Tokeniser
from dsre.tasks.text.names import name_table, with_neighbours
from dsre.tasks.text.sections import sections_of
from dsre.tasks.text.tally import Tally
from dsre_model.schema import PAIR, Name

reader.Tokeniser = cache(Tokeniser)  # spaCy takes a while to build one


def recogniser(types):
    """An NER that finds these names, the longest first."""
    pattern = re.compile("|".join(rf"\b{re.escape(name)}(?!\w)" for name in sorted(types, key=len, reverse=True)))
    return lambda texts: [[Name(*match.span(), types[match[0]]) for match in pattern.finditer(text)] for text in texts]


def read(texts, kb=(), ner=None, pairs=(), title=None, spans=None, prefilter=False, **settings):
    """Return the documents and the mentions. `kb` has rows of id, name, aliases and type."""
    names = name_table(pl.DataFrame(list(kb), ENTITY_TABLE, orient="row"))
    names = with_neighbours(names, both_ways(pl.DataFrame(list(pairs), dict.fromkeys(PAIR, pl.String), orient="row")))
    reading = Reading(**({"ner": ["test"], "short_forms": True} if ner else {}) | settings)
    sections = [
        section
        for number, text in enumerate([texts] if isinstance(texts, str) else texts)
        for section in sections_of(Document(str(number), None, "", paragraphs_of_text(text, False), title, spans))
    ]
    documents, recognisers = [], [recogniser(ner)] if ner else []
    parts = reader.MentionReader(names, reading).sentences(sections, Tally(), recognisers, documents.append, prefilter)
    mentions = [unnested(part) for part in parts] or [unnested(pl.DataFrame(SENTENCES.empty_table()))]
    return pl.concat(documents) if documents else None, pl.concat(mentions)


def linked(text, **options):
    """Return each span as it is written, with its entity's id."""
    (document,) = read(text, **options)[0].to_dicts()
    return [(document["text"][span["start"] : span["end"]], span["id"]) for span in document["spans"]]

"""The baseline for alignment: spaCy's tokenizer, sentencizer and PhraseMatcher over a whole corpus, as they come.

python benchmarks/plain_spacy.py dsre.toml
"""

import json
import sys
import time
from pathlib import Path

from dsre.storage.readers.corpus import CorpusFormat, read_documents
from dsre.storage.readers.drops import Drops
from dsre.storage.readers.kb import read_entities, read_facts
from dsre.tasks.config.loading import load_config
from dsre.tasks.config.schema import DataSettings


def plain_spacy(config: Path) -> dict[str, float]:
    """It only finds the names: it pairs, labels and writes nothing. Call it in a new process, as it imports spaCy."""
    data = load_config(config).data
    started, cpu_started = time.perf_counter(), time.process_time()
    import spacy
    from spacy.matcher import PhraseMatcher

    nlp = spacy.blank(data.language)
    nlp.add_pipe("sentencizer")
    matcher = PhraseMatcher(nlp.vocab, attr="LOWER")
    matcher.add("name", list(nlp.tokenizer.pipe(_names(data))))
    ready = time.perf_counter()

    form = CorpusFormat(data.encodings("corpus")["corpus"], data.columns.get("corpus", {}), data.date_format)
    texts = (
        paragraph.text
        for name, path in (data.corpus or {}).items()
        for document in read_documents(name, path, form, Drops())
        for paragraph in document.paragraphs
    )
    characters = matches = 0
    for doc in nlp.pipe(texts):
        characters += doc[-1].idx + len(doc[-1])
        matches += len(matcher(doc))
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        "setup_seconds": ready - started,
        "characters": characters,
        "matches": matches,
    }


def _names(data: DataSettings) -> list[str]:
    encodings = data.encodings("kb", "entities")
    if data.entities:
        entities = read_entities(data.entities, encodings["entities"], data.columns.get("entities", {}), "|")
        return sorted({*entities["name"], *entities["aliases"].explode().drop_nulls()})
    assert data.kb, "a corpus comes with a KB"
    facts = read_facts(data.kb, encodings["kb"], data.columns.get("kb", {}))
    return sorted({*facts["head_id"], *facts["tail_id"]})


if __name__ == "__main__":
    print(json.dumps(plain_spacy(Path(sys.argv[1]))))

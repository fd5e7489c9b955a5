"""Time the reading of a corpus with each kind of NER, on one core.

usage: python benchmarks/reading.py CONFIG MODEL [--pipeline en_core_web_sm]

MODEL is a model's folder. Its tagger is timed too if it has one, and last its whole extraction.
"""

import argparse
import os
import time
from dataclasses import replace
from pathlib import Path

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"], "1")

from dsre.flows.data_steps import corpus_options
from dsre.tasks.config.loading import load_config
from dsre.tasks.config.schema import LEARN, NER_TYPES, spacy_folder
from dsre.tasks.serving import load
from dsre.tasks.text.reader import MentionReader, batches
from dsre.tasks.text.recogniser import load_recognisers
from dsre.tasks.text.sections import read_sections
from dsre.tasks.text.tally import Tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pipeline", default="en_core_web_sm")
    arguments = parser.parse_args()
    config, extractor = load_config(arguments.config), load(arguments.model)
    sections = next(batches(read_sections(config.data.corpus, **corpus_options(config), tally=Tally())))
    size = sum(section.size for section in sections)
    plain = replace(extractor.reading, ner=(), short_forms=False, values=())
    linking = replace(plain, short_forms=True, ner=[LEARN], ner_types=NER_TYPES)
    kinds = {
        "the KB's names": (plain, []),
        "with dates and numbers": (replace(plain, values=["date", "number"]), []),
        "with short forms": (replace(plain, short_forms=True), []),
        arguments.pipeline: (linking, load_recognisers(spacy_folder(arguments.pipeline), linking, None)),
    } | ({LEARN: (linking, extractor.taggers)} if extractor.taggers else {})
    for name, (reading, recognisers) in kinds.items():
        reader = MentionReader(extractor.names, reading)
        list(reader.sentences(sections[:5], Tally(), recognisers))  # so that no import is timed
        started = time.perf_counter()
        list(reader.sentences(sections, Tally(), recognisers))
        print(f"{name:<24}{size / (time.perf_counter() - started):>12,.0f} characters/s")
    started = time.perf_counter()
    extractor.facts_in(sections, 0.5, 3)
    print(f"{'the whole extraction':<24}{size / (time.perf_counter() - started):>12,.0f} characters/s")


if __name__ == "__main__":
    main()

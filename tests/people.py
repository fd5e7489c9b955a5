"""A small project about invented people, whose KB has dates and a symmetric relation, and lacks half of the names."""

import json
import random
from datetime import date, timedelta
from itertools import product

import spacy

FIRST = ["Mira", "Jan", "Otto", "Edda", "Piet", "Lena", "Ivo", "Runa", "Teo", "Alma", "Finn", "Nora"]
LAST = [a + b for a, b in product(["Vos", "Kel", "Mar", "Ost", "Bren", "Hal"], ["sen", "der", "ling", "wick", "by"])]
TOWNS = [a + b for a, b in product(["Tar", "Wel", "Dun", "Ash"], ["now", "ford", "holm", "mere"])]
KNOWN = 180  # of the people


def write_people(folder):
    """Write the inputs, an NER, and new text with its true facts. Return the config's [data]."""
    rng = random.Random(0)
    people = [f"{first} {last}" for first, last in product(FIRST, LAST)]
    rng.shuffle(people)
    facts, rows = [], []
    for number, person in enumerate(people):
        day, (town, other), surname = (
            date(1900, 1, 1) + timedelta(rng.randrange(30_000)),
            rng.sample(TOWNS, 2),
            person.split()[1],
        )
        written = rng.choice([f"{day.day} {day:%B %Y}", f"{day:%B} {day.day}, {day.year}"])
        text = f"{person} was born on {written}. {surname} is a native of {town}."
        text += f" In {day.year + 30} {surname} saw {other}."
        own = [(person, "birth_date", day.isoformat()), (person, "born_in", town)]
        if number % 2 and surname not in people[number - 1]:
            text += f" {person} married {people[number - 1]}."
            head, tail = rng.sample(people[number - 1 : number + 1], 2)
            own.append((head, "spouse", tail))
        facts.append(own)
        rows.append(json.dumps({"id": f"d{number}", "text": text}))

    def table(name, header, lines):
        (folder / name).write_text("".join("\t".join(line) + "\n" for line in [header.split(), *lines]))

    table("kb.tsv", "head relation tail", [fact for own in facts[:KNOWN] for fact in own])
    entities = [(name, name, "human") for name in people[:KNOWN]] + [(name, name, "town") for name in TOWNS]
    table("entities.tsv", "id name type", entities)
    gold = [fact for own in facts[300:] for fact in own]
    table("gold.tsv", "head relation tail", gold + [fact[::-1] for fact in gold if fact[1] == "spouse"])
    (folder / "corpus.jsonl").write_text("\n".join(rows[:300]))
    (folder / "new.jsonl").write_text("\n".join(rows[300:]))
    nlp = spacy.blank("en")
    patterns = [{"label": "PERSON", "pattern": [{"TEXT": {"IN": FIRST}}, {"TEXT": {"IN": LAST}}]}]
    nlp.add_pipe("entity_ruler").add_patterns([*patterns, *({"label": "GPE", "pattern": town} for town in TOWNS)])
    nlp.to_disk(folder / "ner")
    return {"kb": "kb.tsv", "entities": "entities.tsv", "corpus": "corpus.jsonl"}

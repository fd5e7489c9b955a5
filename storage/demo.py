"""Generate the synthetic demo: an invented world, an incomplete KB of it, and articles about it.

It has the troubles of real data. Many sentences about a related pair say nothing of the relation, most pairs are
unrelated, some sentences only seem to state a fact, and relations overlap: a founder usually works for the company.
"""

import json
import random
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

NAME = "synthetic demo"

# The relation's head and tail types, and sentences that state it.
_RELATIONS = {
    "born_in": ("person", "city", "{h} was born in {t}|{h}, a native of {t}, won a prize|{t} is the birthplace of {h}"),
    "lives_in": ("person", "city", "{h} lives in {t}|{h} has settled in {t}|{t} is home to {h}|{h} of {t} spoke first"),
    "works_for": ("person", "company", "{h} works for {t}|{t} hired {h}|{h}, an engineer at {t}, declined to comment"),
    "founded": ("person", "company", "{h} founded {t}|{t} was started by {h}|{h} built {t} from nothing"),
    "married_to": ("person", "person", "{h} married {t}|{h} and {t} held their wedding|{h} is the spouse of {t}"),
    "parent_of": ("person", "person", "{h} raised {t}|{t} is the eldest child of {h}|{t} was born to {h}"),
    "based_in": ("company", "city", "{h} is based in {t}|{h} has its head office in {t}|the {t} firm {h} grew fast"),
    "located_in": ("city", "country", "{h} lies in {t}|{h} is a town in northern {t}|{t} governs the port of {h}"),
    "capital_of": ("city", "country", "{h} is the capital of {t}|the parliament of {t} sits in {h}"),
}
# Sentences that state no relation. Some borrow the words of one.
_NA_TEMPLATES = {
    ("person", "city"): "{h} visited {t}|{h} gave a talk in {t}|{h} never lived in {t}|a rival of {h} was born in {t}",
    ("person", "company"): "{h} criticised {t}|{t} sued {h}|{t} nearly hired {h}|a friend of {h} founded {t}",
    ("person", "person"): "{h} met {t}|{h} wrote to {t}|{h} married a cousin of {t}|{h} and {t} held a debate",
    ("company", "city"): "{h} opened a shop in {t}|a supplier of {h} is based in {t}|{t} fined {h}",
    ("city", "country"): "{h} trades with {t}|envoys of {t} came to {h}|{h} lies far from the capital of {t}",
}
_OPENINGS = ("", "", "", "last spring ", "according to {x}, ", "as {x} once noted, ", "years later, ", "it seems that ")
_ENDINGS = ("", "", "", " after the war", ", {x} said", " in {year}", ", to the surprise of {x}", " despite the floods")
_FILLERS = ("The winter was mild.", "Little else is known.", "Prices rose again.", "Nobody kept a record of it.")

_POPULATION = {"person": 1400, "company": 220, "city": 160, "country": 24}
_KB_COVERAGE = 0.9
_STATES_THE_FACT = 0.55
_MISLEADING = 0.06  # sentences that state a fact which is false
_UNRELATED_PAIRS = 3000

Fact = tuple[str, str, str]


def write_demo(folder: Path, seed: int = 0, scale: float = 1.0) -> None:
    """Write dsre.toml, the KB's two tables and the articles."""
    rng = random.Random(seed)
    names = _invent_names(rng, scale)
    facts = _invent_facts(rng, names)
    ids = {name: f"{kind}-{number}" for kind in names for number, name in enumerate(names[kind])}
    known = [(ids[head], relation, ids[tail]) for head, relation, tail in facts if rng.random() < _KB_COVERAGE]
    entities = [(ids[name], name, kind) for kind in names for name in names[kind]]
    files = {
        "triples.tsv": ["\t".join(row) for row in [("head", "relation", "tail"), *known]],
        "entities.tsv": ["\t".join(row) for row in [("id", "name", "type"), *entities]],
        "articles.jsonl": _articles(rng, _sentences(rng, names, facts, round(_UNRELATED_PAIRS * scale))),
        "dsre.toml": [
            "[data]",
            f'name = "{NAME}"',
            'kb = "triples.tsv"',
            'entities = "entities.tsv"',
            'corpus = "articles.jsonl"',
            "[train]",
            'models = ["rank-ave", "rank-att", "rank-cost", "pcnn-att", "dsre"]  # dsre-doc would need a download',
            "min_steps_per_epoch = 50  # enough for its few sentence patterns",
        ],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _invent_names(rng: random.Random, scale: float) -> dict[str, list[str]]:
    def word(syllables: int) -> str:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(syllables)).title()

    first_names = [word(2) for _ in range(60)]
    makers = {
        "person": lambda: f"{rng.choice(first_names)} {word(2)}{rng.choice(['n', 'r', 'ss', 'll'])}",
        "company": lambda: f"{word(2)}x {rng.choice(['Works', 'Labs', 'Mills', 'Freight'])}",
        "city": lambda: word(2) + rng.choice(["ford", "mouth", "by", "w Bay"]),
        "country": lambda: word(2) + "nia",
    }
    return {
        kind: list(dict.fromkeys(make() for _ in range(max(4, round(_POPULATION[kind] * scale)))))
        for kind, make in makers.items()
    }


def _invent_facts(rng: random.Random, names: dict[str, list[str]]) -> list[Fact]:
    facts: list[Fact] = []
    countries = names["country"]
    for number, city in enumerate(names["city"]):
        facts.append((city, "located_in", countries[number % len(countries)]))
        if number < len(countries):
            facts.append((city, "capital_of", countries[number]))
    for company in names["company"]:
        founder = rng.choice(names["person"])
        facts += [(company, "based_in", rng.choice(names["city"])), (founder, "founded", company)]
        if rng.random() < 0.8:
            facts.append((founder, "works_for", company))
    for person in names["person"]:
        birthplace, other = rng.choice(names["city"]), rng.choice(names["person"])
        home = birthplace if rng.random() < 0.5 else rng.choice(names["city"])
        chances = [
            (0.6, [(person, "born_in", birthplace)]),
            (0.5, [(person, "lives_in", home)]),
            (0.35, [(person, "works_for", rng.choice(names["company"]))]),
            (0.1, [(person, "married_to", other), (other, "married_to", person)]),
            (0.15, [(person, "parent_of", rng.choice(names["person"]))]),
        ]
        facts += [fact for chance, group in chances if rng.random() < chance for fact in group if fact[0] != fact[2]]
    return list(dict.fromkeys(facts))


def _sentences(rng: random.Random, names: dict[str, list[str]], facts: list[Fact], unrelated: int) -> list[str]:
    kind_of = {name: kind for kind in names for name in names[kind]}
    pairs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for head, relation, tail in facts:
        pairs[head, tail].append(relation)
    for head_kind, tail_kind in rng.choices(list(_NA_TEMPLATES), k=unrelated):
        pairs.setdefault((rng.choice(names[head_kind]), rng.choice(names[tail_kind])), [])

    sentences = []
    for (head, tail), relations in pairs.items():
        kinds = (kind_of[head], kind_of[tail])
        for _ in range(rng.choice([1, 1, 2, 3, 5] if relations else [1, 1, 1, 2])):
            if relations and rng.random() < _STATES_THE_FACT:
                templates = _RELATIONS[rng.choice(relations)][2]
            elif rng.random() < _MISLEADING:
                templates = rng.choice([stated[2] for stated in _RELATIONS.values() if stated[:2] == kinds])
            else:
                templates = _NA_TEMPLATES[kinds]
            ending = rng.choice(_ENDINGS)
            bystander = rng.choice(names["person"]) if rng.random() < 0.2 else "the mayor"
            template = (
                rng.choice(_OPENINGS if "{x}" not in ending else [""]) + rng.choice(templates.split("|")) + ending
            )
            sentence = template.format(h=head, t=tail, x=bystander, year=rng.randrange(1950, 2000))
            sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
    return sentences


def states(sentence: str, head: str, relation: str, tail: str) -> bool:
    """Tell whether a sentence of the demo really states this fact, which its distant label only guesses."""

    def fits(templates: str) -> bool:
        orders = [(head, tail), (tail, head)] if relation == "married_to" else [(head, tail)]
        filled = (each.format(h=h, t=t) for each in templates.split("|") for h, t in orders)
        return any(text.lower() in sentence.lower() for text in filled)

    return fits(_RELATIONS[relation][2]) and not fits(_NA_TEMPLATES[_RELATIONS[relation][:2]])


def _articles(rng: random.Random, sentences: list[str]) -> list[str]:
    sentences = sentences + rng.choices(_FILLERS, k=len(sentences) // 3)
    rng.shuffle(sentences)
    articles = []
    for number, start in enumerate(range(0, len(sentences), 8)):
        text = " ".join(sentences[start : start + 4]) + "\n\n" + " ".join(sentences[start + 4 : start + 8])
        day = date(2005, 1, 1) + timedelta(days=rng.randrange(3 * 365))
        articles.append(json.dumps({"id": f"article-{number}", "date": day.isoformat(), "text": text}))
    return articles

"""These are the sections of dsre.toml, except [train]. Load a `Config` through loading.py.

A stage's cache key holds the values that it takes from here, and not this file's code.
"""

import codecs
import difflib
import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dsre.storage.datasets import BENCHMARKS, OPENNRE_URL
from dsre.storage.readers.dates import parse_date
from dsre.storage.readers.files import find_files
from dsre.storage.workspace import DEFAULT_DECISIONS
from dsre_model.schema import VALUE_TYPES
from dsre_model.settings import ENGLISH_ENCODER, require

if TYPE_CHECKING:
    from dsre.tasks.config.train_section import TrainSettings

_INPUTS = (
    "kb",
    "entities",
    "corpus",
    "train",
    "val",
    "test",
    "relations",
    "vectors",
    "predictions",
    "rejected",
    "gold",
    "decisions",
)
_COLUMNS = {
    "kb": ("head", "relation", "tail"),
    "entities": ("id", "name", "aliases", "type"),
    "corpus": ("text", "id", "date", "title"),
}
_FREEBASE_TYPES = [
    "/people/person",
    "/location/country",
    "/location/citytown",
    "/organization/organization",
    "/location/location",
]

NER_TYPES = {
    **dict.fromkeys(["PERSON", "PER"], "person"),
    **dict.fromkeys(["GPE", "LOC", "FAC"], "location"),
    "ORG": "organization",
    "WORK_OF_ART": "work",
    "PRODUCT": "product",
    "EVENT": "event",
}
LEARN = "learn"  # in place of a pipeline's name, it asks for a tagger that learns from the KB's names
_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SPACY_PACKAGE = re.compile(r"[a-z]{2,3}_(core|ent|dep|sent)_(web|news|wiki|ud)_(sm|md|lg|trf)").fullmatch


@dataclass(frozen=True)
class Reading:
    """These settings decide how text becomes mentions. A model saves the ones that it was trained with."""

    language: str = "en"
    require_capital: bool = True
    paragraph_per_line: bool = False
    max_sentence_tokens: int = 1000
    max_sentence_entities: int = 30
    never_match: Sequence[str] = ()
    shared_names: str | None = None  # format 2 did not record it
    ner: Sequence[str] = ()  # LEARN, and a spaCy pipeline's package or absolute folder
    ner_types: Mapping[str, str] = field(default_factory=dict)
    short_forms: bool = False
    values: Sequence[str] = ()  # the types of value that the KB's relations have
    date_format: str | None = None

    def __post_init__(self) -> None:
        for name in ("never_match", "ner", "values"):  # JSON gives lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def pipeline(self) -> str | None:
        return next((name for name in self.ner if name != LEARN), None)

    @property
    def links_entities(self) -> bool:
        """Tell whether every sentence must be read, since there is more to find than the KB's exact names."""
        return bool(self.ner or self.short_forms or self.values)


def _file_to_be(path: Path, info: ValidationInfo) -> Path:
    path = (info.context or Path()) / path.expanduser()
    require(not path.is_dir(), f"{path} is a folder. Give one file")
    return path


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    path = _file_to_be(path, info)
    require(path.is_file(), f"{path} does not exist. Paths start from the folder of the config")
    return path


def spacy_folder(name: str) -> Path:
    """Return the folder of a spaCy pipeline, given as a package or a folder, without the slow import of spaCy."""
    folder = Path(name)
    if name.isidentifier() and (package := find_spec(name)) and package.origin:
        folder = next(Path(package.origin).parent.glob("*/config.cfg"), folder / "config.cfg").parent
    if not (folder.is_absolute() and (folder / "config.cfg").is_file()):
        if _SPACY_PACKAGE(name):
            raise ValueError(f"the spaCy pipeline {name} is not installed.\nRun: python -m spacy download {name}")
        raise ValueError(
            f'{name} is not a spaCy pipeline.\nGive "{LEARN}", a pipeline\'s folder, or a package such as '
            "en_core_web_sm, which `python -m spacy download en_core_web_sm` installs"
        )
    return folder


def recognisers(names: Sequence[str], base: Path) -> list[str]:
    """Return the values of `ner` as a model records them, with a pipeline's folder found from `base`."""
    pipelines = [name for name in names if name.lower() != LEARN]
    require(len(pipelines) < 2, f'give one spaCy pipeline at most, with or without "{LEARN}"')
    return [LEARN] * (len(pipelines) < len(names)) + [folder_or_name(name, base) for name in pipelines]


def folder_or_name(name: str, base: Path) -> str:
    """Return the absolute path of the folder that this name gives from `base`, or the name if there is none."""
    return str(folder.absolute()) if (folder := base / Path(name).expanduser()).is_dir() else name


def _encoder(name: str, info: ValidationInfo) -> str:
    return folder_or_name(name, info.context or Path())


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding. Try utf-8, cp1252 or utf-16") from None
    return codecs.lookup(name).name


def _by_input(encoding: Any) -> Any:
    """Return the encoding of each input. A single encoding applies to all of them."""
    return known_keys(encoding, _INPUTS) if isinstance(encoding, dict) else dict.fromkeys(_INPUTS, encoding)


def _corpus_files(entries: Any, info: ValidationInfo) -> dict[str, Path]:
    listed = entries if isinstance(entries, list) else [entries]
    require(bool(listed) and all(isinstance(e, str) and e for e in listed), "give a file, folder or glob, or a list")
    base, others = info.context or Path(), [path for path in info.data.values() if isinstance(path, Path)]
    verdicts = [base / DEFAULT_DECISIONS, *filter(None, [info.data.get("decisions")])]
    copies = [copy for path in verdicts for copy in path.parent.glob(f"{glob.escape(path.stem)}.[0-9]*{path.suffix}")]
    return find_files(listed, base, [*others, *verdicts, *copies])


def _dataset(name: Any, info: ValidationInfo) -> Path | str:
    """Return the folder of this name if it holds files, or else the benchmark's name."""
    require(isinstance(name, str) and bool(name.strip()), "give a benchmark's name or a folder")
    folder = (info.context or Path()) / Path(name.strip()).expanduser()
    if folder.is_dir() and any(folder.iterdir()):
        return folder
    try:
        return one_of(name.strip().lower(), BENCHMARKS, "benchmark")
    except ValueError as error:
        raise ValueError(f"{error}, or give a folder that holds the files") from None


def _web_address(url: Any) -> str:
    """Check the URL without repeating it in the message, since it may hold a password."""
    require(isinstance(url, str) and url.strip().startswith(("http://", "https://")), "give an http:// or https:// URL")
    return url.strip()


def _columns(tables: Any) -> Any:
    is_nested = isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())
    require(is_nested, 'name the input and the column, as in columns.corpus.text = "Body"')
    return {name: known_keys(table, _COLUMNS[name]) for name, table in known_keys(tables, _COLUMNS).items()}


def hyphenated(choice: Any) -> str:
    """Return a choice in its standard spelling, such as "rank-cost" for "Rank_Cost"."""
    return str(choice).strip().lower().replace("_", "-")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
InputFile = Annotated[Path, AfterValidator(_existing_file)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Day = Annotated[date, BeforeValidator(lambda value: parse_date(str(value)))]


class Section(BaseModel):
    """A section accepts its keys in any case, and answers an unknown key with the closest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known(cls, values: Any) -> Any:
        return known_keys(values, cls.model_fields) if isinstance(values, dict) else values


class DecisionSettings(Section):
    """These are the settings of [data] that a review needs."""

    decisions: Annotated[Path, AfterValidator(_file_to_be)] | None = None  # `dsre review` creates it
    encoding: Annotated[dict[str, Annotated[str, AfterValidator(_codec)]], BeforeValidator(_by_input)] = {}

    def encodings(self, *inputs: str) -> dict[str, str]:
        """Return the encoding of each of these inputs, which is UTF-8 unless the config gives another."""
        return {name: self.encoding.get(name, "utf-8") for name in inputs}


class DataSettings(DecisionSettings):
    """[data] names the input files, and says how to read them."""

    dataset: Annotated[Path | str, PlainValidator(_dataset)] | None = None
    dataset_url: Annotated[str, PlainValidator(_web_address)] = OPENNRE_URL
    name: str = Field(default="", validate_default=True)  # titles the tables and runs
    kb: InputFile | None = None
    entities: InputFile | None = None
    train: InputFile | None = None
    val: InputFile | None = None
    test: InputFile | None = None
    relations: InputFile | None = None
    vectors: InputFile | None = None
    corpus: Annotated[dict[str, Path], BeforeValidator(_corpus_files)] | None = None
    language: Annotated[str, AfterValidator(str.lower)] = "en"
    columns: Annotated[dict[str, dict[str, Text]], BeforeValidator(_columns)] = {}
    date_format: str | None = None

    @property
    def files(self) -> list[Path]:
        """Return every input file."""
        return [*(path for _, path in self if isinstance(path, Path) and path.exists()), *(self.corpus or {}).values()]

    @field_validator("name")
    @classmethod
    def _named(cls, name: str, info: ValidationInfo) -> str:
        return name or Path(info.data.get("dataset") or info.context or "").resolve().name

    @model_validator(mode="after")
    def _one_route(self) -> Self:
        routes = [self.corpus, self.dataset, self.train or self.val or self.test]
        choice = "give either `kb` and `corpus`, or `train` and `test`, or `dataset`"
        require(sum(map(bool, routes)) < 2, f"{choice}, not both")
        require(bool(self.corpus or self.dataset or (self.train and self.test)), choice)
        if self.corpus:
            require(self.kb is not None, "a `corpus` needs a `kb` to be aligned with")
            require(
                self.relations is None, "`relations` is a label map here. To choose relations, list them under [kb]"
            )
        return self


class KbSettings(Section):
    """[kb] chooses the relations, and says how to read a wide table or a Freebase dump."""

    relations: Texts = []  # an empty list keeps all
    paths: dict[Text, Annotated[Texts, Field(min_length=1, max_length=4)]] = {}
    entity_column: Text | None = None
    value_separators: Annotated[str, StringConstraints(strip_whitespace=False)] | None = None
    name_language: Text | None = None
    types: Texts = _FREEBASE_TYPES

    @model_validator(mode="after")
    def _wide_has_relations(self) -> Self:
        chosen = bool(self.relations or self.paths)
        require(chosen or not self.entity_column, "with `entity_column`, list the other columns as `relations`")
        return self


class AlignSettings(Section):
    """[align] says how to find mentions in a corpus, and how to split them into train, val and test."""

    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    val_share: Share = 0.1
    split_date: Day | None = None
    start_date: Day | None = None
    end_date: Day | None = None
    never_match: Texts = []
    shared_names: Annotated[Literal["skip", "best-known"], BeforeValidator(hyphenated)] = "skip"
    max_na_ratio: Annotated[float, Field(ge=0)] = 10.0  # NA pairs kept in train, for each related pair
    require_capital: bool = True
    paragraph_per_line: bool = False
    max_sentence_tokens: Count = 1000
    max_sentence_entities: Count = 30  # a sentence gives a mention for each ordered pair, so lists would flood the data
    ner: Annotated[Texts, AfterValidator(lambda names, info: recognisers(names, info.context or Path()))] = []
    ner_encoder: Annotated[Text, AfterValidator(_encoder)] | None = None  # by default, one for the language
    short_forms: bool | None = None  # by default, with `ner`
    ner_types: dict[Text, Text] = NER_TYPES

    @property
    def needs_dates(self) -> bool:
        return bool(self.split_date or self.start_date or self.end_date)

    @model_validator(mode="after")
    def _leaves_train(self) -> Self:
        require(self.test_share + self.val_share < 1, "test_share and val_share together must stay below 1")
        days = [day for day in (self.start_date, self.split_date, self.end_date) if day]
        require(days == sorted(days), "start_date, split_date and end_date must come in that order")
        require(LEARN in self.ner or not self.ner_encoder, f'ner_encoder has no effect without ner = "{LEARN}"')
        return self


class RelationSettings(Section):
    """[relation.NAME] states what is otherwise learnt from that relation's facts."""

    head: Texts = []  # the types that it may have
    tail: Texts = []
    symmetric: bool | None = None

    @model_validator(mode="after")
    def _no_value_as_head(self) -> Self:
        values = {name.lower() for name in (*self.head, *(self.tail if self.symmetric else ()))} & set(VALUE_TYPES)
        require(not values, f"a {min(values, default='')} is only ever a tail, of a relation that is not symmetric")
        return self


class IngestSettings(Section):
    """[ingest] says how to check and split labelled files."""

    val_share: Share = 0.1
    check_names: bool = True
    protocol: Annotated[Literal["strict", "paper"], BeforeValidator(hyphenated)] = "strict"
    max_sentence_tokens: Count = 1000


class PreprocessSettings(Section):
    """[preprocess] says how to build the vocabulary and its word vectors."""

    max_vocabulary: Count = 400_000
    word_size: Count = 50
    min_count: Count = 5
    word2vec_epochs: Count = 5


class ExtractSettings(Section):
    """[extract] says what to extract from, with which model, and which facts to keep.

    Its paths stay as typed, so that a file which is not there yet stops no training.
    """

    corpus: Texts = []
    model: Text | None = None
    out: Text = "facts.parquet"
    min_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    new_only: bool = False
    accepted: bool = False
    rejected: Texts = []
    ner: Text | None = None
    evidence: Count = 3
    gold: Text | None = None

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        require(None in (self.min_precision, self.min_confidence), "give min_precision or min_confidence, not both")
        return self


class RunSettings(Section):
    """[run] says where the stages run, which changes no result."""

    workers: Count | None = None  # by default one for each core, as far as memory allows
    dask: Text | None = None  # a scheduler's address


class Config(Section):
    """A config holds all the sections of one dsre.toml."""

    data: DataSettings
    kb: KbSettings = Field(default_factory=KbSettings)
    align: AlignSettings = Field(default_factory=AlignSettings)
    relation: dict[Text, RelationSettings] = {}
    ingest: IngestSettings = Field(default_factory=IngestSettings)
    preprocess: PreprocessSettings = Field(default_factory=PreprocessSettings)
    # Stages import this module and must not import the presets, so loading.py resolves this name.
    train: "TrainSettings" = Field(default={}, validate_default=True)
    extract: ExtractSettings = Field(default_factory=ExtractSettings)
    run: RunSettings = Field(default_factory=RunSettings)

    @property
    def reading(self) -> Reading:
        """Return how the config says to read text. The types of value to find come from the KB, later."""
        align = self.align
        shared = align.model_dump(include=set(Reading.__annotations__))
        shared["short_forms"] = bool(align.ner) if align.short_forms is None else align.short_forms
        return Reading(language=self.data.language, date_format=self.data.date_format, **shared)

    @property
    def ner_encoder(self) -> str:
        return self.align.ner_encoder or (ENGLISH_ENCODER if self.data.language == "en" else _MULTILINGUAL_ENCODER)

    @model_validator(mode="after")
    def _no_idle_section(self) -> Self:
        used, idle = ("align", "ingest") if self.data.corpus else ("ingest", "align")
        require(
            not getattr(self, idle).model_fields_set,
            f"[{idle}] has no effect on this data, which goes through {used}.\nRemove it, or use [{used}]",
        )
        require(
            used == "align" or not self.relation, "[relation] is for a `corpus`, and has no effect on labelled files"
        )
        has_kb = bool(self.data.kb or self.data.entities)
        require(has_kb or not self.kb.model_fields_set, "[kb] has no effect without a `kb` under [data]")
        return self


def known_keys(values: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """Return the values under their standard keys, and refuse a key that is unknown or given twice."""
    keys = [one_of(key.lower().replace("-", "_"), known, "setting") for key in values]
    require(len(set(keys)) == len(keys), "a setting is given twice, in two spellings. Keep one")
    return dict(zip(keys, values.values(), strict=True))


def one_of(name: str, known: Iterable[str], kind: str) -> str:
    """Return the name if it is known, or else raise an error that suggests the closest and lists them all."""
    if name not in known:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, list(known), n=1))
        raise ValueError(f"there is no {kind} called {name!r}.{hint}\nChoose from {', '.join(known)}")
    return name

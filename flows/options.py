"""The options of every command, stated once. The command line, the deployments and `launch` are all made from these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from dsre.flows.experiments import EXPERIMENTS
from dsre.storage.workspace import DEFAULT_WORKSPACE
from dsre.tasks.config.trainings import ALL_PRESETS
from dsre_model.schema import SPLITS

LastStage = Literal["full", "align", "ingest", "preprocess", "train", "evaluate", "reproduce"]
Names = str | list[str] | None


@dataclass(frozen=True)
class Flag:
    """Says how an option is typed on the command line. One without it is not an option there."""

    type: Any
    metavar: str | None = None
    names: str | None = None  # if not the option's own
    is_argument: bool = False


def _choice(choices: Iterable[str], *, several: bool) -> WithJsonSchema:
    """Return the form for a parameter that Prefect's UI should offer a list for, though any name may be typed."""
    one, text = {"type": "string", "enum": list(choices)}, {"type": "string"}
    forms = [{"type": "array", "items": one} if several else one, text]
    forms += [{"type": "array", "items": text}] if several else []
    titled = [form | {"title": title} for form, title in zip(forms, ["Choose", "Type", "Type a list"], strict=False)]
    return WithJsonSchema({"anyOf": [*titled, {"type": "null"}]})


def _help(text: str) -> Any:
    return Field(description=text)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    config: Annotated[str | None, Flag(str, "FILE"), _help("The project's config. Without it, ./dsre.toml.")] = None
    workspace: Annotated[str, Flag(str, "DIR"), _help("The folder for outputs and runs.")] = DEFAULT_WORKSPACE
    demo: Annotated[bool, _help("Where there is no config, use the synthetic demo.")] = False


_Force = Annotated[bool, Flag(bool, names="--force"), _help("Compute this stage again though it is cached.")]


class RunOptions(Options):
    models: Annotated[
        Names,
        Flag(str, "A,B"),
        _choice(ALL_PRESETS, several=True),
        _help("Presets or the config's variants, in place of its models."),
    ] = None
    experiments: Annotated[
        Names,
        Flag(list[str], is_argument=True),
        _choice(EXPERIMENTS, several=True),
        _help(f"Without it, all of {', '.join(EXPERIMENTS)}."),
    ] = None
    epochs: Annotated[int | None, Flag(int, "N"), _help("For every model, in place of the config's.")] = None
    seed: Annotated[int | None, Flag(int, "N"), _help("For every model, in place of the config's.")] = None
    seeds: Annotated[int | str | list[int] | None, Flag(str, "N,M"), _help("Train every model with each.")] = None
    predictions: Annotated[Names, Flag(list[str], "FILE"), _help("Another system's scores, to evaluate.")] = None
    force: _Force = False


class ModelOptions(Options):
    model: Annotated[
        str | None,
        Flag(str, "MODEL", "--model"),
        _choice(ALL_PRESETS, several=False),
        _help("A trained model's name, a folder, or an MLflow URI. By default the best on validation."),
    ] = None
    trust_code: Annotated[
        bool, Flag(bool, names="--trust-code"), _help("Let a model run the Python code in its folder.")
    ] = False


class ExtractOptions(ModelOptions):
    """Holds an extraction's options. What is None here comes from the config's [extract]."""

    corpus: Annotated[
        Names, Flag(list[str], is_argument=True), _help("Files, folders or globs. Without it, the config's.")
    ] = None
    out: Annotated[
        str | None,
        Flag(str, "FILE"),
        _help(".parquet, .csv, .jsonl, .html, .ttl, .nt or .neo4j.csv. {date} stands for today."),
    ] = None
    min_precision: Annotated[
        float | None, Flag(float, "P"), _help("Take the threshold that gave this precision on validation.")
    ] = None
    min_confidence: Annotated[float | None, Flag(float, "P"), _help("The threshold itself. By default 0.5.")] = None
    new_only: Annotated[
        bool | None,
        Flag(bool, names="--new-only/--all"),
        _help("Leave out the KB's facts, and those that earlier such runs reported."),
    ] = None
    accepted: Annotated[
        bool | None, Flag(bool, names="--accepted"), _help("Only the facts that were accepted in a review.")
    ] = None
    rejected: Annotated[Names, Flag(list[str], "FILE"), _help("A table of facts to leave out.")] = None
    ner: Annotated[str | None, Flag(str, "PIPELINE"), _help("A spaCy pipeline, in place of the model's own.")] = None
    gold: Annotated[str | None, Flag(str, "FILE"), _help("A table of true facts, to score the output against.")] = None
    evidence: Annotated[int | None, Flag(int, "N"), _help("The most sentences for a fact. By default 3.")] = None
    corpus_list: Annotated[str | None, _help("A JSON file that lists the corpus, for thousands of names.")] = None
    force: _Force = False


class AnnotateOptions(ModelOptions):
    out: Annotated[str, Flag(str, "FILE"), _help("The JSON Lines file to write.")] = "labels.jsonl"
    splits: Annotated[
        str | list[str], Flag(str, "A,B"), _choice(SPLITS, several=True), _help("Of train, val and test.")
    ] = "train"
    min_confidence: Annotated[float | None, Flag(float, "P"), _help("In place of each relation's own.")] = None


@dataclass(frozen=True)
class Command:
    description: str
    options: type[Options]
    unused: frozenset[str] = frozenset()  # of its options, those that mean nothing to it

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.options.model_fields if name not in self.unused]


def _up_to_stage(description: str, *own: str) -> Command:
    return Command(description, RunOptions, frozenset(RunOptions.model_fields) - {*Options.model_fields, "force", *own})


_OF_TRAINING = ("epochs", "seed", "seeds")
COMMANDS = {
    "full": _up_to_stage("Run every stage: read the data, train, evaluate and report.", "models", *_OF_TRAINING),
    "align": _up_to_stage("Label a corpus with a KB's facts."),
    "ingest": _up_to_stage("Read labelled mentions."),
    "preprocess": _up_to_stage("Turn mentions into bags and word vectors."),
    "train": _up_to_stage("Train the models.", "models", *_OF_TRAINING),
    "evaluate": _up_to_stage("Score the models on held-out facts.", "models", *_OF_TRAINING, "predictions"),
    "reproduce": _up_to_stage(
        "Make the papers' tables and figures on your data, by default with three seeds.", "experiments", *_OF_TRAINING
    ),
    "extract": Command("Find facts in a corpus, with their evidence.", ExtractOptions),
    "annotate": Command(
        "Export sentence labels for OpenNRE, without those that the model finds wrong.", AnnotateOptions
    ),
}


def declare_parameters(function: Callable[..., Any], parameters: dict[str, tuple[Any, Any]]) -> None:
    """Give a function of `**values` these keywords, each with its type and default, for Prefect or Typer to read."""
    listed = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in parameters.items()
    ]
    function.__signature__ = Signature(listed)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in listed}

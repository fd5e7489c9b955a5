"""Work out and check what a run is asked to do, before anything slow is imported or started."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from dsre.flows.experiments import DEFAULT_SEEDS, choose_experiments, variants_of
from dsre.flows.options import LastStage, Names, RunOptions
from dsre.storage.datasets import fetch, files_in
from dsre.storage.readers.freebase import is_dump
from dsre.storage.readers.vectors import check_vectors_start
from dsre.tasks.config.loading import DEFAULT_CONFIG, load_config
from dsre.tasks.config.schema import Config
from dsre.tasks.config.trainings import Training, choose_trainings, unused_settings
from dsre.tasks.report.experiment import Experiment
from dsre.tasks.text.saved_reading import pipeline_folder
from dsre_model.errors import DsreError

NO_SCHEDULE = "off"  # as `dsre up --schedule` takes it


@dataclass(frozen=True)
class Plan:
    """A plan lists what one run must train and evaluate."""

    config: Config
    trainings: dict[str, Training]
    evaluates: bool
    experiments: dict[str, Experiment]
    predictions: dict[str, Path]  # other systems', by name
    notes: list[str]  # on settings that this run does not use
    has_default_models: bool  # neither the options nor the config name them

    @property
    def variants(self) -> set[str]:
        return {training.variant for training in self.trainings.values()}


def config_path(config: str | None, demo: bool) -> Path | None:
    """Return the config to read, or None for the demo. Without `demo`, a missing config is an error."""
    path = Path(config or DEFAULT_CONFIG).expanduser()
    if config or os.path.lexists(path):
        return path
    if not demo:
        raise no_config()
    return None


def no_config() -> DsreError:
    """Return the error for a folder that has no config."""
    return DsreError(
        f"There is no {DEFAULT_CONFIG} in {Path.cwd()}.\n"
        "Run this in your project's folder, or give its config. `dsre init` writes one."
    )


def check_stage(stage: str) -> None:
    if stage not in get_args(LastStage):
        raise DsreError(f"There is no stage called {stage!r}.\nChoose from {', '.join(get_args(LastStage))}.")


def check_stage_options(stage: str, options: RunOptions) -> None:
    """Refuse an option that belongs to another stage."""
    for option, owner in (("experiments", "reproduce"), ("predictions", "evaluate")):
        if getattr(options, option) and stage != owner:
            raise DsreError(f"`{option}` is for {owner}, and this is {stage}.\nLeave it out, or run {owner}.")


def training_options(options: RunOptions) -> dict[str, Any]:
    """Return the options that override [train]."""
    return options.model_dump(include={"models", "epochs", "seed", "seeds"})


def make_plan(stage: str, path: Path, options: RunOptions) -> Plan:
    """Load the config, and work out what a run up to this stage must train and evaluate."""
    experiments, predictions, overrides = options.experiments, options.predictions, training_options(options)
    config = load_config(path)
    first = "align" if config.data.corpus else "ingest"
    if stage in ("align", "ingest") and stage != first:
        needs = {"align": "`kb` and `corpus`", "ingest": "`train` and `test`"}[stage]
        raise DsreError(f"{stage} needs a config with {needs} under [data].\nFor this data, run {first}.")
    if isinstance(config.data.dataset, Path):
        files_in(config.data.dataset)
    if config.data.vectors:
        check_vectors_start(config.data.vectors, config.data.encodings("vectors")["vectors"])
    check_stage_options(stage, options)
    pipeline_folder(config.reading)

    chosen, variants = {}, None
    if stage == "reproduce":
        chosen = choose_experiments(experiments)
        variants = variants_of(chosen)
        if options.models:
            raise DsreError("reproduce trains the models that its experiments need.\nLeave `models` out.")
        if options.seed is None and options.seeds is None and not {"seed", "seeds"} & config.train.model_fields_set:
            overrides["seeds"] = list(DEFAULT_SEEDS)
    trainings = choose_trainings(config.train, path.absolute().parent, variants, bool(config.data.corpus), **overrides)
    if variants == {} or (predictions and not options.models):
        trainings = {}
    _check_trainings(trainings, config, variants)
    files = _prediction_files(predictions)
    is_tuning = any(training.fold for training in trainings.values())  # which must never see test
    if is_tuning and stage == "evaluate":
        raise DsreError("With cross_validation, nothing is evaluated on test.\nRemove it from [train], or run train.")
    evaluates = stage != "train" and not is_tuning
    is_default = not (options.models or config.train.models or config.train.tables)
    return Plan(config, trainings, evaluates, chosen, files, _notes(config, trainings), is_default)


def _check_trainings(trainings: dict[str, Training], config: Config, papers_variants: dict[str, Any] | None) -> None:
    if config.data.vectors and any(training.word_size for training in trainings.values()):
        raise DsreError("`word_size` is for word2vec, and `vectors` brings its own size.\nRemove one of them.")
    if papers_variants and any(each.fold or each.variant not in papers_variants for each in trainings.values()):
        raise DsreError("reproduce varies the settings itself.\nRemove cross_validation and any lists from [train].")


def _notes(config: Config, trainings: dict[str, Training]) -> list[str]:
    """Name the settings that other runs of this config may use, and this one doesn't."""
    unused = unused_settings(config.train, trainings) if trainings else []
    of_vectors = {"max_vocabulary"} & config.preprocess.model_fields_set
    unused += sorted(config.preprocess.model_fields_set - of_vectors if config.data.vectors else of_vectors)
    of_freebase = sorted({"types", "name_language"} & config.kb.model_fields_set)
    if of_freebase and not (config.data.kb and is_dump(config.data.kb, config.data.encodings("kb")["kb"])):
        unused += of_freebase
    return [f"These settings have no effect on this run: {', '.join(unused)}."] if unused else []


def _prediction_files(predictions: Names) -> dict[str, Path]:
    """Return other systems' prediction files by name. A name has a dot or a slash, so it is never a model's."""
    typed = [predictions] if isinstance(predictions, str) else predictions or []
    files = {name: Path(name).expanduser().absolute() for name in typed}
    for path in files.values():
        if not path.is_file():
            raise DsreError(f"{path} is not a file.\nGive a table of head_id, tail_id, relation and score.")
    if len({path.name for path in files.values() if path.suffix}) == len(files):
        return {path.name: path for path in files.values()}
    return {str(path): path for path in files.values()}


def with_dataset(config: Config, download: Callable[[str, str], Path] = fetch) -> Config:
    """Return the config with the files of its `dataset` filled in, after downloading them if need be."""
    data = config.data
    if not data.dataset:
        return config
    files = files_in(data.dataset if isinstance(data.dataset, Path) else download(data.dataset, data.dataset_url))
    files = {name: getattr(data, name) or path for name, path in files.items()}
    return config.model_copy(update={"data": data.model_copy(update=files)})

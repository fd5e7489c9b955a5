"""What an extraction is asked to do, checked before anything slow is imported or started."""

import os
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path

from pydantic import ValidationError

from dsre.flows.options import ExtractOptions, ModelOptions
from dsre.flows.plan import config_path, no_config
from dsre.storage.exports import FORMATS, files_of
from dsre.storage.journal import trained_configs
from dsre.storage.readers.files import reading
from dsre.storage.workspace import Workspace, read_json
from dsre.storage.writers import check_destination
from dsre.tasks.config.loading import explain, load_config, named_inputs
from dsre.tasks.config.schema import LEARN, AlignSettings, Config, ExtractSettings, Reading, recognisers, spacy_folder
from dsre.tasks.extraction.select import calibration_of
from dsre.tasks.text.saved_reading import with_pipeline
from dsre_model.errors import DsreError

_THRESHOLDS = {"min_precision", "min_confidence"}
_FIXED_BY_TRAINING = {"never_match", "ner", "ner_types"}  # a config may only add to the first


@dataclass(frozen=True)
class Request:
    config: Config  # with the corpus to read
    settings: ExtractSettings
    model: str | None
    out: Path
    rejected: list[Path]
    gold: Path | None
    pipeline: str | None  # in place of the model's


def config_for_model(options: ModelOptions) -> Path | None:
    """Return the config with which a trained model is to be used, or None for the demo.

    The demo never stands in for a user's data: nothing of theirs may be named, or trained in the workspace.
    """
    if path := config_path(options.config, options.demo):
        return path
    names_text = isinstance(options, ExtractOptions) and (options.corpus or options.corpus_list)
    names_model = options.model and not is_model_name(options.model)
    if names_text or names_model or trained_configs(Workspace(Path(options.workspace).expanduser())) != {None}:
        raise no_config()
    return None


def is_model_name(model: str) -> bool:
    """Tell a trained model's name from a folder or an MLflow URI."""
    return "/" not in model and not Path(model).expanduser().is_dir()


def make_request(path: Path, options: ExtractOptions, is_demo: bool = False) -> Request:
    """Load the config, with the options in place of [extract]'s settings. Their paths start from the current folder."""
    folder, given = (
        path.absolute().parent,
        options.model_dump(include=set(ExtractSettings.model_fields), exclude_none=True),
    )
    if options.corpus_list:
        with reading(listing := Path(options.corpus_list).expanduser()):
            given["corpus"] = read_json(listing)
    try:
        typed = ExtractSettings.model_validate(given)
        config = load_config(path, [_seen_from(folder, entry) for entry in typed.corpus])
        kept = config.extract.model_dump(exclude=_THRESHOLDS if _THRESHOLDS & given.keys() else None)
        settings = ExtractSettings.model_validate(kept | given)
        base = {name: Path.cwd() if name in given or is_demo else folder for name in ExtractSettings.model_fields}
        ner = recognisers([settings.ner], base["ner"])[0] if settings.ner else None
        if ner and ner != LEARN:
            spacy_folder(ner)
    except ValidationError as error:
        raise DsreError(explain(error)) from error
    except ValueError as error:
        raise DsreError(f"{error}.") from error
    if not config.data.corpus:
        raise DsreError(
            "There is no text to extract from.\nGive a corpus, and in the config a `kb` with the names to find."
        )
    # Dates and shares choose what to train on. Extraction reads everything.
    align = config.align.model_copy(update=dict.fromkeys(["split_date", "start_date", "end_date"]))
    out = base["out"] / Path(settings.out.replace("{date}", date.today().isoformat())).expanduser()
    rejected = [base["rejected"] / Path(name).expanduser() for name in settings.rejected]
    for file in rejected:
        if not file.is_file():
            raise DsreError(
                f"{file} is not a file.\nGive a table of the head, relation and tail of each rejected fact."
            )
    gold = base["gold"] / Path(settings.gold).expanduser() if settings.gold else None
    if gold and not gold.is_file():
        raise DsreError(f"{gold} is not a file.\nGive a table of the head, relation and tail of each true fact.")
    model, tables = settings.model, [*rejected, *filter(None, [gold])]
    inputs = [*named_inputs(path), *(Path(entry).expanduser() for entry in typed.corpus), *tables]
    if model and (local := base["model"] / Path(model).expanduser()).is_dir():
        calibration_of(local, options.trust_code)
        model = str(local)
    inputs += [Path(each) for each in (ner, model) if each and not is_model_name(each)]
    for file in files_of(out):
        check_destination(file, FORMATS, inputs)
    # The answers must never be read as text, though they lie among it.
    corpus = {name: file for name, file in config.data.corpus.items() if not (gold and file.samefile(gold))}
    config = config.model_copy(update={"align": align, "data": config.data.model_copy(update={"corpus": corpus})})
    return Request(config, settings, model, out, rejected, gold, ner)


def following(request: Request, trained: Reading) -> tuple[Config, Reading, list[str]]:
    """Return the config and the settings for reading text as the model did, and a note on each difference."""
    config, own = request.config, asdict(request.config.reading)
    stated = {"language"} & config.data.model_fields_set | config.align.model_fields_set
    values = {name: value for name, value in asdict(trained).items() if value is not None}
    differing = [name for name in values if name in stated - _FIXED_BY_TRAINING and own[name] != values[name]]
    notes = [
        f"{name} is {own[name]} as the config says, but the model was trained with {values[name]}."
        for name in differing
    ]
    if config.align.ner and not trained.ner:
        notes.append(
            "This model was trained without `ner`, so it finds only the KB's names. `dsre run` trains it anew."
        )
    values |= {name: own[name] for name in differing}
    values["never_match"] = list(dict.fromkeys([*trained.never_match, *config.align.never_match]))
    values["date_format"] = config.data.date_format or trained.date_format
    reading = replace(config.reading, **values)
    if request.pipeline:
        reading = with_pipeline(reading, request.pipeline)
    elif trained.pipeline and Path(trained.pipeline).is_absolute() and not Path(trained.pipeline).exists():
        reading = with_pipeline(reading, config.reading.pipeline or trained.pipeline)  # the project has moved
    if request.pipeline and reading.pipeline != trained.pipeline:
        notes.append(f"The model was trained on the names of {trained.pipeline}, so its confidences may be off.")
    data = config.data.model_copy(update={"language": reading.language})
    align = config.align.model_copy(update={name: values[name] for name in values.keys() & AlignSettings.model_fields})
    return config.model_copy(update={"data": data, "align": align}), reading, notes


def _seen_from(folder: Path, entry: str) -> str:
    """Spell a corpus path as the config would, so that text that was aligned is not read again."""
    whole = Path(os.path.normpath(Path(entry).expanduser().absolute()))
    return str(whole.relative_to(folder) if whole.is_relative_to(folder) and not Path(entry).is_absolute() else whole)

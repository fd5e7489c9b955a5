"""Read a config's inputs without training, Prefect or MLflow. A later run finds the work done."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsre.flows.data_steps import Steps, check_splits, corpus_options, opened_steps
from dsre.flows.options import RunOptions
from dsre.flows.plan import make_plan, with_dataset
from dsre.storage.workspace import DEFAULT_WORKSPACE, Place, read_json
from dsre.tasks.config.loading import DEFAULT_CONFIG
from dsre.tasks.config.schema import Config
from dsre.tasks.data.ner_advice import ner_advice
from dsre.tasks.text.names import NAMES
from dsre.tasks.text.sections import read_sections
from dsre.tasks.text.tally import Tally
from dsre_model.errors import DsreError


@dataclass(frozen=True)
class Findings:
    report: dict[str, Any]
    text: str
    obstacle: str | None  # why a full run would stop


def check(config: Place = DEFAULT_CONFIG, *, workspace: Place = DEFAULT_WORKSPACE) -> Findings:
    """Read the inputs, and return what they hold. An input that cannot be read raises `DsreError`."""
    path = Path(config).expanduser()
    loaded = with_dataset(make_plan("full", path, RunOptions()).config)
    with opened_steps(workspace, "check", path) as steps:
        steps.use(loaded)
        return _findings(loaded, steps)


def _findings(loaded: Config, steps: Steps) -> Findings:
    mentions = steps.mentions(loaded)
    report = read_json(mentions.folder / "report.json")
    text = (mentions.folder / "report.txt").read_text(encoding="utf-8")
    obstacle = None
    if loaded.data.corpus and not loaded.align.ner:
        sections = read_sections(loaded.data.corpus, **corpus_options(loaded), tally=Tally())
        report["advice"] = advice = ner_advice(sections, mentions.folder / NAMES, loaded.data.language)
        text += f"\n{advice}\n" if advice else ""
    try:
        report["notes"] = check_splits(mentions, "full")
        text += "".join(f"\n{note}\n" for note in report["notes"])
        if loaded.data.vectors:
            report["vectors"] = found = read_json(steps.bags(loaded, mentions).folder / "report.json")
            text += f"\nVectors\n  {found['words']:,} words of size {found['size']}, "
            text += f"which cover {found['share_of_train_tokens']:.1%} of train's tokens\n"
    except DsreError as error:
        obstacle = str(error)
    return Findings(report, f"{text}\nUp to 1,000 places for each reason: {mentions.folder / 'report.json'}", obstacle)

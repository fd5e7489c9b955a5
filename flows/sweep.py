"""Train and evaluate every variant, seed and fold, side by side."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsre.flows.plan import Plan
from dsre.flows.record import Record
from dsre.flows.stages import Stages
from dsre.flows.workers import has_gpu
from dsre.storage.tracking import TrackingError
from dsre.storage.workspace import read_json
from dsre.tasks.fingerprint import key_of
from dsre.tasks.stage import Output
from dsre.tasks.variants import Training
from dsre_model.parts import own_files
from dsre_model.progress import log

Folders = dict[str, dict[str, Path]]  # by variant, then by the label of each of its runs


@dataclass(frozen=True)
class Sweep:
    plan: Plan
    stages: Stages
    record: Record
    mentions: Output
    bags: Output
    trained: Folders = field(default_factory=lambda: defaultdict(dict))
    evaluated: Folders = field(default_factory=lambda: defaultdict(dict))
    failures: dict[str, Exception] = field(default_factory=dict)  # by label

    @property
    def test_split(self) -> dict[str, Path]:
        return _test_split(self.mentions, self.bags)

    def run(self) -> None:
        trainings = self.plan.trainings
        distinct = {training.vocabulary: training for training in trainings.values()}
        inputs = {vocabulary: self._inputs(training) for vocabulary, training in distinct.items()}
        bags = {label: inputs[training.vocabulary][0] for label, training in trainings.items()}
        jobs = {label: self._to_train(training, *inputs[training.vocabulary]) for label, training in trainings.items()}
        self.record.expect(trainings)
        models, lost = {}, None
        for label, output in self.stages.as_finished("train", jobs, self._share_a_gpu, self.failures):
            models[label] = output.folder
            self._note(trainings[label], output)
            try:
                if not lost:
                    self.record.training(label, trainings[label], output)
            except TrackingError as error:  # the other trainings go on, and the next run logs them all
                lost = error
                log.warning("MLflow has failed. The trainings go on without it.")
        if lost:
            raise lost
        for label in filter(models.__contains__, trainings):
            self.trained[trainings[label].variant][label] = models[label]
        if self.plan.evaluates:
            self._evaluate(bags)
        for label, failure in self.failures.items():
            self.record.failure(label, trainings[label].variant, failure)

    def _note(self, training: Training, output: Output) -> None:
        """For `dsre extract`, which looks for the best model."""
        if self.stages.journal and not training.fold:
            model = {
                "key": output.folder.name,
                "variant": training.variant,
                "mentions": self.mentions.manifest["files"]["mentions.parquet"],
                "hold_out": self._hold_out(),
            }
            self.stages.journal.note(model=model)

    def _hold_out(self) -> str:
        """Return a key of all that decides whether a given pair is in validation."""
        align, ingest = self.plan.config.align, self.plan.config.ingest
        val_file = self.mentions.manifest["inputs"].get("val")
        return key_of(
            [align.test_share, align.val_share, str(align.split_date), ingest.val_share, ingest.protocol, val_file]
        )

    def _evaluate(self, bags: Mapping[str, Output]) -> None:
        trainings = self.plan.trainings
        report = read_json(self.mentions.folder / "report.json")
        shared = {"train_mentions": {name: row["train_mentions"] for name, row in report["relations"].items()}}
        jobs = {
            label: {"model": folder / "model", "mentions": self.mentions.folder / "mentions.parquet"}
            | {"device": getattr(trainings[label].settings, "device", "cpu")}
            | _test_split(self.mentions, bags[label])
            | shared
            for runs in self.trained.values()
            for label, folder in runs.items()
        }
        outputs = dict(self.stages.as_finished("evaluate", jobs, self._share_a_gpu, self.failures))
        for label in filter(outputs.__contains__, jobs):
            self.record.evaluation(label, outputs[label])
            self.evaluated[trainings[label].variant][label] = outputs[label].folder
        for name, path in self.plan.predictions.items():
            options = {"relations": self.mentions.folder / "relations.json", **self.test_split, **shared}
            encoding = self.plan.config.data.encodings("predictions")["predictions"]
            output = self.stages.run("score", name, predictions=path, encoding=encoding, **options)
            self.record.other_system(name, output)
            self.evaluated[name][name] = output.folder

    def _inputs(self, training: Training) -> tuple[Output, Path | None]:
        """Its bags, and the folder of its transformer."""
        config, (word_size, transformer) = self.plan.config, training.vocabulary
        if transformer:
            source = Path(transformer) if Path(transformer).is_absolute() else transformer
            folder = self.stages.run("pretrained", source=source).folder
            return self.stages.bags(config, self.mentions, folder), folder
        if not word_size:
            return self.bags, None
        resized = config.preprocess.model_copy(update={"word_size": word_size})
        return self.stages.bags(config.model_copy(update={"preprocess": resized}), self.mentions), None

    def _to_train(self, training: Training, bags: Output, pretrained: Path | None) -> dict[str, Any]:
        return {
            "train_bags": bags.folder / "bags" / "train.parquet",
            "val_bags": bags.folder / "bags" / "val.parquet",
            "vocabulary": bags.folder / "vocabulary.json",
            "embeddings": bags.folder / "embeddings.npy",
            "relations": self.mentions.folder / "relations.json",
            "names": self.mentions.folder / "names.parquet",
            "reading": self.plan.config.reading,
            "kb": self.mentions.folder / "kb.parquet" if training.reads_kb else None,
            "pretrained": pretrained,
            "settings": training.settings,
            "own_files": own_files(training.settings),
            "fold": training.fold,
        }

    def _share_a_gpu(self) -> bool:
        devices = {getattr(training.settings, "device", "cpu") for training in self.plan.trainings.values()}
        return devices != {"cpu"} and has_gpu()


def _test_split(mentions: Output, bags: Output) -> dict[str, Path]:
    return {"test_bags": bags.folder / "bags" / "test.parquet", "test_facts": mentions.folder / "test_facts.parquet"}


def files(folders: Folders, name: str) -> Folders:
    return {variant: {label: folder / name for label, folder in runs.items()} for variant, runs in folders.items()}

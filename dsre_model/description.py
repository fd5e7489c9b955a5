"""Read and write a saved model's model.json, without importing torch."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from dsre_model.baselines.settings import BaselineSettings
from dsre_model.errors import DsreError, model_file
from dsre_model.evaluation.calibration import Calibration
from dsre_model.parts import own_files, with_files
from dsre_model.schema import FORMAT_VERSION, check_format_version
from dsre_model.settings import DocumentSettings, FusionSettings, PaperSettings, Settings

KINDS: dict[str, type[Settings]] = {
    each.kind: each for each in (PaperSettings, FusionSettings, BaselineSettings, DocumentSettings)
}
TRANSFORMER = "transformer"  # the subfolder for a transformer's config and tokenizer


@dataclass(frozen=True)
class Description:
    """Holds what model.json says, which is all of a model but its vocabulary and weights."""

    relations: list[str]
    word_size: int
    settings: Settings
    calibration: Calibration | None
    symmetric: list[str] = field(default_factory=list)  # of the relations; format 3 and earlier have none

    def save(self, folder: Path) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, "kind": self.settings.kind, **asdict(self)}, indent=2)
        (folder / "model.json").write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, device: str = "auto", trust_code: bool = False) -> "Description":
        """Read a folder's model.json. The settings returned point at the transformer and the parts in that folder."""
        with model_file(folder / "model.json") as path:
            stored = json.loads(path.read_bytes())
            check_format_version(stored.get("format_version"), folder)
            values, calibration = stored["settings"], stored.get("calibration")
            settings: Any = KINDS[stored.get("kind") or _kind_before_format_3(values)](**values)
            if "device" in values:
                settings = replace(settings, device=device)
            if settings.pretrained:
                settings = replace(settings, transformer=str(folder / TRANSFORMER))
            if files := {kind: folder / f"{kind}.py" for kind in own_files(settings)}:
                if not trust_code:
                    raise DsreError(
                        f"This model has Python code of its own, in {', '.join(map(str, files.values()))}.\n"
                        "If you trust that code, load it with trust_code=True or --trust-code."
                    )
                settings = with_files(settings, files)
            calibration = calibration and Calibration(**calibration)
            return cls(stored["relations"], stored["word_size"], settings, calibration, stored.get("symmetric", []))


def _kind_before_format_3(settings: dict[str, Any]) -> str:
    return "baseline" if "learner" in settings else "fusion" if "members" in settings else "paper"

"""Group the mentions of all shards by pair, into parts that can be scored in parallel."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import polars as pl

from dsre.storage.workspace import write_json
from dsre.tasks.data.spill import Spill
from dsre.tasks.stage import stage
from dsre.tasks.text.tally import Tally
from dsre_model.progress import Progress

_SHARDS_AT_ONCE = 100


@stage(hints=("earlier",))
def group_bags(
    output: Path, *, shards: Mapping[str, Path], split_files: Mapping[str, Path], scorer: str, earlier: Path | None
) -> None:
    """Group each pair's mentions into a bag, and leave out the bags that an earlier extraction has scored.

    `earlier` is an output of merge_candidates with the same `scorer`. It saves work, and changes no result.
    """
    folders = list(shards.values())
    bags = changed = _bags(folders)
    if earlier:
        changed = bags.join(pl.read_parquet(earlier / "bags.parquet", glob=False), on=["pair", "digest"], how="anti")
        unchanged = bags.join(changed, on="pair", how="anti").lazy()
        facts = pl.scan_parquet(earlier / "candidates.parquet", glob=False)
        facts.join(unchanged, on="pair", how="semi").sink_parquet(output / "kept.parquet")
    bags.sort("pair").write_parquet(output / "bags.parquet")

    progress = Progress("extract: grouping bags", len(folders))
    with TemporaryFile(dir=output) as file:
        spill = Spill(file, int(changed["mentions"].sum()))
        for folder in folders:
            spill.add(_mentions(folder, changed["pair"]))
            progress.advance()
        for number, chunk in enumerate(spill.chunks()):
            chunk.write_ipc(output / f"part-{number:03}.arrow", compression="lz4")

    tally = Tally.load([*split_files.values(), *folders])
    counts = {"documents": tally.read["documents"], "mentions": int(bags["mentions"].sum()), "pairs": len(bags)}
    report = {"counts": counts | {"pairs_scored": len(changed)}, "shards": [folder.name for folder in folders]}
    write_json(output / "report.json", report | {"scorer": scorer, "dropped": tally.drops.saved()})


def parts_in(folder: Path) -> list[Path]:
    """Return the parts in an output of group_bags, in order."""
    return sorted(folder.glob("part-*.arrow"))


def _bags(shards: list[Path]) -> pl.DataFrame:
    """Return each pair's hash, the digest of its bag, and its count of mentions."""
    bags: list[pl.DataFrame] = []
    for start in range(0, len(shards), _SHARDS_AT_ONCE):
        files = [folder / "digests.parquet" for folder in shards[start : start + _SHARDS_AT_ONCE]]
        bags.append(pl.read_parquet(files, glob=False).with_columns(mentions=pl.lit(1, pl.Int64)))
        bags = [pl.concat(bags).group_by("pair").sum()]
    return bags[0]


def _mentions(shard: Path, pairs: pl.Series) -> pl.DataFrame:
    """Return a shard's mentions of these pairs. Its digests list the mentions in order, so only those are unpacked."""
    wanted = pl.read_parquet(shard / "digests.parquet", columns=["pair"], glob=False)["pair"].is_in(pairs.implode())
    sentences = pl.read_parquet(shard / "sentences.parquet", glob=False)
    counts = sentences["mentions"].list.len().to_numpy()
    owners = np.repeat(np.arange(len(counts)), counts)[wanted.to_numpy()]
    mentions = sentences["mentions"].explode().head(len(wanted)).filter(wanted).struct.unnest()
    return sentences.drop("mentions")[owners].hstack(mentions)

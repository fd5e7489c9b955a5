"""Put an output in the user's file, without losing what that file held."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dsre.storage.history import Entry
from dsre.storage.journal import Journal, journals
from dsre.storage.workspace import file_digest
from dsre.storage.writers import keep_copy, replacing
from dsre_model.progress import log


def deliver(
    journal: Journal,
    path: Path,
    write: Callable[[Path], object],
    history: Sequence[Entry],
    replaced: Sequence[Entry] = (),
) -> tuple[str, Path | None]:
    """Write the file. Return its digest, and the copy that was kept of the earlier file, if one was needed.

    The extractions in `replaced` leave the `history`, because this output takes their place.
    """
    with replacing(path) as partial:
        write(partial)
        digest, copy = file_digest(partial), None
        if path.exists() and (earlier := file_digest(path)) != digest:
            written = {each for other in journals(journal.workspace) for each in other.read().get("wrote", [])}
            holders = [entry for entry in history if entry.extraction.sha256 == earlier and entry not in replaced]
            # Facts that were reported as new may never be reported again.
            reported = [
                each for each in holders if each.extraction.new_only and each.extraction.facts and not each.has_failed
            ]
            if earlier not in written or reported:
                copy = keep_copy(path)
                reason = "holds facts that were reported as new" if reported else "may hold work of yours"
                log.warning("The earlier %s %s, so it is kept as %s", path.name, reason, copy)
                for entry in reported:
                    entry.moved_to(copy.name)
        journal.note(wrote=digest)
        for entry in replaced:  # first, so that a failure leaves facts to be reported twice, rather than never
            entry.forget()
    return digest, copy

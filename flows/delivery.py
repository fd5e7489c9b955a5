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
            # Facts that were reported as new may never be reported again.
            reported = {
                entry.extraction.sha256
                for entry in history
                if entry.extraction.new_only
                and entry.extraction.facts
                and not entry.has_failed
                and entry not in replaced
            }
            if earlier not in written or earlier in reported:
                copy = keep_copy(path)
                reason = "holds facts that were reported as new" if earlier in written else "is not as dsre wrote it"
                log.warning("The earlier %s %s, so it is kept as %s", path.name, reason, copy)
        journal.note(wrote=digest)
        for entry in replaced:  # first, so that a failure leaves facts to be reported twice, rather than never
            entry.facts_file.unlink()
    return digest, copy

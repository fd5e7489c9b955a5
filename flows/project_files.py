"""Find the files that belong to a project and lie outside its workspace."""

from dsre.storage.decisions import Decisions
from dsre.storage.projects import Project
from dsre.tasks.config.schema import DecisionSettings


def decisions_of(project: Project, data: DecisionSettings) -> Decisions:
    """Return the files of the project's verdicts. The demo's config is an output, so its are beside the workspace."""
    folder = (project.config or project.workspace.root).parent
    return Decisions.of(folder, data.decisions, data.encodings("decisions")["decisions"])

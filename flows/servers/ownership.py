"""Tell a workspace's deployments from those of other projects on the same Prefect server."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter
from prefect.client.schemas.responses import DeploymentResponse

from dsre.storage.workspace import Workspace, read_json, replace_json
from dsre_model.errors import DsreError
from dsre_model.schema import FORMAT_VERSION

_FILE = "deployments.json"


@dataclass(frozen=True)
class Claim:
    """Holds the names under which a workspace may register, and what is registered there now."""

    TAG: ClassVar = "dsre-workspace:"

    tag: str
    suffix: str  # of each deployment's name; none for the first project on a server
    former_root: str  # where the workspace was when it last registered
    existing: dict[str, DeploymentResponse]  # by name, without the suffix

    def remember(self, workspace: Workspace) -> None:
        stored = {"tag": self.tag, "suffix": self.suffix, "root": str(workspace.root)}
        replace_json(workspace.root / _FILE, {"format_version": FORMAT_VERSION, **stored})


def is_tagged(deployment: DeploymentResponse) -> bool:
    """Tell whether the deployment names its workspace, which those of release 0.2.0 do not."""
    return any(tag.startswith(Claim.TAG) for tag in deployment.tags)


async def claim_deployments(
    client: PrefectClient, workspace: Workspace, names: Sequence[str], is_shared_server: bool
) -> Claim:
    """Find a suffix under which all the names are free or ours. A moved workspace keeps its own, and a copy doesn't."""
    root, path = str(workspace.root), workspace.root / _FILE
    stored = read_json(path) if path.exists() else {}
    former_root = stored.get("root", root)
    if former_root != root and (Path(former_root) / _FILE).exists():
        stored = {}
    tag = stored.get("tag", Claim.TAG + secrets.token_hex(4))
    folder = re.sub(r"[^a-z0-9]+", "-", Path.cwd().name.lower()).strip("-") or "project"
    suffixes = [stored.get("suffix", ""), "", f"-{folder}", f"-{folder}-{tag.removeprefix(Claim.TAG)}"]

    def is_ours(deployment: DeploymentResponse) -> bool:
        return tag in deployment.tags if is_tagged(deployment) else deployment.parameters.get("workspace") == root

    for suffix in suffixes if is_shared_server else [""]:
        found = await client.read_deployments(
            flow_filter=FlowFilter.model_validate({"name": {"any_": ["dsre"]}}),
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [name + suffix for name in names]}}),
        )
        if not is_shared_server or all(map(is_ours, found)):
            return Claim(tag, suffix, former_root, {each.name.removesuffix(suffix): each for each in found})
    raise DsreError(f"Other projects have the deployments dsre/full{suffix} and dsre/full.\nDelete {path}.")

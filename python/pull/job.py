"""What ts/tools/pull/library.ts asks for."""

from dataclasses import dataclass
from typing import Any

Inputs = dict[str, str]


class Refusal(Exception):
    """An error that names its own fix. Its text follows the model's name."""


@dataclass
class Job:
    folder: str
    """The model's files. Its weights arrive only once they are asked for."""
    transformer: str
    """The folder that has config.json: `folder`, or one inside it."""
    kind: str
    """How the library runs the model: a `ModelKind` of library.ts."""
    is_raw: bool
    """Set for the network's own output, in place of the task's answer."""
    exports_pooling: bool
    """Set if the export includes sentence-transformers' pooling and the modules after it."""
    positions: int | None
    """The most tokens that the network can take."""
    trust_remote_code: bool
    output: str | None
    """The folder to export to, if an export is wanted."""

    @property
    def takes_images(self) -> bool:
        return self.kind in ("image-embedding", "image-classification", "detection")

    @property
    def output_names(self) -> list[str]:
        """The network's outputs that the task needs."""
        return {
            "embedding": ["last_hidden_state"],
            "answers": ["start_logits", "end_logits"],
            "image-embedding": ["pooler_output"],
            "detection": ["logits", "pred_boxes"],
        }.get(self.kind, ["logits"])

    @property
    def loading(self) -> dict[str, Any]:
        return {"trust_remote_code": self.trust_remote_code, "local_files_only": True}

"""vLLM's picker, as the stand-in plays it: one input step that stands for all the steps left out."""

from collections.abc import Mapping
from dataclasses import dataclass

from memsheriff.sandbox.steps import Step

UPLOADED = "more-jobs-uploaded"


class BadPickError(Exception):
    """It fails the upload job, after which no further round opens."""


@dataclass(frozen=True)
class Round:
    number: int
    left_out: tuple[Step, ...]

    def name(self, prefix: str) -> str:
        return prefix if self.number == 1 else f"{prefix}-{self.number}"

    @property
    def upload_step(self) -> Step:
        return Step(self.name("upload-more-jobs"), ":rocket: Upload the picked jobs", (), queue="cpu")

    def picked(self, meta_data: Mapping[str, str]) -> list[Step]:
        """The steps that the round's field names, and the left-out steps that they depend on."""
        by_key = {step.key: step for step in self.left_out}
        keys = meta_data.get(self.name("more-jobs"), "").replace(",", " ").split()
        if unknown := [key for key in keys if key not in by_key]:
            raise BadPickError(f"Cannot upload {', '.join(unknown)}")
        for key in keys:  # which grows meanwhile
            keys += [needed for needed in by_key[key].depends_on if needed in by_key and needed not in keys]
        return [step for step in self.left_out if step.key in keys]

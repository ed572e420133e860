"""Annotations on a Buildkite build, as a channel."""

from dataclasses import dataclass

from memsheriff.context import ProjectContext


@dataclass(frozen=True)
class Annotation:
    build: int
    style: str

    @property
    def address(self) -> str:
        return f"annotation {self.build}"

    def put(self, context: ProjectContext, name: str, markdown: str, *, may_create: bool) -> None:
        context.buildkite.annotate(context.pipeline, self.build, name, self.style, markdown)

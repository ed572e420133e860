"""Annotations on a Buildkite build, as a channel."""

from dataclasses import dataclass

from memsheriff.context import ProjectContext
from memsheriff.text.document import Document
from memsheriff.text.markdown import to_markdown


@dataclass(frozen=True)
class Annotation:
    build: int
    style: str

    @property
    def address(self) -> str:
        return f"annotation {self.build}"

    def put(self, context: ProjectContext, name: str, document: Document, *, may_create: bool) -> None:
        context.buildkite.annotate(context.pipeline, self.build, name, self.style, to_markdown(document))

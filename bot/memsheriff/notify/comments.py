"""Comments on GitHub, as a channel."""

import logging
from dataclasses import dataclass

from memsheriff.context import ProjectContext
from memsheriff.model.errors import RejectedError
from memsheriff.model.reasons import Reason, Rule
from memsheriff.text.document import Document
from memsheriff.text.markdown import to_markdown

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comment:
    on: int | str  # an issue's or pull request's number, or the commit that a pull request landed

    @property
    def address(self) -> str:
        return f"comment {self.on}"

    def put(
        self, context: ProjectContext, name: str, document: Document, *, may_create: bool
    ) -> Reason | None:
        if isinstance(number := self.on, str):
            # A subject can name any number, so GitHub is asked which pull request brought the commit.
            if not (pull := context.github.merged_by(number)):
                return None
            number = pull.number
        try:
            context.github.keep_comment(number, name, to_markdown(document), create=may_create)
        except RejectedError as error:  # such as in a locked conversation
            log.warning("%s", error)
            return Rule.NO_COMMENT(error=str(error))
        return None

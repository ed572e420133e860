"""An executor with one real worker, which answers for all the ranks of an engine."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memsheriff_probes.engines.vllm.inside import versions


class Rehearsed(BaseException):
    """The other stages now have all the answers that they need from this one."""


@dataclass(frozen=True)
class Stage:
    """Of a pipeline. Stages run one after the other, so each first rehearses and leaves its answers."""

    number: int
    answers: Path  # a folder that only this start's forks write to
    is_rehearsal: bool = False

    def leave(self, question: str, answer: object) -> None:
        (self.answers / f"{self.number}-{question}").write_bytes(pickle.dumps(answer))

    def answer_of(self, other: int, question: str, own: object) -> object:
        file = self.answers / f"{other}-{question}"
        return pickle.loads(file.read_bytes()) if other != self.number and file.exists() else own


def executor_for(config: Any, stage: Stage) -> type:
    """It runs the first rank of the stage. The stage's other ranks answer as that one does."""
    stages = config.parallel_config.pipeline_parallel_size
    ranks_of_a_stage = config.parallel_config.world_size // stages
    rank = stage.number * ranks_of_a_stage

    class OneRank(versions.find(versions.EXECUTORS, "UniProcExecutor")):  # type: ignore[misc]
        def _distributed_args(self) -> tuple[str, int, int]:
            return "tcp://127.0.0.1:0", rank, 0  # nothing connects to it

        def collective_rpc(self, method: Any, *args: Any, **kwargs: Any) -> Any:
            if method == "initialize_from_config":  # the worker takes the first plan of the list for its own
                kwargs["args"] = (kwargs["args"][0][rank:],)
            answers = super().collective_rpc(method, *args, **kwargs)
            if not isinstance(answers, list) or kwargs.get("single_value"):
                return answers
            question = method if isinstance(method, str) else method.__name__
            if stage.is_rehearsal:
                stage.leave(question, answers[0])
                if question == versions.last_question_about_memory(config):
                    raise Rehearsed
            of_stages = (stage.answer_of(other, question, answers[0]) for other in range(stages))
            return [answer for answer in of_stages for _ in range(ranks_of_a_stage)]

    return OneRank

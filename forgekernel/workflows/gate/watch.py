"""`watch`: a verdict on each save, from a job that stays warm."""

import collections
import contextlib
import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from forgekernel.attempts.records import Attempt, Sources, Watch, is_new_best, next_to_confirm
from forgekernel.attempts.saves import Save, Saves
from forgekernel.attempts.store import AttemptStore
from forgekernel.cards import Implementation
from forgekernel.errors import JobFailed, RefusedError, UsageError
from forgekernel.results import Result
from forgekernel.submit import Conversation, Outcome
from forgekernel.worker.runtime.sources import ENCODING, source_hash
from forgekernel.workflows.common.context import ATTEMPTS, Context, Options, new_seed, with_origin
from forgekernel.workflows.gate.engine import trial_from, trial_request
from forgekernel.workflows.gate.plan import Terms

# For each window of a first verdict. One that is still inconclusive gets the gate's own time in its confirmation.
_FIRST_BUDGET_S = 0.5
_TICKS_PER_CARD_CHECK = 25


def require_attempts(attempts: int | None) -> None:
    if attempts is not None and attempts < 1:
        raise UsageError(f"--attempts must be 1 or more, not {attempts}.")


def watch(
    op: str,
    candidate: Path | str,
    *,
    workloads: Sequence[str] = (),
    min_speedup: float | None = None,
    phase: str | None = None,
    seed: int | None = None,
    attempts: int | None = None,
    options: Options | None = None,
) -> Generator[Watch, None, None]:
    """Yield the watch so far: at its start, and after each verdict. It ends when closed, or after `attempts` saves."""
    require_attempts(attempts)
    context = Context(op, options)
    implementation = Implementation.at(candidate, Path.cwd())
    terms = Terms.settle(context, workloads, min_speedup, phase, frozen=False)
    loop = _Loop(context, terms, str(candidate), implementation, new_seed() if seed is None else seed, attempts)
    yield loop.state
    request = trial_request(context, terms.workloads, terms.phase, loop.seed) | terms.request
    job = context.worker_job("watch", terms.workloads, **request)
    losses = 0
    with contextlib.closing(loop):
        while True:
            try:
                with context.backend.converse(job, context.progress) as conversation:
                    for state in loop.run(conversation):
                        losses = 0
                        yield state
                return
            except JobFailed as failure:
                # The machine or a reference failed, which costs no attempt: a new job takes the same orders.
                losses += 1
                if losses == ATTEMPTS or not failure.retryable:
                    raise


@dataclass(frozen=True)
class _Order:
    save: Save
    seed: int
    confirms: Attempt | None = None


class _Loop:
    def __init__(
        self, context: Context, terms: Terms, label: str, candidate: Implementation, seed: int, most: int | None
    ) -> None:
        self._context, self._terms, self._candidate, self.seed = context, terms, candidate, seed
        self._card_then = context.card.fingerprint()
        self._store = AttemptStore(context.workspace, context.operator.name, Path(candidate.file))
        self._saves = Saves(Path(candidate.file))
        self._unanswered = collections.deque([_Order(self._saves.first, seed)])
        self._most, self._saved = most, 1
        self._sources: dict[int, Sources] = {}
        self.state = Watch(
            op=context.operator.name,
            candidate=label,
            hardware=context.environment(terms.workloads[0].device).hardware,
            workloads=[each.name for each in terms.workloads],
            folder=str(self._store.folder),
            notes=terms.notes + ["A watch leaves the card's NCU lines to `gate`."] * bool(context.card.file.gate.ncu),
        )

    def run(self, conversation: Conversation) -> Iterator[Watch]:
        for order in self._unanswered:
            conversation.send(self._message(order))
        ticks = itertools.count()
        while self._unanswered or self._saved != self._most:
            answer = conversation.receive(0.0)
            if isinstance(answer, Outcome):
                self._context.result_of(answer)
                raise JobFailed("The watch's job ended by itself.")
            if answer is not None or next(ticks) % _TICKS_PER_CARD_CHECK == 0:
                self._require_same_card()
            if answer is not None:
                answer["outcome"] = answer["outcome"] and with_origin(answer["outcome"], conversation.origin)
                self._record(self._unanswered.popleft(), answer, conversation.job_id)
                yield self.state
            save = self._saves.poll(busy=any(not each.confirms for each in self._unanswered))
            if save and self._saved != self._most:
                self._saved += 1
                order = _Order(save, self.seed)
            elif not self._unanswered and (due := next_to_confirm(self.state.attempts, self.state.best_attempt)):
                order = _Order(Save(self._sources[due.number], None), new_seed(), due)
            else:
                continue
            self._unanswered.append(order)
            conversation.send(self._message(order))

    def close(self) -> None:
        """Keep the saves that got no verdict."""
        for order in self._unanswered:
            if not order.confirms:
                self._record(order, {"outcome": None, "sources": {}, "absent": [], "compile_s": 0.0}, "")

    def _require_same_card(self) -> None:
        if self._context.card.fingerprint() != self._card_then:
            raise RefusedError(
                f"The card in {self._context.operator.card_folder} has changed, and this watch holds the old oracle "
                "and references. Start it again."
            )

    def _message(self, order: _Order) -> dict[str, Any]:
        pinned = {name: text.decode(ENCODING) for name, text in order.save.sources.items()}
        whole, sampling = order.confirms is not None, self._terms.request["sampling"]
        return {
            "candidate": {"file": self._candidate.file, "function": self._candidate.function, "pinned": pinned},
            "seed": order.seed,
            "whole": whole,
            "keep_answers": not whole,
            "sampling": sampling if whole else sampling | {"budget_s": _FIRST_BUDGET_S},
        }

    def _result(self, order: _Order, outcome: dict[str, Any], job: str) -> Result:
        terms, name = self._terms, self.state.candidate
        trial = trial_from(self._context, outcome, self._candidate, name, terms.workloads, terms.phase, order.seed, job)
        return terms.judge(trial)

    def _record(self, order: _Order, answer: dict[str, Any], job: str) -> None:
        result = self._result(order, answer["outcome"], job) if answer["outcome"] else None
        attempts, best = list(self.state.attempts), self.state.best
        if order.confirms:
            attempt = attempts[order.confirms.number - 1] = replace(order.confirms, confirmation=result)
            best = attempt.number if is_new_best(attempt, self.state.best_attempt) else best
        else:
            attempt = self._new_attempt(order.save, answer, result)
            attempts.append(attempt)
        self._store.write(attempt)
        self.state = replace(self.state, attempts=attempts, best=best)

    def _new_attempt(self, save: Save, answer: dict[str, Any], result: Result | None) -> Attempt:
        number = len(self.state.attempts) + 1
        read = {name: text.encode(ENCODING) for name, text in answer["sources"].items()}
        sources = self._sources[number] = read if result and read else {**save.sources, **read}
        self._saves.ran(sources, answer["absent"], crashed=result is None or result.verdict == "error")
        return Attempt(
            number=number,
            created=time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(save.at)),
            source_hash=source_hash(sources),
            source=self._store.keep_sources(sources),
            first=result,
            wait_s=time.time() - save.at - answer["compile_s"] if save.at and result else None,
            compile_s=answer["compile_s"],
        )

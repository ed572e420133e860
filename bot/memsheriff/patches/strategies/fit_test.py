"""Fits the failing test into its card, by one setting in the one place that configures it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import libcst as cst

from memsheriff.model.fixes import Fix, KnobChange
from memsheriff.patches.candidates import Candidate, Kind, Ladder, Suggested, nothing
from memsheriff.patches.context import PatchContext
from memsheriff.patches.fitting import (
    NO_EXPANDABLE,
    Fit,
    Target,
    is_card_unexplained,
    knobs_for,
    values_to_measure,
    without_margin,
)
from memsheriff.patches.source import places
from memsheriff.patches.source import python as py
from memsheriff.patches.source.commands import launches_of, starts_an_engine
from memsheriff.patches.source.defaults import default_of, files_declaring
from memsheriff.patches.source.edits import Splice, line_at
from memsheriff.patches.source.failing_test import FailingTest, NotFoundError, find_test, script_in
from memsheriff.patches.source.launches import survey
from memsheriff.patches.source.needs import Needs, needs_of, strings_of
from memsheriff.patches.source.places import ALLOCATOR, FLAG, AmbiguousError, Launch, Reach, Slot
from memsheriff.patches.source.sound import BrokenEditError, edited
from memsheriff.patches.source.values import Ref, Scope
from memsheriff.patches.source.yaml_settings import yaml_cases
from memsheriff.text.figures import CAUSES, short_test
from memsheriff.text.inert import inert, quoted
from memsheriff_bisect.suspects.files import is_shipped_source

_NAME = "fit_test"
_START_UP = re.compile(
    r" in (?:load_model|determine_(?:available_memory|num_available_blocks)|profile_run|initialize_kv_cache"
    r"|_initialize_kv_caches|initialize_from_config|compile_or_warm_up_model|capture_model|init_memory_pool)$"
)
_NO_ENGINE = (
    "No engine setting to change: neither the log nor the test's code shows an engine starting. "
    "Smaller inputs may help. If the log names no test, give it with `--test`."
)
_HELD_ELSEWHERE = (
    "The test is not edited: most of the card is held outside this process's PyTorch. Look for a process "
    "that an earlier test left behind."
)
_NOT_VLLM = (
    "No setting to change: the test has none, and new ones are only added where it is seen to run vLLM."
)
_OTHER_ENGINE = re.compile(r"(?:import|from|-m) +(?:sglang|tensorrt_llm)|trtllm-serve|mem_fraction_static")
_NO_SETTING = (
    "No setting of the test helps: each is as tight as it can usefully be, or its present value is not known."
)
_NO_TEST = "the log names no test; give it with `--test`"


@dataclass(frozen=True)
class _Demands:
    """What an edit must not break."""

    needs: Needs = field(default_factory=Needs)
    asserted: frozenset[str] = frozenset()  # the names in its assertions


@dataclass(frozen=True)
class _Code:
    """What the test's source says."""

    launches: Sequence[Launch] = ()
    own: _Demands = field(default_factory=_Demands)
    shared: _Demands = field(default_factory=_Demands)  # of every test in its file


@dataclass(frozen=True)
class _Place:
    """Where one knob would be written."""

    test: str | None
    code: _Code
    slot: Slot | None
    is_shared: bool
    doubt: str | None  # why it cannot be edited


def fit_test(context: PatchContext) -> Suggested:
    failure = context.failure
    if not failure or not (knobs := knobs_for(context)):
        return Suggested()
    if is_card_unexplained(context):
        return nothing(_HELD_ELSEWHERE)
    command = failure.command or failure.command_preview or ""
    written = [] if context.test else launches_of(context.bench, command)
    name = context.test or (None if written else script_in(command))
    try:
        code = _read(context, find_test(context.bench, name, context.model)) if name else _Code()
    except NotFoundError as error:
        return nothing(str(error))
    if written:
        code = _Code(places.failing(written, context.model, _logged(context)))
    if any(frame.endswith("load_model") for frame in failure.frames) and not context.reading("weights"):
        return nothing(_about_weights(context))
    is_unseen = not context.requested and any(launch.has_unseen for launch in code.launches)
    if is_unseen or any(NO_EXPANDABLE.search(word) for launch in code.launches for word in launch.names):
        knobs = [(knob, fit) for knob, fit in knobs if knob != ALLOCATOR]
    has_engine = bool(code.launches) or _shows_an_engine(context, command, is_named=bool(name))
    # Another program would refuse vLLM's settings, so there only those that the test has are changed.
    changeable = {ALLOCATOR, *(slot.knob for launch in code.launches for slot in launch.slots)}
    if has_engine and _runs_vllm(context, code, command):
        changeable.update(places.ENGINE_KNOBS)
    candidates = [
        candidate
        for knob, fit in knobs
        if knob in changeable and (candidate := _suggest(context, name, code, knob, fit))
    ]
    if changeable == {ALLOCATOR}:
        return Suggested(candidates, [_NOT_VLLM if has_engine else _NO_ENGINE])
    has_any = any(context.experiment or not candidate.is_a_guess for candidate in candidates)
    return Suggested(candidates, [] if has_any else [_NO_SETTING])


def _is_starting(context: PatchContext) -> bool:
    return any(map(_START_UP.search, context.failure.frames if context.failure else ()))


def _logs_an_engine(context: PatchContext) -> bool:
    return bool(context.model) or context.lacks_cache or _is_starting(context)


def _shows_an_engine(context: PatchContext, command: str, *, is_named: bool) -> bool:
    """Where nothing tells what ran, it is enough that the project is an engine."""
    assert context.failure
    if _logs_an_engine(context) or starts_an_engine(command):
        return True
    is_in_the_product = all(is_shipped_source(frame.path) for frame in context.frames)
    return not is_named and is_in_the_product and bool(files_declaring(context.bench, places.SEQUENCES))


def _runs_vllm(context: PatchContext, code: _Code, command: str) -> bool:
    assert context.failure
    paths = {holder.path for launch in code.launches for holder in launch.holders}
    settings = context.engine.settings if context.engine else ()
    said = "\n".join(
        [command, *context.failure.frames, *settings, *(context.bench.read(p) or "" for p in paths)]
    )
    if _OTHER_ENGINE.search(said):
        return False
    names = {*FLAG.findall(command), *(name for launch in code.launches for name in launch.names)}
    return bool(
        re.search(r"vllm|\bLLM\(", said, re.IGNORECASE)
        or _logs_an_engine(context)
        or {name.replace("-", "_") for name in names} & {*places.ENGINE_KNOBS}
        or files_declaring(context.bench, places.SEQUENCES)
    )


def _about_weights(context: PatchContext) -> str:
    ran_out = "The card ran out while the weights were loading, which no test setting helps."
    if context.culprit:
        return f"{ran_out} The model fitted before {quoted(context.culprit.sha[:10])}, so the fix is there."
    if context.baseline:
        return f"{ran_out} The model fitted in the baseline. Find the commit, and give it as `--culprit`."
    return f"{ran_out} If the model never fitted, the test needs a smaller one or a larger card."


def _logged(context: PatchContext) -> dict[str, float]:
    return {knob: value for knob in places.ENGINE_KNOBS if (value := context.logged(knob))}


def _read(context: PatchContext, test: FailingTest) -> _Code:
    found = survey(test, context.requested)
    cases = yaml_cases(context.bench, test.path, test.case_id, strings_of(test.tracer, found.scopes))
    numbers = [number for case in cases for number in case.numbers]
    logged = _logged(context)
    launches = places.failing(found.launches, context.model, logged)
    if from_yaml := places.failing([case.launch for case in cases], context.model, logged):
        for launch in from_yaml:  # the code can set a knob on top of the file's
            launch.slots += [slot for other in launches for slot in other.slots if slot.value is not None]
        launches = from_yaml
    module = test.tracer.module(test.path)
    assert module
    functions = [module.inside(n) for n in py.walk(module.owner) if isinstance(n, cst.FunctionDef)]
    marks = [
        Ref(d, module) for f in functions if isinstance(f.owner, cst.FunctionDef) for d in f.owner.decorators
    ]
    everything = [*found.scopes, *functions]
    return _Code(
        launches,
        _Demands(needs_of(test.tracer, found.scopes, numbers), _asserted(found.scopes)),
        _Demands(needs_of(test.tracer, everything, numbers, marks), _asserted(everything)),
    )


def _asserted(scopes: Sequence[Scope]) -> frozenset[str]:
    assertions = (node for scope in scopes for node in scope.nodes if _is_assertion(node))
    return frozenset(name for node in assertions for name in py.names_in(node))


def _is_assertion(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Assert) or (
        isinstance(node, cst.Call) and py.name_of(node).startswith("assert")
    )


def _suggest(context: PatchContext, name: str | None, code: _Code, knob: str, fit: Fit) -> Candidate | None:
    logged, slot, doubt = context.logged(knob), None, None if name or code.launches else _NO_TEST
    try:
        slot = places.slot_for(code.launches, knob, logged)
    except AmbiguousError as error:
        doubt = str(error)
    current = slot.value if slot and logged is None else logged
    # The log's own list of arguments, or else the test's code, has to show that nobody set the knob.
    is_unset = (
        knob not in context.requested and not slot and (context.requested or (code.launches and not doubt))
    )
    default = default_of(context.bench, knob) if current is None and is_unset else None
    current = default.value if default else current
    current = context.probed(knob) if current is None else current
    reaches = (min((h.reach for h in launch.holders), default=Reach.TEST) for launch in code.launches)
    is_shared = any(reach >= Reach.FILE for reach in ([slot.reach] if slot else reaches))
    demands = code.shared if is_shared else code.own
    if not (target := fit(context, current, demands.needs)):
        return None
    if default:
        source = f"Nothing sets `{knob}`, and {quoted(default.place)} gives it {default.value:g}."
        target = replace(target, arithmetic=(source, *target.arithmetic))
    place = _Place(name, code, slot, is_shared, doubt or _doubt(knob, slot, logged, demands))

    def at(value: float) -> Candidate:
        how = "Its value is the mildest that was measured to pass with a margin."
        return _candidate(context, place, KnobChange(knob, current, value), Target(value, (how,)))

    values = values_to_measure(context, knob, current, demands.needs)
    ladder = Ladder(values, partial(without_margin, context, knob), at)
    candidate = _candidate(context, place, KnobChange(knob, current, target.value), target)
    # Somebody has set it already, and for all we know lower.
    return replace(candidate, ladder=ladder, is_a_guess=bool(slot) and current is None and knob != ALLOCATOR)


def _candidate(context: PatchContext, place: _Place, change: KnobChange, target: Target) -> Candidate:
    name = place.test
    title = _title(change, short_test(name) if name else "the failing job")
    try:
        if doubt := target.obstacle or place.doubt:
            raise AmbiguousError(doubt)
        path, splices = _edit(context, place.code, place.slot, change.name, target)
        changes = {path: edited(context.bench, path, splices)}
    except (AmbiguousError, BrokenEditError) as error:
        reason = f"{_diagnosis(context, name)} {_instruction(change)} There is no patch, since {error}."
        return Candidate(Fix(_NAME, title, reason, target.arithmetic, knobs=(change,)), Kind.TEST)
    line = line_at(context.bench.read(path) or "", splices[0].start)
    reason = f"{_diagnosis(context, name)} {_instruction(change, f'{path}:{line}')}"
    if place.is_shared:
        reason += " Any other test that uses that place gets the new value too."
    fix = Fix(_NAME, title, reason, target.arithmetic, context.bench.patch(changes), (path,), knobs=(change,))
    return Candidate(fix, Kind.TEST, changes)


def _doubt(knob: str, slot: Slot | None, logged: float | None, demands: _Demands) -> str | None:
    if asserted := sorted(demands.asserted & {knob, *(slot.via if slot else ())}):
        return f"an assertion depends on {quoted(asserted[0])}, and would change with it"
    if not slot:
        return None
    where = quoted(f"{slot.path}:{slot.line}")
    if not slot.write:
        return f"its value is computed, at {where}"
    if logged and slot.value not in (None, logged):
        return f"{where} sets it to {slot.value} and the log shows {logged}, so this is not the code that ran"
    return None


def _edit(
    context: PatchContext, code: _Code, slot: Slot | None, knob: str, target: Target
) -> tuple[str, list[Splice]]:
    if slot and slot.write:
        return slot.path, slot.write(str(target.value))
    holder = places.holder_for(code.launches, knob, context.requested)
    return holder.path, holder.add(knob, str(target.value))


def _diagnosis(context: PatchContext, name: str | None) -> str:
    assert context.failure
    inner = context.frames[-1:]
    where = "".join(f" It fails in {quoted(frame.function)}, in {quoted(frame.path)}." for frame in inner)
    subject = quoted(short_test(name)) if name else "The engine"
    when = " The traceback is of an engine start." if _is_starting(context) else ""
    return f"{subject} {CAUSES[context.failure.cause]}.{when}{where}"


def _verb(change: KnobChange) -> str:
    if not isinstance(change.before, int | float) or isinstance(change.after, str):
        return "Set"
    return "Lower" if change.after < change.before else "Raise"


def _instruction(change: KnobChange, place: str | None = None) -> str:
    before = "" if _verb(change) == "Set" else f" from {change.before}"
    where = f"at {quoted(place)}" if place else "where the test configures its engine"
    return f"{_verb(change)} `{change.name}`{before} to {quoted(str(change.after))} {where}."


def _title(change: KnobChange, subject: str) -> str:
    if change.name == ALLOCATOR:
        return inert(f"Use expandable segments in {subject}")
    return inert(f"{_verb(change)} {change.name} to {change.after} in {subject}")

"""Fits the failing test into its card, by one setting in the one place that configures it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import libcst as cst

from memsheriff.model.fixes import Fix, Fixes, KnobChange, Rank
from memsheriff.patches.context import PatchContext
from memsheriff.patches.fitting import Fit, Target, knobs_for
from memsheriff.patches.source import places
from memsheriff.patches.source import python as py
from memsheriff.patches.source.defaults import default_of
from memsheriff.patches.source.edits import Splice, line_at
from memsheriff.patches.source.failing_test import FailingTest, NotFoundError, find_test, script_in
from memsheriff.patches.source.launches import survey
from memsheriff.patches.source.needs import Needs, needs_of, strings_of
from memsheriff.patches.source.places import ALLOCATOR, AmbiguousError, Launch, Reach, Slot
from memsheriff.patches.source.sound import BrokenEditError, edited
from memsheriff.patches.source.values import Ref, Scope
from memsheriff.patches.source.yaml_settings import yaml_cases
from memsheriff.text.figures import CAUSES, short_test
from memsheriff.text.inert import inert, quoted
from memsheriff_probes.facts import Cause

_NAME = "fit_test"
_WEIGHTS_DO_NOT_FIT = (
    "The card ran out while the weights were loading, which no test setting helps. The test "
    "needs a smaller model or a larger card."
)
_NO_ENGINE = (
    "No engine setting to change: neither the log nor the test's code shows an engine starting. "
    "Smaller inputs may help. If the log names no test, give it with `--test`."
)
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


def fit_test(context: PatchContext) -> Fixes:
    failure = context.failure
    if not failure or not (knobs := knobs_for(context)):
        return Fixes()
    name = context.test or script_in(failure.command or failure.command_preview or "")
    try:
        code = _read(context, find_test(context.bench, name, context.model)) if name else _Code()
    except NotFoundError as error:
        return Fixes((), (str(error),))
    if any(frame.endswith("load_model") for frame in failure.frames) and not context.reading("weights"):
        return Fixes((), (_WEIGHTS_DO_NOT_FIT,))
    if not (code.launches or context.model or failure.cause is Cause.KV_CACHE_SHORT):
        allocator = (_propose(context, name, code, knob, fit) for knob, fit in knobs if knob == ALLOCATOR)
        return Fixes(tuple(filter(None, allocator)), (_NO_ENGINE,), Rank.ONLY_THE_TEST)
    proposals = [p for knob, fit in knobs if (p := _propose(context, name, code, knob, fit))]
    notes = () if proposals else (_NO_SETTING,)
    return Fixes(
        tuple(sorted(proposals, key=lambda proposal: proposal.patch is None)), notes, Rank.ONLY_THE_TEST
    )


def _read(context: PatchContext, test: FailingTest) -> _Code:
    found = survey(test, context.requested)
    cases = yaml_cases(context.bench, test.path, test.case_id, strings_of(test.tracer, found.scopes))
    numbers = [number for case in cases for number in case.numbers]
    logged = {knob: value for knob in places.ENGINE_KNOBS if (value := context.logged(knob))}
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


def _propose(context: PatchContext, name: str | None, code: _Code, knob: str, fit: Fit) -> Fix | None:
    logged, slot, doubt = context.logged(knob), None, None if name else _NO_TEST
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
    reaches = (min((h.reach for h in launch.holders), default=Reach.TEST) for launch in code.launches)
    is_shared = any(reach >= Reach.FILE for reach in ([slot.reach] if slot else reaches))
    demands = code.shared if is_shared else code.own
    if not (target := fit(context, current, demands.needs)):
        return None
    if default:
        source = f"Nothing sets `{knob}`, and {quoted(default.place)} gives it {default.value:g}."
        target = replace(target, arithmetic=(source, *target.arithmetic))
    doubt = target.obstacle or doubt or _doubt(knob, slot, logged, demands)
    change = KnobChange(knob, current, target.value)
    title = _title(change, short_test(name) if name else "the failing test")
    try:
        if doubt:
            raise AmbiguousError(doubt)
        path, splices = _edit(context, code, slot, knob, target)
        changes = {path: edited(context.bench, path, splices)}
    except (AmbiguousError, BrokenEditError) as error:
        reason = f"{_diagnosis(context, name)} {_instruction(change)} There is no patch, since {error}."
        return Fix(_NAME, title, reason, target.arithmetic, knobs=(change,))
    line = line_at(context.bench.read(path) or "", splices[0].start)
    reason = f"{_diagnosis(context, name)} {_instruction(change, f'{path}:{line}')}"
    if is_shared:
        reason += " Any other test that uses that place gets the new value too."
    return Fix(
        _NAME, title, reason, target.arithmetic, context.bench.patch(changes), (path,), knobs=(change,)
    )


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
    return f"{quoted(short_test(name)) if name else 'The engine'} {CAUSES[context.failure.cause]}."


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

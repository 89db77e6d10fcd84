"""Reports what has been found about the parameters that are meant to be equal on all ranks."""

from dataclasses import replace

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.features.ranks.inputs import RankInputs
from sharpcheck.features.ranks.intent import Intent, intents_of
from sharpcheck.features.ranks.parameters import RankParameter
from sharpcheck.features.ranks.roster import Roster
from sharpcheck.features.replicas import drafts, updates
from sharpcheck.model.findings import Code

_NEVER_REDUCED = (
    "No collective has sent its gradient. Call Distributed.AllReduce(p.grad, ReduceOp.Average) on each parameter "
    "before the step, or use Distributed.DataParallel()."
)
_AFTER_AN_ERROR = "the ranks are not compared after their first error"
_DECLARE = "If that is meant, pass only the module that the ranks share to Expect.Replicas."


class Conclusions:
    """It gives at most one error, since every later step would be wrong because of the first."""

    def __init__(self, log: Log, roster: Roster, inputs: RankInputs) -> None:
        self._log, self._roster, self._inputs = log, roster, inputs
        self.is_over = False

    def review(self) -> None:
        has_inputs = any(each.drafts for each in self._inputs.parts.values())
        if has_inputs or any(each.mistakes or each.wrong_updates or each.parting for each in self._roster):
            self._report(intents_of(self._roster), (Intent.REPLICA,))

    def finish(self, is_complete: bool, has_met: bool) -> None:
        intents = intents_of(self._roster)
        self._report(intents, (Intent.REPLICA, Intent.SILENT_REPLICA) if is_complete else (Intent.REPLICA,))
        if self.is_over:
            return
        held = [each for each in self._roster if intents[each] not in (Intent.OWN, Intent.DOUBTFUL) and each.round]
        for part in self._inputs.parts.values():
            warnings = [each.uneven for each in held if each in part.parameters and intents[each] is Intent.REPLICA]
            if uneven := next(filter(None, warnings), None):
                drafts.report(self._log, [replace(uneven, cause=part.split_at)])
        declared = next((each.declared_at for each in self._roster if each.declared_at), None)
        if declared and any(each.round for each in self._roster) and not any(each.declared_at for each in held):
            self._log.list_unchecked(declared, "backwards have run, and none has reached this replica")
        self._report_own_parts(intents)
        self._report_unshared(intents)
        if is_complete and (idle := updates.never_updated([each for each in held if each.reduced_at])):
            drafts.report(self._log, idle)
        for site, reason in next((each.unchecked[:1] for each in held if each.unchecked), ()):
            self._log.list_unchecked(site, reason)
        for parameter in held:
            if why := _why_unchecked(parameter, intents[parameter], held, has_met):
                self._log.list_unchecked(parameter.declared_at or parameter.used_at, why)
                break

    def _report(self, intents: dict[RankParameter, Intent], due: tuple[Intent, ...]) -> None:
        held = [each for each in self._roster if intents[each] in due]
        averaged = [each for each in self._roster if intents[each] is Intent.AVERAGED]
        # Ranks that split a table or a layer between them all run the rest on the same samples.
        is_split = bool(self._roster.left_out) or Intent.OWN in intents.values()
        self._report_inputs({*averaged, *(each for each in held if intents[each] is Intent.REPLICA or not is_split)})
        # In the order in which each leads to the next. A wrapped model's ranks are compared at each backward.
        found = (
            [(each, draft) for each in (*held, *averaged) for draft in each.mistakes]
            or [(each, draft) for each in held for draft in each.wrong_updates]
            or [(each, draft) for each in held if not each.is_wrapped for draft in each.parting]
        )
        if not found or self.is_over:
            return
        self.is_over = True
        self._log.list_unchecked(found[0][0].declared_at or found[0][0].used_at, _AFTER_AN_ERROR)
        found.sort(key=lambda pair: pair[1].step or 0)
        first, others = self._explained(*found[0]), [each for _, each in found[1:] if each.code is found[0][1].code]
        if isinstance(first, drafts.DeviceDraft):
            drafts.report(self._log, [each for each in (first, *others) if isinstance(each, drafts.DeviceDraft)])
        else:
            self._log.report([first, *(replace(each, notes=()) for each in others)])

    def _report_own_parts(self, intents: dict[RankParameter, Intent]) -> None:
        """A module that starts equal, and is in one loss with replicas, is as doubtful as a part of their model."""
        doubtful = {each for each in self._roster if intents[each] is Intent.DOUBTFUL}
        for part in self._inputs.parts.values() if not any(each.declared_at for each in self._roster) else ():
            if any(intents[each] is Intent.REPLICA for each in part.parameters):
                doubtful.update(each for each in part.parameters if intents[each] is Intent.OWN and each.starts_equal)
        if apart := [each for each in self._roster if each in doubtful and each.parting]:
            message = f"each rank trains its own {apart[0].name}, in a model of which the ranks share the rest"
            found = [replace(each.parting[0], code=Code.RANKS_TRAIN_APART, message=message) for each in apart]
            self._log.report([replace(each, notes=(_DECLARE,), cause=None) for each in found])

    def _report_unshared(self, intents: dict[RankParameter, Intent]) -> None:
        """Ranks that start equal and split their batches look as if they were meant to train one model."""
        for part in self._inputs.parts.values():
            parameters = [each for each in self._roster if each in part.parameters]
            are_alike = all(each.starts_equal and not each.has_own_options for each in parameters)
            parting = [draft for each in parameters for draft in each.parting]
            if part.has_split and are_alike and parting and all(intents[each] is Intent.OWN for each in parameters):
                message = "the ranks start equal and split each batch between them, but never combine what they learn"
                draft = replace(parting[0], code=Code.RANKS_TRAIN_APART, message=message, notes=(_NEVER_REDUCED,))
                self._log.report([draft])

    def _report_inputs(self, held: set[RankParameter]) -> None:
        for part in self._inputs.parts.values():
            while part.drafts and (part.is_table or not held.isdisjoint(part.parameters)):
                self._log.report([part.drafts.pop(0)])

    def _explained(self, parameter: RankParameter, draft: Draft) -> Draft:
        """The cause of what is missing is the collective that the other parameters go through."""
        if draft.code is Code.REPLICAS_START_UNEQUAL:
            sites = [] if parameter.broadcast_at else [each.broadcast_at for each in self._roster]
            notes: tuple[str, ...] = ()
        elif parameter.reduced_at and draft.code is Code.RANKS_PART and draft.cause is None:
            handing = next(filter(None, (each.given_at for each in (parameter, *self._roster))), None)
            return replace(draft, cause=parameter.reduced_at if parameter.has_skipped_reduction else handing)
        elif parameter.reduced_at or parameter.averaged_at or parameter.is_wrapped:
            return draft
        else:
            sites, notes = [each.reduced_at or each.averaged_at for each in self._roster], (_NEVER_REDUCED,)
        cause = next(filter(None, sites), None)
        if cause is not None:
            notes = (f"{cause.title} at {cause.line_from(draft.at or cause)} leaves {parameter.name} out.",)
        return replace(draft, cause=cause or draft.cause, notes=(*notes, *draft.notes))


def _why_unchecked(parameter: RankParameter, intent: Intent, held: list[RankParameter], has_met: bool) -> str | None:
    if not has_met:
        return "the ranks did not all end, so their last update was not compared"
    if intent is Intent.SILENT_REPLICA and (parameter.parting or parameter.mistakes):
        return "the ranks step alone, and the run was stopped before they were seen to combine their weights"
    if parameter.is_pooled:
        return "each rank has several replicas, and only ranks with one are compared"
    if parameter.too_small and not any(each.is_measured for each in held):
        return "the updates are too close to the rounding of the weights to show whether they are right"
    if parameter.is_wrapped:
        return None
    if parameter.starts_equal is None and not parameter.reduced_at:
        return f"no other rank was seen to train a parameter with the name and the shape of {parameter.name}"
    if not any(each.is_updated for each in held):
        return "the ranks got gradients, but no update was seen to come from them"
    if not parameter.is_updated and parameter.previous is not None:
        return f"{parameter.name} has changed, and it could not be followed how its gradients were used"
    return None

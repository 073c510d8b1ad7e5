"""Follows a loss to its root cause: trial to actor to worker to node to raylet."""

from dataclasses import replace

from ipyray_runtime.explain.causes.cause import REPORT_ADVICE, STORE_ADVICE, STORE_FULL, Cause
from ipyray_runtime.explain.causes.cluster import gateway_cause
from ipyray_runtime.explain.causes.node import node_cause
from ipyray_runtime.explain.causes.reported import FILES
from ipyray_runtime.explain.causes.worker import worker_cause
from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.history import History
from ipyray_runtime.explain.phrases import clock, full_name, sentence, size
from ipyray_runtime.record import events as ev

# A node's trouble is dated by polling, so a loss that it caused can seem to come first.
_DATING_ERROR = 2.0


def cause_of(loss: ev.Loss, history: History) -> Cause:
    if isinstance(loss, ev.RunLost) and loss.actor:
        deaths = history.all(ev.ActorEnded, key=loss.actor)
        if death := next((one for one in deaths if one.worker == loss.worker), None):
            return cause_of(death, history)
    match loss.reason:
        case "asked" | "unused":
            return _asked_for(loss)
        case "startup":
            return _failed_start(loss)
        case "gateway":
            return gateway_cause(history, loss.time)
        case "store":
            return _full_store(loss, history)
        case "files":
            return _out_of_files(loss, history)
        case "owner":
            return _owner_died(loss, history)
    return _process_cause(history, loss.worker, loss.node, loss.time) or _unknown(loss)


def _process_cause(history: History, worker: str, node: str, moment: float) -> Cause | None:
    own, shared = worker_cause(history, worker), node_cause(history, node)
    if shared is None or moment < shared.time - _DATING_ERROR:
        return own
    if own and own.kind != "unknown" and (own.kind == "memory" or own.time < shared.time - 0.5):
        return own
    if _crashed_while_its_node_answered(history, worker, node):
        return own
    # A node that is merely silent explains nothing that has evidence of its own.
    return own if own and not shared.settled and own.kind != "unknown" else shared


def _crashed_while_its_node_answered(history: History, worker: str, node: str) -> bool:
    """Not for SIGTERM, which a raylet that is stopping sends to its workers."""
    ended = history.last(ev.WorkerEnded, worker=worker)
    silent = history.last(ev.NodeSilent, node=node)
    crashed = ended and ended.fatal not in ("", "SIGTERM")
    return bool(ended and silent and crashed and ended.time < silent.since)


def _asked_for(loss: ev.Loss) -> Cause:
    clause = loss.detail or "nothing used it any more"
    # Thousands of short-lived actors make a few rows.
    key = f"normal/{loss.subject.notebook}/{loss.subject.name}/{clause}/{loss.time // 60:.0f}"
    return Cause(key, "asked", loss.time, clause, sentence(clause), normal=True)


def _failed_start(loss: ev.Loss) -> Cause:
    *earlier, last = loss.detail.strip().splitlines() or ["Ray gave no reason"]
    key = f"start/{loss.subject.name}/{last[:80]}/{loss.time // 60:.0f}"
    failed = f"could not start: {last.strip()}"
    steps = (Step("saw", "\n".join(earlier[-8:])),) if earlier else ()
    return Cause(key, "startup", loss.time, f"it {failed}", sentence(failed), steps=steps)


def _full_store(loss: ev.Loss, history: History) -> Cause:
    sample = history.last(ev.Sample, loss.time + 1, node=loss.node)
    capacity = f" ({size(sample.store_total)})" if sample and sample.store_total else ""
    clause = f"the object store of {loss.node_name or 'its node'}{capacity} {STORE_FULL}"
    return Cause(
        key=f"store/{loss.node}/{loss.time // 60:.0f}",
        kind="store",
        time=loss.time,
        clause=clause,
        title=sentence(clause),
        node=loss.node,
        steps=(Step("saw", loss.detail),) if loss.detail else (),
        advice=(STORE_ADVICE,),
    )


def _out_of_files(loss: ev.Loss, history: History) -> Cause:
    clause = FILES.clause(history, loss.node, loss.pid, loss.time)
    return Cause(
        key=f"worker/{loss.worker}",
        kind="files",
        time=loss.time,
        clause=f"its process {clause}",
        title=f"A worker on {loss.node_name} {clause}",
        node=loss.node,
        advice=(FILES.advice,),
    )


def _owner_died(loss: ev.Loss, history: History) -> Cause:
    ended = history.last(ev.WorkerEnded, worker=loss.owner_worker)
    ran = next(iter(history.all(ev.Loss, worker=loss.owner_worker)), None)
    subject = loss.maker or (ran and ran.subject) or (ended and ended.subject)
    owner = f"the process of {full_name(subject)}" if subject else "the process that made it"
    advice = (
        'what plain Ray code makes dies with its maker: use %%actor, --keep or lifetime="detached"'
    )
    known = ended or ran
    root = known and _process_cause(history, loss.owner_worker, known.node, known.time)
    if ran and ran.reason in ("asked", "unused"):
        root = _asked_for(ran)
    if not root:
        return Cause(
            key=f"worker/{loss.owner_worker or loss.key}",
            kind="unknown",
            time=loss.time,
            clause=f"its owner, {owner}, had ended; why is unknown",
            title="The owner of Ray objects or actors ended",
            advice=(advice,),
        )
    link = Step("because", f"its owner was {owner}, which ended at {clock(root.time)}")
    return replace(
        root,
        clause=f"its owner, {owner}, ended: {root.clause}",
        steps=(link, *root.steps),
        advice=(advice, *root.advice),
    )


def _unknown(loss: ev.Loss) -> Cause:
    where = f"pid {loss.pid} on {loss.node_name}; " if loss.pid else ""
    return Cause(
        key=f"worker/{loss.worker or loss.key}",
        kind="unknown",
        time=loss.time,
        clause="of something unknown: neither its process nor its node left a trace",
        title="Lost for an unknown reason",
        node=loss.node,
        steps=(Step("saw", f"{where}Ray said: {loss.detail or 'nothing'}"),),
        advice=(REPORT_ADVICE,),
    )

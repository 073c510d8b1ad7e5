"""Submitting a cluster's job, waiting for it and ending it, from the notebook's machine."""

import datetime
import secrets
import shutil
import sys
import time
from dataclasses import asdict, replace
from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.cluster import control
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.explain.causes.allocation import in_words
from ipyray_runtime.hosts import launcher
from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import AllocationEnded
from ipyray_runtime.record.files import EventFile, from_dict
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, submissions
from ipyray_runtime.registry.launch import Launch, RemoteHost, SshOptions
from ipyray_runtime.registry.submissions import PROGRAM, SlurmOptions, SlurmSubmission
from ipyray_runtime.slurm.commands import JobStatus, number_of
from ipyray_runtime.slurm.folder import PublishedAllocation
from ipyray_runtime.ssh import launched, tunnel
from ipyray_runtime.ssh.login import Logins
from ipyray_runtime.ssh.user import User

_RETRY_SECONDS = 5.0
_LOOK_SECONDS = 5.0


def check(ssh: SshOptions, slurm: SlurmOptions) -> None:
    if not slurm.time:
        raise IpyrayError("--slurm needs --time, such as --time 4h")
    if len(ssh.ssh) > 1:
        raise IpyrayError("with --slurm, --ssh names only the login node; --nodes says how many")


def submit(
    name: str,
    options: ClusterOptions,
    ssh: SshOptions,
    slurm: SlurmOptions,
    user: User,
    follows: SlurmSubmission | None = None,
) -> tuple[SlurmSubmission, bool]:
    """The job of this name that is queued or runs, and whether it had to be submitted.

    It takes up the login and the sweeps of the job that it `follows`.
    """
    with registry.one_at_a_time(name):
        record, old = registry.find(name), submissions.find(name)
        if (record and record.is_running()) or (old and old.is_queued()):
            if old and old.launch.options.ssh == ssh.ssh:
                return old, False
            raise IpyrayError(
                f"another cluster is named `{name}`. Choose a name with --name, or end that one "
                f"with `%cluster stop {name}`."
            )
        check(ssh, slurm)
        if not (ssh.ssh or shutil.which("sbatch")):
            raise IpyrayError("this machine has no `sbatch`. Name a login node with --ssh")
        if record:
            shut_down(record, "it was lost, and a new cluster took its name")
        logins = Logins(follows.scratch if follows else "")
        try:
            if ssh.ssh or ssh.python:
                hosts, digest = launcher.prepare(ssh.ssh or [""], ssh.python, logins, user)
            else:
                hosts, digest = [RemoteHost("", str(registry.home()), sys.executable)], ""
            if ssh.workdir:
                logins[hosts[0].name].ask(
                    hosts[0], launcher.PROGRAM, "check_workdir", path=ssh.workdir
                )
        except BaseException:
            logins.close()
            raise
        launch = Launch(ssh, hosts, "", PROGRAM, digest)
        python, key = digest and sys.executable, secrets.token_hex(8)
        new = SlurmSubmission(name, options, slurm, launch, str(logins.folder), python, key)
        _submit(new, follows.key if follows else "", user)
        return new, True


def join(submission: SlurmSubmission, user: User) -> ClusterRecord:
    """Its cluster, once the job has an allocation. An interrupt leaves the job alone."""
    name = submission.name
    if not submission.is_queued() and (record := registry.find(name)):
        logins = Logins(record.scratch)
        logins.open(submission.launch.hosts[0].name, user)
        tunnel.forward(record, logins)
        tunnel.keep(record)
        return record
    if submission.has_ended:
        job = number_of(submission.job)
        raise ClusterLost(f"Slurm job {job} has ended. `%cluster restart {name}` submits it again.")
    found = _ask_patiently(submission, user, "wait", after=submission.number)
    with registry.one_at_a_time(name):
        if "ended" in found:
            raise _ended(submission, found)
        allocation = PublishedAllocation(**found["allocation"])
        if (record := registry.find(name)) and record.id == allocation.id:
            return record  # Another kernel was waiting too.
        record = _record(submission, allocation)
        launched.register(record, Logins(record.scratch))
        submission.cluster, submission.number = record.id, allocation.number
        submission.save()
    if not control.answers(record) and record.is_running():
        raise IpyrayError(
            f"job {number_of(submission.job)} runs, but its gateway at {allocation.target} cannot "
            f"be reached from {submission.launch.place}. That needs AllowTcpForwarding in the "
            "login node's sshd, and no firewall before the nodes. `%cluster stop` ends the job."
        )
    return record


def add_node(submission: SlurmSubmission, options: ClusterOptions, user: User) -> str:
    """Returns the node's name. An interrupt cancels its job."""
    host = submission.launch.hosts[0]
    found = _ask(submission, user, "add", options=options.given(), python=host.python)
    if "ended" in found:
        raise IpyrayError(f"the node did not join, because {_cause(found)[1]}")
    return str(found["node"])


def stop(
    submission: SlurmSubmission, user: User, *, force: bool, notebook: str, keep_login: bool = False
) -> bool:
    """Gives the allocation back, or leaves the queue. False if the job had ended."""
    record, was_queued = registry.find(submission.name), submission.is_queued()
    if record:
        launched.stop(record, user, force=force, notebook=notebook, keep_logins=keep_login)
    elif was_queued:
        try:
            _ask(submission, user, "cancel")
        except IpyrayError as error:
            if not force or keep_login:
                raise
            user.note(f"Job {number_of(submission.job)} was not cancelled: {error}")
    _close(submission, keep_login=keep_login)
    return bool(record) or was_queued


def queue_line(submission: SlurmSubmission, user: User) -> str:
    """Where it stands in the queue; nothing if `join` would not wait."""
    found = _ask(submission, user, "wait", after=submission.number, at_most=_LOOK_SECONDS)
    return waiting_line(found) if "status" in found else ""


def waiting_line(found: Any) -> str:
    status, problem = found["status"] and JobStatus(*found["status"]), found["problem"]
    line = f"Slurm job {number_of(found['job'])}"
    if status is None:
        line += " is submitted"
    elif status.state == "RUNNING":
        line += " has its nodes, and is starting Ray"
    elif status.state != "PENDING":
        line += f" is {status.state.lower().replace('_', ' ')}"
    else:
        reason = "" if status.reason in ("", "None") else f" ({status.reason})"
        start = status.start and datetime.datetime.fromtimestamp(status.start)
        form = "%H:%M" if start and start.date() == datetime.date.today() else "%a %d %b, %H:%M"
        estimate = f"estimated start {start:{form}}" if start else "no estimated start yet"
        line += f" is queued{reason}; {estimate}"
    return f"{line}. {problem}" if problem else line


def _submit(new: SlurmSubmission, follows: str, user: User) -> None:
    request = {"name": new.name, "options": asdict(new.options), "slurm": asdict(new.slurm)}
    more = {"variables": launcher.ray_variables(), "allow_public": new.launch.options.allow_public}
    user.status("submitting the job")
    try:
        python = new.launch.hosts[0].python
        new.job = _ask(new, user, "submit", request=request | more, python=python, follows=follows)
    except BaseException:
        with suppress(IpyrayError):  # It may have reached the queue.
            _ask(new, user, "cancel")
        _log_out(new)
        raise
    new.save()


def _ask(submission: SlurmSubmission, user: User, verb: str, **given: Any) -> Any:
    host = submission.launch.hosts[0]
    shell = Logins(submission.scratch).open(host.name, user)
    with shell.request(host, PROGRAM, verb, {"key": submission.key, **given}) as program:
        return program.result(lambda found: user.status(waiting_line(found)))


def _ask_patiently(submission: SlurmSubmission, user: User, verb: str, **given: Any) -> Any:
    """A wait in the queue outlasts a laptop's sleep."""
    while True:
        try:
            return _ask(submission, user, verb, **given)
        except IpyrayError as error:
            if error._code != ErrorCode.LINK_DOWN:
                raise
            cause = str(error).partition("\n")[0]
            user.status(f"Slurm job {number_of(submission.job)} keeps its place, but {cause}")
            time.sleep(_RETRY_SECONDS)


def _record(submission: SlurmSubmission, allocation: PublishedAllocation) -> ClusterRecord:
    from ipyray_runtime.cluster import certificates  # slow, and a local start imports this module

    record = ClusterRecord(
        name=submission.name,
        id=registry.check_name(allocation.id),
        kind="remote",
        address=allocation.target,
        token=allocation.token,
        home=str(registry.home()),
        started=allocation.started,
        python=submission.python,
        options=submission.options,
        scratch=submission.scratch,
        cpus_per_node=allocation.cpus_per_node,
        certificate=allocation.certificate,
        tls_name=certificates.name_in(allocation.certificate),
        launch=replace(submission.launch, target=allocation.target),
    )
    if submission.launch.hosts[0].name:
        record.address = f"unix:{tunnel.socket_of(record)}"
    return record


def _cause(found: dict[str, Any]) -> tuple[AllocationEnded, str]:
    ended = from_dict(found["ended"])
    assert isinstance(ended, AllocationEnded)
    ended = replace(ended, time=time.time())
    return ended, f"{in_words(ended)}.\n{ended.evidence}".strip()


def _ended(submission: SlurmSubmission, found: dict[str, Any]) -> ClusterLost:
    """For a job that ended unseen. It gets a record, so that `%why` knows too."""
    ended, cause = _cause(found)
    home = str(registry.home())
    record = ClusterRecord(submission.name, submission.key, "remote", "", "", home, 0)
    record.open_record_dir()
    EventFile(record.record_dir, "notes").append(ended)
    _close(submission)
    return ClusterLost(
        f"cluster `{submission.name}` is not running, because {cause}\n"
        "`%cluster restart` submits it again."
    )


def _close(submission: SlurmSubmission, *, keep_login: bool = False) -> None:
    submission.has_ended = True
    # Another kernel may have submitted the next one meanwhile.
    if (latest := submissions.find(submission.name)) and latest.key != submission.key:
        return
    submission.save()
    if not keep_login:
        _log_out(submission)


def _log_out(submission: SlurmSubmission) -> None:
    logins = Logins(submission.scratch)
    logins.close_one(submission.launch.hosts[0].name)
    logins.close()

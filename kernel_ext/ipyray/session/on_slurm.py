"""Starting a cluster as a Slurm job, or again, for the notebook and the command alike."""

from dataclasses import dataclass, replace

from ipyray.text import cluster_status
from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, submissions
from ipyray_runtime.registry.launch import SshOptions, name_for
from ipyray_runtime.registry.submissions import SlurmOptions, SlurmSubmission
from ipyray_runtime.slurm import launcher, script
from ipyray_runtime.slurm.commands import number_of
from ipyray_runtime.ssh.user import User


class SlurmCaller:
    """The `ipyray` command. A notebook has more to do at each step."""

    notebook = ""

    def stopped(self) -> None:
        """The job that is being replaced has ended."""

    def queued(self, name: str) -> None:
        """The cluster of that name has a job."""

    def keeps_place(self) -> bool:
        """After an interrupt."""
        return False


@dataclass(frozen=True)
class SlurmStart:
    name: str
    options: ClusterOptions
    ssh: SshOptions
    job: SlurmOptions
    replaces: SlurmSubmission | None
    bg: bool
    dry_run: bool

    def run(
        self, user: User, caller: SlurmCaller, *, force: bool = False
    ) -> tuple[ClusterRecord | None, bool]:
        """The cluster, unless there is none yet, and whether its job is new."""
        if self.dry_run:
            launcher.check(self.ssh, self.job)
            user.note(script.batch_script(self.name, self.options, self.job).rstrip())
            return None, False
        if self.replaces:
            launcher.check(self.ssh, self.job)
            launcher.stop(
                self.replaces, user, force=force, notebook=caller.notebook, keep_login=True
            )
            caller.stopped()
        asked = self.name, self.options, self.ssh, self.job
        submission, is_new = launcher.submit(*asked, user, follows=self.replaces)
        caller.queued(self.name)
        if not is_new and (differences := self._differences(submission)):
            user.note(f"{differences} A restart with these options applies them.")
        job, is_queued = f"Slurm job {number_of(submission.job)}", submission.is_queued()
        if self.bg and is_queued:
            user.note(f"{job} is queued for `{self.name}`. The next remote cell waits for it.")
            return None, is_new
        try:
            return launcher.join(submission, user), is_new
        except KeyboardInterrupt:
            if is_queued and not caller.keeps_place():
                launcher.stop(submission, user, force=True, notebook=caller.notebook)
                user.note(f"Cancelled {job}.")
            raise KeyboardInterrupt from None
        except ClusterLost as error:
            if is_new or not submission.has_ended:
                raise
            user.note(str(error).partition("\n")[0])
        return self.run(user, caller)

    def _differences(self, submission: SlurmSubmission) -> str:
        has = {"nodes": 1} | submission.options.given() | submission.slurm.given()
        return cluster_status.other_options(has, self.options.given() | self.job.given())


def name_of(name: str | None, ssh: SshOptions, slurm: bool, default: str) -> str:
    return name or (name_for(ssh.ssh[0]) if ssh.ssh else "slurm" if slurm else default)


def plan(
    name: str,
    options: ClusterOptions,
    ssh: SshOptions,
    job: SlurmOptions,
    *,
    slurm: bool,
    bg: bool,
    dry_run: bool,
    restart: bool,
) -> SlurmStart | None:
    """None if the cluster is not Slurm's. One that has a job needs no `slurm`."""
    old = submissions.find(name)
    if old and not (restart or old.is_queued() or registry.find(name)):
        old = None
    if not (slurm or old):
        given = [*job.given(), *["bg"] * bg, *["dry-run"] * dry_run]
        if given:
            raise IpyrayError(f"--{given[0]} goes with --slurm")
        return None
    start = SlurmStart(name, options, ssh, job, None, bg, dry_run)
    if old:
        start = replace(start, ssh=old.launch.options.but(ssh))
    if old and (restart or not slurm):
        start = replace(start, options=old.options.but(options), job=old.slurm.but(job))
    return replace(start, replaces=old) if restart else start


def add_node(cluster: ClusterRecord, host: str | None, options: ClusterOptions, user: User) -> str:
    """The node's name; nothing if the cluster is not Slurm's."""
    if not (submissions.is_slurm(cluster) and (submission := submissions.find(cluster.name))):
        return ""
    if host:
        raise IpyrayError("Slurm chooses the node, so `add-node` takes no host there")
    return launcher.add_node(submission, options, user)


def stop(name: str, user: User, *, force: bool) -> str:
    """For a job that is still queued. Returns what to say; nothing if there is no such job."""
    submission = submissions.find(name)
    if not (submission and submission.is_queued()) or registry.find(name):
        return ""
    launcher.stop(submission, user, force=force, notebook="")
    return f"Cancelled Slurm job {number_of(submission.job)} of cluster `{name}`."

"""The commands `ipyray why` and `ipyray doctor`."""

import argparse
from pathlib import Path


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    why = subparsers.add_parser(
        "why",
        help="explain the last failure, also after its cluster has gone",
        description="Explain the last failure, or the named job, actor, sweep, value or node.",
    )
    why.add_argument("subject", nargs="?", default="", metavar="NAME")
    why.add_argument(
        "--name",
        "--cluster",
        dest="cluster",
        default="",
        metavar="CLUSTER",
        help="by default, the cluster that was active last",
    )
    why.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report too")
    why.set_defaults(run=_why)
    doctor = subparsers.add_parser(
        "doctor", help="check versions, limits, shared memory, stale clusters and the panel"
    )
    doctor.set_defaults(run=_doctor)


def _why(arguments: argparse.Namespace) -> int:
    from ipyray_runtime.client.history import gather_folder, last_record
    from ipyray_runtime.errors import IpyrayError
    from ipyray_runtime.explain.explainer import explain
    from ipyray_runtime.explain.report import write_report

    folder = last_record(arguments.cluster)
    if folder is None:
        named = f" named `{arguments.cluster}`" if arguments.cluster else ""
        raise IpyrayError(f"there is no record of a cluster{named} under IPYRAY_HOME")
    history = gather_folder(folder, arguments.subject)
    explanation = explain(history, arguments.subject)
    print(explanation)
    if arguments.report:
        print(f"Wrote {write_report(arguments.report, folder.parent.name, explanation, history)}")
    return 0


def _doctor(_arguments: argparse.Namespace) -> int:
    from ipyray.cli.doctor import examine

    findings = examine()
    for level, topic, text, fix in findings:
        print(f"{level:<8} {topic:<14} {text}" + (fix and f"\n{'':<23} fix: {fix}"))
    return int(any(finding.level == "problem" for finding in findings))

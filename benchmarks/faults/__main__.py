"""Runs each fault in each context, under ipyray and under stock Ray, and prints the table."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.faults.catalog import BY_NAME, CONTEXTS, Fault
from benchmarks.faults.ours import Answer, Bench
from benchmarks.faults.stock import ask_stock


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(BY_NAME))
    parser.add_argument("--without-stock", action="store_true", help="skip stock Ray's side")
    parser.add_argument("--verbose", action="store_true", help="print every answer in full")
    arguments = parser.parse_args()
    if unknown := set(arguments.faults) - BY_NAME.keys():
        parser.error(f"no such fault: {', '.join(unknown)}")
    print(f"Seconds to the answer, during: {' / '.join(CONTEXTS)}.\n")
    print(
        "| Fault | ipyray, s | ipyray says | Stock Ray, s | Stock Ray says |\n|---|---|---|---|---|"
    )
    wrong, loads = [], []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        try:
            for fault in map(BY_NAME.__getitem__, arguments.faults or BY_NAME):
                ours = {context: bench.inject(fault, context) for context in CONTEXTS}
                bench.rest()
                has_stock = not (arguments.without_stock or "gateway" in fault.name)
                stock = ask_stock(fault) if has_stock else {}
                print(_row(fault, ours, stock), flush=True)
                loads.append(os.getloadavg()[0])
                for context, answer in ours.items():
                    wrong += [f"{fault.name}, {context}: {one}" for one in answer.problems(fault)]
                    if arguments.verbose:
                        print(
                            context,
                            answer.text,
                            answer.why,
                            stock.get(context),
                            sep="\n",
                            file=sys.stderr,
                        )
        finally:
            bench.close()
    print(f"\n{os.cpu_count()} cores; load average {min(loads):.1f} to {max(loads):.1f}.")
    print("\n".join(wrong) or "Every answer of ipyray's named the right root cause.")
    return int(bool(wrong))


def _row(fault: Fault, ours: dict[str, Answer], stock: dict[str, tuple[float | None, str]]) -> str:
    lines = ours["cell"].text.splitlines()
    said = next((line for line in lines if fault.words[0] in line), "(the wrong answer)")
    answers = dict.fromkeys(said[:110] for _, said in stock.values())
    cells = (
        fault.name,
        " / ".join(f"{answer.seconds:.1f}" for answer in ours.values()),
        said.strip(),
        " / ".join(
            "none" if seconds is None else f"{seconds:.1f}" for seconds, _ in stock.values()
        ),
        " / ".join(answers),
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    sys.exit(main())

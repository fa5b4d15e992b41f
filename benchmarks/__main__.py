"""Check that the contenders agree, then print each ratio (the peer's time over ours)."""

import argparse
import dataclasses
import os
import shlex
import statistics
import sys
import traceback
from pathlib import Path

from . import machine, report
from .runner import Runner, new_worker, summarise
from .sections import MEAN_TARGETS, SECTIONS

PEERS = ["jax", "jax.jvp", "torch", "torch.compile", "autograd", "sklearn", "casadi", "numpy"]


def parse_options():
    listing = "\n".join(f"  {name:12}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"sections:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all")
    add("-k", "--cases", nargs="+", metavar="TEXT", help="only cases with one of these in the name")
    add("--against", nargs="*", choices=PEERS, default=PEERS, help="these peers only, or none")
    add("--no-torch-compile", action="store_true", help="skip the peer that is slowest to start")
    add("--seed", type=int, default=0, help="draws the shapes (default: 0)")
    add("--rounds", type=int, default=5, help="measurements for each median (default: 5)")
    add("--output", type=Path, default="build/benchmarks", help="default: build/benchmarks")
    add("--fashion-mnist", default="/usr/share/datasets/fashion-mnist", metavar="FOLDER")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}: choose from {', '.join(SECTIONS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.sections = options.sections or list(SECTIONS)
    if not any(selected_cases(section, options) for section in options.sections):
        parser.error(f"no case has any of {options.cases} in its name")
    return options


def selected_cases(section, options):
    skipped = set(PEERS) - set(options.against)
    skipped |= {"torch.compile"} if options.no_torch_compile else set()
    return [
        dataclasses.replace(
            case, contenders={k: v for k, v in case.contenders.items() if k not in skipped}
        )
        for case in SECTIONS[section](options)
        if not options.cases or any(text in case.name for text in options.cases)
    ]


def run_section(section, options, runner, ceiling):
    """Yields a row for each case. One that fails does not stop the others."""
    ratios = []
    for case in selected_cases(section, options):
        row = {"section": section, "name": case.name, "target": case.target}
        try:
            row |= summarise(case, runner.run(case), ceiling)
        except Exception as error:
            traceback.print_exception(error.__cause__ or error, limit=0)
            row["error"] = f"{type(error).__name__}: {error}"
        ratios.append(row.get("ratio"))
        yield row
    if section in MEAN_TARGETS and not options.cases and all(ratios):
        row = {"section": section, "name": "geometric mean", "target": MEAN_TARGETS[section]}
        yield row | {"ratio": statistics.geometric_mean(ratios)}


def main():
    options = parse_options()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)  # the workers' OpenBLAS then picks its best kernels
    # In a worker, because every later worker's peak memory starts from that of this process.
    with new_worker() as worker:
        hardware = worker.submit(machine.describe).result()
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    results = {"command": command, "machine": hardware, "rows": []}
    print(report.caption(results), report.HEADER, sep="\n\n", flush=True)
    with Runner(options.rounds) as runner:
        for section in options.sections:
            for row in run_section(section, options, runner, hardware["ceiling"]):
                results["rows"].append(row)
                print(report.line(row), flush=True)
    report.write(results, options.output)
    print(f"\n{report.tally(results['rows'])} The table and the chart are in {options.output}.")
    return any("error" in row for row in results["rows"])


if __name__ == "__main__":
    sys.exit(main())

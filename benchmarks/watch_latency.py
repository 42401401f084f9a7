"""How long is it from a save to its verdict? Watches a copy of a candidate, and saves it again with a new comment."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import forgekernel
from forgekernel.attempts.records import next_to_confirm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op")
    parser.add_argument("file", type=Path)
    parser.add_argument("--workload", required=True)
    parser.add_argument("--saves", type=int, default=5)
    parser.add_argument("--pause", type=float, default=2.0, help="seconds from a verdict to the next save")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(shutil.copy(arguments.file, folder))
        saves, last = 0, time.monotonic()
        for state in forgekernel.watch(
            arguments.op, file, workloads=[arguments.workload], attempts=arguments.saves + 1
        ):
            for attempt in state.attempts[-1:]:
                assert attempt.result is not None, "no save comes before a verdict"
                kind = "confirmation" if attempt.confirmation else "first verdict"
                print(f"{attempt.number}: {kind} after {time.monotonic() - last:.2f} s.", *attempt.result.reasons)
            # Only the first and the last attempt are left the time for their confirmations.
            confirming = saves == 0 and next_to_confirm(state.attempts, state.best_attempt)
            if len(state.attempts) > saves < arguments.saves and not confirming:
                time.sleep(arguments.pause)
                saves += 1
                file.write_text(f"{file.read_text()}# save {saves}\n")
            if state.attempts:
                last = time.monotonic()
    waits = [each.wait_s for each in state.attempts if each.wait_s]
    compiling = statistics.median(each.compile_s for each in state.attempts[1:])
    print(
        f"{arguments.op} {arguments.workload} on {state.hardware}: median {statistics.median(waits):.2f} s and worst "
        f"{max(waits):.2f} s of {len(waits)} saves, plus {compiling:.2f} s to import and compile"
    )


if __name__ == "__main__":
    main()

"""Usage: python -m benchmarks.training_step qwen|llama [capture] [libraries] [planted] [same=RUNSxSECONDS]

Run it in an empty workspace on a GPU with transformers and accelerate. `libraries` uses the last capture there.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from forgekernel.report.capture import print_capture
from forgekernel.training.records import Capture

HERE, CAPTURED = Path(__file__).resolve().parent, Path(".forge/capture/capture.json")


def forge(model: str, *arguments: str) -> Any:
    command = [sys.executable, "-m", "forgekernel", *arguments, "--json", "--", sys.executable, f"{HERE / model}.py"]
    start = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE)
    print(f"{' '.join(arguments)}: status {done.returncode} after {time.monotonic() - start:.1f} s")
    result = json.loads(done.stdout)
    return sys.exit(result["error"]) if "error" in result else result


def show(result: dict[str, Any]) -> None:
    print(result["verdict"], *result["reasons"], *result["notes"], result["checked"], result["workloads"][0]["pairs"])
    for name, each in result["measures"].items():
        ratio = "{value:.4f} ({low:.4f} to {high:.4f})".format(**each["ratio"])
        print(f"  {name}: {each['before']['value']:.5g} to {each['after']['value']:.5g}, {ratio}")


def capture(model: str) -> None:
    captured = msgspec.convert(forge(model, "capture"), Capture)
    print_capture(captured, CAPTURED)
    for site in (each for each in captured.sites if each.op):
        ran = (f"{one.name} {one.saves_ms:.1f}, {one.adds_host_ms:.1f}" for one in site.libraries if not one.reason)
        print(f"{site.op}, GPU ms saved and host ms added: {'; '.join(ran)}")
    others = [each for each in captured.sites if each.name not in ("torch.nn.modules.linear.Linear.forward", "idle")]
    matched, total = sum(each.ms for each in others if each.op), sum(each.ms for each in others)
    optimizer = next(each.ms for each in others if each.name == "optimizer")
    print(
        f"Outside the linear layers {matched / total:.1%} match, or {matched / (total - optimizer):.1%} without AdamW."
    )


def libraries(model: str) -> None:
    best = msgspec.json.decode(CAPTURED.read_bytes(), type=Capture).recommended
    result = forge(model, "step", *(word for op, each in best.items() for word in ("--use", f"{op}={each.name}")))
    show(result)
    if not result["measures"]:
        sys.exit(1)
    before, after = (result["measures"]["gpu_ms"][side]["value"] for side in ("before", "after"))
    predicted = sum(each.saves_ms or 0 for each in best.values())
    print(f"The GPU time saved is {before - after:.1f} ms, and the prediction was {predicted:.1f} ms.")


def main(model: str, *tasks: str) -> None:
    for task in tasks:
        if task == "planted":
            show(forge(model, "step", "--use", f"rms_norm={HERE / 'planted.py'}"))
        elif task.startswith("same="):
            runs, seconds = task.removeprefix("same=").split("x")
            for _ in range(int(runs)):
                show(forge(model, "step", "--seconds", seconds))
        else:
            {"capture": capture, "libraries": libraries}[task](model)


main(*sys.argv[1:])

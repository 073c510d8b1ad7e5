"""Explains a GPU's errors: memory that ran out, and a kernel that failed."""

from ipyray_runtime.explain.explanation import Step
from ipyray_runtime.explain.phrases import listing, size
from ipyray_runtime.record import events as ev


def gpu_failure(
    kind: str, subject: ev.Subject, seen: ev.GpuFailed | None
) -> tuple[str, list[Step]]:
    """For a kind of `logs.gpu_error`: what follows "because", and the steps."""
    gpu = seen.gpu if seen else "its GPU"
    if kind == "gpu memory":
        total = f" ({size(seen.total)})" if seen and seen.total else ""
        return f"{gpu}{total} ran out of memory", _out_of_memory(seen)
    if subject.kind in ("call", "actor"):
        fate = f"the actor cannot use its GPU again until `%actor restart {subject.name}`"
    else:
        fate = "its worker was retired; the next run gets a new one"
    return f"a kernel failed on {gpu}", [
        Step("because", "most often an index or a class label is out of range"),
        Step("so", f"what it changed on the GPU is lost, and {fate}"),
        Step(
            "next",
            "the traceback may show a later line: run it with --env CUDA_LAUNCH_BLOCKING=1, "
            "or on the CPU, whose error names the index",
        ),
    ]


def _out_of_memory(seen: ev.GpuFailed | None) -> list[Step]:
    steps = []
    advice = "a smaller batch, torch.autocast, or torch.no_grad() where nothing is trained"
    if seen and seen.allocated:
        largest = sorted(seen.variables.items(), key=lambda variable: -variable[1])
        parts = [f"{size(held)} in `{name}`" for name, held in largest]
        rest = seen.allocated - sum(seen.variables.values())
        if parts and rest > seen.allocated / 100:
            parts.append(f"{size(rest)} elsewhere, as in activations saved for backward()")
        held = f"it held {size(seen.allocated)}"
        steps.append(Step("because", f"{held}: {listing(parts)}" if parts else held))
    if seen and seen.others:
        others = [f"{one.name} {size(one.memory) if one.memory else ''}" for one in seen.others]
        steps.append(Step("beside", f"on that GPU too: {listing(list(map(str.strip, others)))}"))
        advice += "; or end the other work. Runs with a fraction of a GPU share its memory"
    elif seen and seen.total:
        steps.append(Step("beside", "nothing else was on that GPU"))
    return [*steps, Step("next", f"try {advice}")]

"""Location against round robin, on four hosts whose links are capped with tc. Needs root and iproute2."""

import sys
import tempfile
from pathlib import Path

from harness import ratios, row, spread

import dask_ballast as ballast

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from hosts import hosts, why_not

EXPERIMENT = """
repeats = 3
cluster = { scheduler_file = "scheduler.json", scale = 4 }
sweep = { strategy = ["location", "round-robin"] }

[workload]
kind = "graph"
graph = { vertices = 200_000, edges = 8_000_000 }
sources = { highest_degree = 2 }
batch = 1
model = "dpm"
"""

if __name__ == "__main__":
    if reason := why_not():
        sys.exit(f"skipped: {reason}")
    with tempfile.TemporaryDirectory() as scratch, hosts(["2GB"] * 4, folder := Path(scratch)) as made:
        row("links", "location (s)", "round-robin (s)", "ratio", "location (MB)", "round-robin (MB)")
        for rate in ("10gbit", "1gbit", "100mbit"):
            made.cap(rate)
            (folder / f"{rate}.toml").write_text(EXPERIMENT)
            done = made.ballast("run", folder / f"{rate}.toml", "--store", folder / "runs")
            runs = ballast.open_store(folder / "runs").select(rate)
            assert (runs["status"] == "ok").all(), done.stderr
            near, far = (runs[runs["strategy"] == name] for name in ("location", "round-robin"))
            times = [spread(list(side["seconds"])) for side in (near, far)]
            sent = [f"{side['network_bytes'].median() / 1e6:.0f}" for side in (near, far)]
            row(rate, *times, spread(ratios(far["seconds"], near["seconds"])), *sent)

"""Each command and adapter on two surveys: python benchmarks/commands.py [small] [large]

The peer is a script that imports CCL and sacc, reads the data and computes one likelihood, plus the
measured cost of as many more as the job needs at the least. For `plot` it is a GetDist script.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cobaya
import jax
import numpyro.infer.util
import sacc
from surveys import simulated
from timing import interleaved_medians, nearby_points, seconds, two_digits

import limberjax as lj

import peers  # isort: skip

SIZES = {"small": (2, 2, 8), "large": (22, 15, 12)}
ESS = 300
IN_CCL = "import pyccl, sacc, numpy; numpy.linalg.inv(sacc.Sacc.load('data.fits').covariance.dense)"
IN_GETDIST = """
import getdist.plots
plotter = getdist.plots.get_subplot_plotter()
chains = getdist.loadMCSamples("run/chain", no_cache=True)
plotter.triangle_plot(chains, ["Omega_m", "sigma8", "S8", "h", "n_s", "A_IA"], filled=True)
plotter.export("getdist.png", dpi=150)
"""


def process(folder, *arguments):
    """Its seconds, and its peak memory as GNU time measures it."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    timed = subprocess.run(["time", "-f", "%e %M", sys.executable, *arguments], **options)
    wall, kilobytes = map(float, timed.stderr.split()[-2:])
    return wall, f"{kilobytes / 2**20:.1f} GB"


def report(name, size, first, later, peer, memory=""):
    first, ratio = two_digits(first), two_digits(peer / later)
    later = f"{two_digits(later)} s" if later > 1 else f"{two_digits(1e3 * later)} ms"
    print(f"| {name} | {size} | {first} s | {later} | **{ratio}** | {memory} |", flush=True)


def adapters(analysis, config):
    model = cobaya.get_model({"likelihood": {"limberjax.CobayaLikelihood": {"config": config}}})

    def density(params):
        return numpyro.infer.util.log_density(lj.numpyro_model, (analysis,), {}, params)[0]

    return {
        "`log_likelihood`": analysis.log_likelihood,
        "Cobaya's `logpost`": model.logpost,
        "NumPyro's density and gradient": jax.jit(jax.value_and_grad(density)),
    }


def main(size, folder):
    config = simulated(folder, *SIZES[size])
    analysis = lj.Analysis.from_file(config)
    points, count = nearby_points(analysis.centre), len(analysis.parameter_names)
    print(f"{size}: {len(analysis.data)} points, {count} parameters")
    calls = adapters(analysis, str(config))
    first = {name: seconds(call, points[0]) for name, call in calls.items()}
    calls["CCL"] = peers.ccl_log_likelihood(sacc.Sacc.load(str(folder / "data.fits")))
    later = interleaved_medians({name: (call, points) for name, call in calls.items()}, rounds=2)
    for name in first:
        report(name, size, first[name], later[name], later["CCL"])

    start_up = process(folder, "-c", IN_CCL)[0]
    # A random walk needs count / 0.3 calls per sample at best (Gelman, Roberts & Gilks 1996).
    for line, likelihoods in {
        "check data.yaml": 1,
        "simulate survey.yaml -o again.fits --overwrite": 1,
        "fisher data.yaml": 2 * count,
        "fit data.yaml": 5 * (count + 1),
        f"run data.yaml -o run --overwrite --ess {ESS}": ESS * count / 0.3,
        "evidence run": 4000,
        "plot run --overwrite": 0,
    }.items():
        command = folder, "-m", "limberjax", *line.split()
        cold, memory = process(*command)
        # Compiling is a small part of a long job, which is not repeated.
        warm = process(*command)[0] if cold < 100 else cold
        peer = start_up + likelihoods * later["CCL"]
        peer = peer if likelihoods else process(folder, "-c", IN_GETDIST)[0]
        report(f"`{line.split()[0]}`", size, cold, warm, peer, memory)


for size in sys.argv[1:] or SIZES:
    with tempfile.TemporaryDirectory() as scratch:
        main(size, Path(scratch))

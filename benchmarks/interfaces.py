"""Every feature through every interface: python benchmarks/interfaces.py [FEATURE ...]

Each cell is a later call's time, how many times faster that is than the faster peer, and the first
call's seconds. CCL has no derivatives, so for those it counts six values. vmap is per cosmology.
"""

import sys
import warnings

import jax
import numpy as np
from features import CENTRE, FEATURES
from timing import interleaved_medians, seconds, two_digits

BATCH = 8
INTERFACES = {
    "plain": lambda function: function,
    "jit": jax.jit,
    "vmap": lambda function: jax.jit(jax.vmap(function)),
    "gradient": lambda function: jax.jit(jax.grad(lambda x: (function(x) ** 2).sum())),
    "Jacobian": lambda function: jax.jit(jax.jacfwd(function)),
}
CCL_CALLS = {"vmap": BATCH, "gradient": len(CENTRE) + 1, "Jacobian": len(CENTRE) + 1}


def row(feature):
    batches = list(CENTRE.values()) * np.random.default_rng(1).normal(1, 0.01, (16, BATCH, 5))
    contenders, first = {"CCL": (feature.ccl, batches[:, 0])}, {}
    for name, transform in INTERFACES.items():
        inputs = batches if name == "vmap" else batches[:, 0]
        contenders[name] = transform(feature.ours), inputs
        first[name] = seconds(contenders[name][0], inputs[0])
        if feature.jax_cosmo and name != "plain":
            contenders[name, "jax-cosmo"] = transform(feature.jax_cosmo), inputs
            contenders[name, "jax-cosmo"][0](inputs[0])
    later = interleaved_medians(contenders, rounds=1, seconds_per_turn=0.3)
    for name in INTERFACES:
        peer = min(later["CCL"] * CCL_CALLS.get(name, 1), later.get((name, "jax-cosmo"), np.inf))
        each = 1e3 * later[name] / (BATCH if name == "vmap" else 1)
        yield f"{two_digits(each)} ms, **{two_digits(peer / later[name])}** ({first[name]:.1f})"
    memory = contenders["gradient"][0].lower(batches[0, 0]).compile().memory_analysis()
    yield f"{two_digits(memory.temp_size_in_bytes / 2**20)} MB"


warnings.filterwarnings("ignore", module="pyccl")
print("| Feature | Size |", " | ".join(INTERFACES), "| Gradient's memory |")
for name in sys.argv[1:] or FEATURES:
    # A solver's time does not depend on what is asked of its table.
    for size in ["small"] if name == "CAMB" else ["small", "large"]:
        jax.clear_caches()
        cells = row(FEATURES[name](size == "large"))
        print(f"| {name} | {size} |", " | ".join(cells), "|", flush=True)

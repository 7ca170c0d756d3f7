"""Runs a script on a Ray that stays on loopback and contacts nothing: local_ray.py SCRIPT ARGUMENTS..."""

import os
import runpy
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as home:
    # Unless this file describes its cluster, Ray asks the clouds' metadata servers where it is,
    # even with usage statistics off.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # The last one, despite its name, makes Ray use loopback on any system.
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

    import ray
    from ray._private.accelerators import get_all_accelerator_resource_names

    ray.init(
        address="local",
        include_dashboard=False,
        num_cpus=4,
        # Ray probes for each kind of accelerator whose count it is not given.
        num_gpus=0,
        resources=dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
        object_store_memory=200 << 20,
        _temp_dir=home,
    )
    try:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        ray.shutdown()

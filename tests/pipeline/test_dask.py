import os
import signal
import time

from distributed import Client, LocalCluster

from betimes import Pipeline
from tests.pipeline.support import noting


def test_a_stage_runs_on_a_dask_cluster_with_its_setup_and_survives_a_killed_worker(tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()

    def work(item, name):
        time.sleep(0.005)
        with open(tmp_path / "calls", "a") as calls:
            calls.write(".")
        return item * 2, os.getpid(), name

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path,
    )
    with cluster, Client(cluster) as client:
        pipeline = Pipeline().map(work, mode=client.get_executor(), setup=noting(notes), workers=6)
        # Equal items are still separate calls.
        pipeline.run([1] * 20)
        assert (tmp_path / "calls").read_text() == "." * 20
        assert not list(notes.glob("open-*"))

        results = []
        for result in pipeline.stream(range(200), ordered=True):
            results.append(result)
            if len(results) == 50:
                victim = result[1]
                os.kill(victim, signal.SIGKILL)
        values, pids, names = zip(*results, strict=True)
        assert values == tuple(range(0, 400, 2))
        assert len(set(pids)) >= 2 and os.getpid() not in pids
        assert all(name.startswith(f"open-{pid}-") for _, pid, name in results)
        assert len(set(names)) <= 6
        assert {path.name.split("-")[1] for path in notes.glob("open-*")} == {str(victim)}

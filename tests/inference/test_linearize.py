import h5py
import models
import numpy as np
import pytest
from models import SELF, WORLD
from threadpoolctl import threadpool_info, threadpool_limits

import oedtoolkit as oed
from oedtoolkit.core.progress import silent
from oedtoolkit.io.records import to_json
from oedtoolkit.parallel.collectives import on_root
from oedtoolkit.parallel.sharing import share_samples


@pytest.mark.parallel
@pytest.mark.parametrize("at", ["prior", "map"])
@pytest.mark.parametrize("build", [models.everything, models.elastic, models.stokes, models.bvp])
def test_sharing_samples_or_the_mesh_gives_the_serial_study(build, at):
    serial = oed.linearize(build(SELF), 3, seed=5, at=at, comm=SELF)
    for comm in (SELF, WORLD):
        shared = oed.linearize(build(comm), 3, seed=5, at=at)
        assert shared.provenance.mesh == serial.provenance.mesh
        for name, block in serial.blocks.items():
            assert shared.blocks[name] == pytest.approx(block, abs=1e-5 * block.max())


def test_seeds_differ_and_more_samples_extend_fewer():
    problem = models.advection()
    two, three, other = (
        oed.linearize(problem, *arguments).blocks["gram"] for arguments in [(2,), (3,), (2, 1)]
    )
    assert three[:2] == pytest.approx(two)
    assert other != pytest.approx(two, rel=0.01)


@pytest.mark.parallel
def test_several_ranks_work_on_one_thread_each():
    def threads(sample=None):
        return {pool["num_threads"] for pool in threadpool_info()}

    with threadpool_limits(2):
        before = threads()
        during = share_samples(threads, 2, SELF, WORLD, silent, "samples")
        assert during == 2 * [{1} if WORLD.size > 1 else before]
        assert threads() == before != {1}


@pytest.mark.parallel
@pytest.mark.slow
def test_an_error_in_one_group_stops_the_others():
    done = []

    def work(sample):
        if sample == 3:
            raise ZeroDivisionError("in a callback")
        done.append(sample)

    with pytest.raises(ZeroDivisionError, match="in a callback"):
        share_samples(work, 10**8, SELF, WORLD, silent, "")
    assert len(done) < 10**7


@pytest.mark.parallel
def test_an_error_that_cannot_be_pickled_reaches_every_rank():
    class Cancelled(Exception):
        pass

    def work(sample):
        if sample == 0:
            raise Cancelled("by the user")

    kind = Cancelled if WORLD.rank == 0 else RuntimeError
    with pytest.raises(kind, match="by the user"):
        share_samples(work, 4, SELF, WORLD, silent, "")
    with pytest.raises(kind, match="by the user"):
        on_root(WORLD, lambda: work(0))
    with pytest.raises(kind, match="by the user"):
        share_samples(str, 4, SELF, WORLD, lambda *_: work(WORLD.rank), "")


def test_a_saved_study_gives_the_same_design(tmp_path):
    study = oed.linearize(models.everything(), 3, at="map")
    study.save(tmp_path / "study.h5")
    loaded = oed.load(tmp_path / "study.h5")
    assert loaded.provenance == study.provenance
    assert np.array_equal(loaded.domain.cells, study.domain.cells)
    for criterion in ("eig", "frozen-kl"):
        designs = [to_json(oed.optimize(each, 3, criterion=criterion)) for each in (study, loaded)]
        assert designs[0] == designs[1]


def test_damaged_foreign_and_newer_files_are_refused_by_name(tmp_path):
    path = tmp_path / "study.h5"
    oed.linearize(models.source(), 1).save(path)
    (tmp_path / "short.h5").write_bytes(path.read_bytes()[:3000])
    h5py.File(tmp_path / "foreign.h5", "w").close()
    with h5py.File(path, "r+") as file:
        file.attrs["version"] += 1
    for name, cause in [("short", "damaged"), ("foreign", "not written by"), ("study", "upgrade")]:
        with pytest.raises(oed.InputError, match=f"{name}.h5.*{cause}"):
            oed.load(tmp_path / f"{name}.h5")

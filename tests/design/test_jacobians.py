"""Studies from an outside model's Jacobians, against the posterior written out in full."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator

import oedtoolkit as oed
from oedtoolkit.design.study import jacobians as making

BLOCKS = {"a": slice(2), "b": [2, 3, 4], "c": np.arange(20) >= 5}
COLUMNS = {name: np.arange(20)[columns] for name, columns in BLOCKS.items()}
IDS = [f"W{n}" for n in range(9)]


class Linear:
    """Nine readings of twenty parameters in mixed units, with so many of the blocks correlated."""

    def __init__(self, seed, linked=0, samples=1):
        rng = np.random.default_rng(seed)
        sizes = {0: [2, 3, 15], 2: [5, 15], 3: [20]}[linked]
        scale = 10 ** rng.uniform(-1, 1, 20)
        root = scale[:, None] * block_diag(*(rng.normal(size=(n, n + 2)) / n**0.5 for n in sizes))
        self.covariance, self.std = root @ root.T, rng.uniform(0.5, 2, 9)
        self.jacobians = rng.normal(size=(samples, 9, 20)) / scale
        self.gradients = rng.normal(size=(samples, 20)) / scale

    def study(self, covariance=None, jacobians=None, **options):
        return oed.Study.from_jacobians(
            self.jacobians if jacobians is None else jacobians,
            self.covariance if covariance is None else covariance,
            **{"sites": IDS, "noise": self.std, "parameters": BLOCKS} | options,
            forecasts={"flux": self.gradients},
        )

    def posteriors(self, design):
        rows = self.jacobians[:, design] / self.std[design, None]
        return np.linalg.inv(np.linalg.inv(self.covariance) + rows.mT @ rows)

    def gain(self, design, nuisance=()):
        wanted = np.concatenate([x for name, x in COLUMNS.items() if name not in nuisance])
        before, after = (
            np.linalg.slogdet(each[..., wanted, :][..., wanted])[1]
            for each in (self.covariance, self.posteriors(design))
        )
        return np.mean(before - after) / 2

    def variance(self, design, goal):
        posteriors = self.posteriors(design)
        if goal == "flux":
            return np.einsum("si,sij,sj->s", self.gradients, posteriors, self.gradients).mean()
        return posteriors[:, COLUMNS[goal], COLUMNS[goal]].mean()


FORMS = {
    "dense": lambda c: c,
    "sparse": sparse.coo_matrix,
    "operator": lambda c: LinearOperator(c.shape, lambda v: c @ v),
    "function": lambda c: lambda v: c @ v,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("linked", [0, 2, 3])
def test_gains_and_variances_are_the_posteriors(form, linked):
    model, design = Linear(linked, linked, samples=3), [1, 4, 7]
    study = model.study(FORMS[form](model.covariance), installed=["W7"])
    for nuisance in [(), ("a",), ("b",), ("c",), ("a", "b"), ("a", "c")]:
        found = oed.evaluate(study, ["W1", "W4"], nuisance=nuisance)
        assert found.eig == pytest.approx(model.gain(design, nuisance))
    for name in ["flux", *BLOCKS]:
        goal = oed.evaluate(study, ["W1", "W4"], goal=name).goal
        assert goal.before**2 == pytest.approx(model.variance([], name))
        assert goal.after**2 == pytest.approx(model.variance(design, name))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("diagonal", [True, False])
def test_sparse_and_tall_jacobians_give_the_same(seed, diagonal, monkeypatch):
    rng = np.random.default_rng(seed)
    jacobian = sparse.random_array((60, 40), density=0.08, rng=rng)
    band = sparse.diags_array([0.3, 1, 0.3], offsets=[-1, 0, 1], shape=(40, 40))
    covariance = rng.uniform(1, 2, 40) if diagonal else band
    options = {"noise": 0.1, "forecasts": {"f": rng.normal(size=40)}, "parameters": {"a": range(9)}}
    whole = np.diag(covariance) if diagonal else band.toarray()
    plain = oed.Study.from_jacobians(jacobian.toarray(), whole, **options)
    monkeypatch.setattr(making, "DENSE_ENTRIES", 0)
    tall = oed.Study.from_jacobians([jacobian], covariance, **options)
    assert "gram" in plain.blocks and "factor" in tall.blocks
    for asked in [{}, {"goal": "f"}, {"goal": "a"}, {"nuisance": ["other parameters"]}]:
        one, other = (oed.evaluate(x, range(0, 60, 4), **asked) for x in (plain, tall))
        assert one.value == pytest.approx(other.value)


@pytest.mark.parametrize("linked", [0, 3])
@pytest.mark.parametrize("asked", [{}, {"nuisance": ["c"]}, {"goal": ["flux", "a"]}], ids=str)
def test_a_plan_is_the_best_and_its_certificate_holds(linked, asked, monkeypatch):
    monkeypatch.setattr("oedtoolkit.design.certificate.certify.ENUMERATION_SHARE", 0)
    model = Linear(5, linked, samples=2)
    plan = oed.plan(model.study(installed=["W0"]), 3, forbidden=["W1"], **asked)
    designs = [[0, *each] for each in combinations(range(2, 9), 3)]
    if "goal" in asked:
        shares = [
            [model.variance(x, n) / model.variance([], n) for x in designs] for n in asked["goal"]
        ]
        best = np.mean(shares, axis=0).min() ** 0.5
        assert plan.certificate.bound <= best == pytest.approx(plan.design.goal.after)
    else:
        best = max(model.gain(x, asked.get("nuisance", ())) for x in designs)
        assert plan.certificate.bound >= best == pytest.approx(plan.design.eig)


def test_integers_are_ids_and_noise_may_be_given_by_id():
    study = oed.Study.from_jacobians(np.eye(3), 1.0, [1, 2, 3], {"3": 0.5, "1": 1.0, "2": 2.0})
    assert list(oed.rank(study).figures) == ["3", "1", "2"] and not study.sites.placed


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_numpy_matrix_is_one_jacobian():
    jacobian = np.array([[1.0, 0], [0, 2], [1, 1]])
    study = oed.Study.from_jacobians(sparse.csr_matrix(jacobian).todense(), 1.0, noise=1)
    assert study.blocks["gram"] == pytest.approx((jacobian @ jacobian.T)[None])


def test_costs_and_noise_that_are_labelled_in_another_order_are_refused():
    pd = pytest.importorskip("pandas")
    study = oed.Study.from_jacobians(np.eye(2), 1.0, ["A", "B"], 1.0)
    for stated in [
        lambda x: {"costs": x, "max_cost": 1},
        lambda x: {"noise": oed.Noise(x)},
        lambda x: {"noise": oed.NoiseChange(oed.Between(0.5, x))},
    ]:
        assert oed.optimize(study, 1, **stated(pd.Series({"A": 9, "B": 1}))).ids == ["B"]
        with pytest.raises(oed.InputError, match="different orders"):
            oed.optimize(study, 1, **stated(pd.Series({"B": 1, "A": 9})))


def test_nuisances_may_come_from_a_generator():
    model = Linear(0)
    design = oed.evaluate(model.study(), [1], nuisance=(name for name in "ab"))
    assert design.eig == pytest.approx(model.gain([1], ["a", "b"]))


def test_the_labels_of_tables_name_the_sites_and_must_be_in_one_order():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame([[9.0, 0], [0, 1]], index=["B", "A"], columns=["p", "q"])
    stated = {"jacobians": table, "covariance": pd.Series({"p": 1, "q": 2}), "noise": 1.0}
    assert oed.optimize(oed.Study.from_jacobians(**stated), 1).ids == ["B"]
    for change in [
        {"sites": ["A", "B"]},
        {"jacobians": [table, table[::-1]]},
        {"covariance": stated["covariance"][::-1]},
        {"forecasts": {"f": table.loc["A"][::-1]}},
        {"noise": pd.Series({"A": 1, "B": 2})},
    ]:
        with pytest.raises(oed.InputError, match="different orders"):
            oed.Study.from_jacobians(**stated | change)
    runs = pd.DataFrame(np.eye(40)).add_prefix("w")
    assert oed.Ensemble.from_arrays(runs, noise=1).sites.ids[1] == "w1"
    with pytest.raises(oed.InputError, match="different orders"):
        oed.Ensemble.from_arrays(runs, noise=1, forecasts={"f": runs["w0"][::-1]})


def test_sensors_of_several_kinds_and_widths():
    model = Linear(0)
    sites = oed.Sites(ids="abcd", kinds=["head", "head", "tilt", "tilt"], widths=[1, 2, 3, 3])
    model.std = np.repeat([0.5, 2.0], [3, 6])
    study = model.study(sites=sites, noise={"head": 0.5, "tilt": oed.Noise(2.0)})
    assert oed.evaluate(study, ["b", "d"]).eig == pytest.approx(model.gain([1, 2, 6, 7, 8]))


def test_a_plan_without_coordinates_shows_none_and_is_saved(tmp_path):
    costs = np.arange(1.0, 10)
    plan = oed.plan(Linear(1, 3).study(), max_cost=9, costs=costs, nuisance=["a"], out=tmp_path)
    assert not {"x", "y", "z"} & set(oed.read_table(tmp_path / "design.csv").columns)
    assert "<th>x</th>" not in (tmp_path / "report.html").read_text()
    labels = [text.get_text() for text in plan.plot().axes[0].get_yticklabels()]
    assert sorted(labels) == plan.design.ids
    assert plan.design.ids[0] in oed.plot(plan.design).texts[1].get_text()
    loaded = oed.load(tmp_path)
    assert repr(loaded) == repr(plan) and not loaded.design.sites.placed
    again = oed.evaluate(loaded.study, plan.design.ids, nuisance=["a"])
    assert again.eig == pytest.approx(plan.design.eig)


def test_coordinates_allow_spacing_and_correlated_noise(tmp_path):
    model, x = Linear(2), np.arange(9.0)
    study = model.study(sites=np.column_stack([x, x % 2]), noise=oed.Noise(1.0, 2.0))
    design = oed.plan(study, 3, min_spacing=2.5, out=tmp_path).design
    gaps = np.linalg.norm(design.points[:, None] - design.points, axis=2)
    assert gaps[gaps > 0].min() >= 2.5
    rows, noise = model.jacobians[0, design.indices], np.exp(-gaps / 2)
    ratio = np.linalg.det(rows @ model.covariance @ rows.T + noise) / np.linalg.det(noise)
    assert design.eig == pytest.approx(np.log(ratio) / 2)


@pytest.mark.parametrize("operator", [False, True])
def test_memory_is_linear_in_the_parameters(operator):
    size, rng = 60_000, np.random.default_rng(0)
    jacobian = sparse.random_array((20, size), density=1e-3, rng=rng)
    variances = rng.uniform(1, 2, size)
    covariance = LinearOperator((size, size), lambda v: variances * v) if operator else variances
    tracemalloc.start()
    study = oed.Study.from_jacobians(jacobian, covariance, noise=1, parameters={"a": slice(50)})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 8 * size
    gram = (jacobian * variances @ jacobian.T).toarray()
    assert oed.evaluate(study, [3]).eig == pytest.approx(np.log1p(gram[3, 3]) / 2)
    if operator:
        with pytest.raises(oed.InputError, match="variances="):
            oed.optimize(study, 2, goal="a")
        study = oed.Study.from_jacobians(jacobian, covariance, noise=1, variances=variances)
        assert oed.optimize(study, 2, goal="variance").goal.before ** 2 == pytest.approx(
            variances.mean()
        )


def test_a_large_operator_that_links_a_nuisance_to_the_rest_is_refused(monkeypatch):
    monkeypatch.setattr(making, "MOST_LINKED", 4)
    model = Linear(0, linked=2)
    study = model.study(FORMS["operator"](model.covariance))
    with pytest.raises(oed.InputError, match="correlates a, b"):
        oed.optimize(study, 2, nuisance=["a"])
    for nuisance in (["a", "b"], ["c"]):
        assert oed.evaluate(study, [1], nuisance=nuisance).eig == pytest.approx(
            model.gain([1], nuisance)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"jacobians": np.ones(3)}, "must be a matrix"),
        ({"jacobians": [np.eye(3), np.eye(4)]}, "one shape"),
        ({"jacobians": sparse.eye_array(3) * np.nan}, "finite"),
        ({"jacobians": np.ma.masked_equal(np.eye(3), 1)}, "finite"),
        ({"jacobians": np.diag([1, 1, -1e30])}, "dry cell"),
        ({"jacobians": np.eye(3) + 1j}, "complex"),
        ({"jacobians": sparse.eye_array(3) * 1j}, "complex"),
        ({"covariance": np.eye(4)}, "3 columns"),
        ({"covariance": [[1.0, 0], [0, 1]]}, "3 columns"),
        ({"covariance": [1, 2]}, "2 variances"),
        ({"covariance": [1, -2, 1]}, "negative"),
        ({"covariance": np.tri(3)}, "symmetric"),
        ({"covariance": lambda v: np.tri(3) @ v}, "symmetric"),
        ({"covariance": 2 - np.eye(3)}, "semi-definite"),
        ({"covariance": lambda v: v[:2]}, "must give 3 numbers"),
        ({"covariance": [0, 1, 1], "parameters": {"a": [0]}}, "no variance"),
        ({"sites": ["a", "b"]}, "3 readings"),
        ({"noise": None}, "no noise"),
        ({"forecasts": np.ones(3)}, "dict by name"),
        ({"forecasts": {"f": np.ones(4)}}, "gradient of 'f'"),
        ({"forecasts": {"a": np.ones(3)}, "parameters": {"a": [0]}}, "two goals"),
        ({"parameters": {"a": [0, 1], "b": [1]}}, "taken"),
        ({"parameters": {"a": [3]}}, "3 parameters"),
        ({"installed": ["w"]}, "no site has the id"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, message):
    with pytest.raises(oed.InputError, match=message):
        oed.Study.from_jacobians(
            **{"jacobians": np.eye(3), "covariance": 1.0, "noise": 0.1} | change
        )


@pytest.mark.parametrize("goal", ["eig", "flux"])
def test_a_ranking_values_each_free_site_beside_the_installed_ones(goal):
    model = Linear(3, samples=2)
    ranking = oed.rank(model.study(installed=["W0"]), goal=goal, forbidden=["W8"])

    def figure(design):
        return model.gain(design) if goal == "eig" else model.variance(design, goal) ** 0.5

    expected = {f"W{site}": figure([0, site]) for site in range(1, 8)}
    assert ranking.figures == pytest.approx(expected) and ranking.start == pytest.approx(
        figure([0])
    )
    assert list(ranking.figures) == sorted(expected, key=expected.get, reverse=goal == "eig")

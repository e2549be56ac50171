import pytest
import yaml

from jetwright.errors import InputError
from reco.physics.combinatorics import compute_jet_limit
from reco.physics.topology import load_topology

TOPS = {"t1": ["b", "q1", "q2"], "t2": ["b", "q1", "q2"]}


@pytest.mark.parametrize(
    ("name", "products", "group_order"),
    [
        ("ttbar", "t1_b t1_q1 t1_q2 t2_b t2_q1 t2_q2", 8),
        ("hh_wwgg", "w1_q1 w1_q2 w2_q1 w2_q2", 4),
        ("trijet_pair", "x1_q1 x1_q2 x1_q3 x2_q1 x2_q2 x2_q3", 72),
    ],
)
def test_builtin_topology_has_expected_products_and_group_order(name, products, group_order):
    topology = load_topology(name)
    assert topology.products == products.split()
    assert len(topology.group) == group_order


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"particles": {"t": ["b", "q1", "q2"], "h": ["b1", "b2"]}, "symmetries": [["t", "h"]]}, "differ in structure"),
        (
            {"particles": TOPS, "resonances": {"w": ["t1_q1", "t1_q2"]}, "symmetries": [["t1", "t2"]]},
            "differ in structure",
        ),
        ({"particles": TOPS, "symmetries": [["t1", "t2"], ["t1_q1", "t1_q2"]]}, "differ in structure"),
        ({"particles": TOPS, "symmetries": [["t1_b", "t2_b"]]}, "differ in structure"),
        ({"particles": TOPS, "symetries": []}, "symetries: unknown key"),
        ({"particles": TOPS, "symmetries": [["t1", "t3"]]}, "t3, which is not defined"),
        ({"particles": TOPS, "resonances": {"x": ["t1_b", "t2_b"]}}, "overlap partially"),
        ({"particles": {"t": ["b", "b"]}}, "used twice"),
        ({"particles": {"t": ["a;b", "c"]}}, "should match pattern"),
        ({"particles": TOPS, "context": {"jets": 1}}, "reserved"),
        ({"particles": {f"p{index}": ["a", "b", "c"] for index in range(5)}}, "2 to 12 products"),
        (["t1"], "expected a mapping"),
    ],
)
def test_invalid_files_are_rejected_with_the_file_name(tmp_path, content, message):
    path = tmp_path / "custom.yaml"
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match=f"custom.yaml: .*{message}"):
        load_topology(path)


def test_yaml_cannot_run_code(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text(f"particles: !!python/object/apply:os.mkdir ['{tmp_path}/created']")
    with pytest.raises(InputError, match="not valid YAML"):
        load_topology(path)
    assert not (tmp_path / "created").exists()


def test_a_repeated_key_is_not_silently_dropped(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text("particles:\n  t1: [b, q1, q2]\n  t1: [b, q1, q2]\n")
    with pytest.raises(InputError, match="duplicate key t1"):
        load_topology(path)


def test_an_oversized_topology_is_rejected(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text(yaml.safe_dump({"particles": {"x": list("abcdefghijkl")}}))
    with pytest.raises(InputError, match="too large"):
        compute_jet_limit(load_topology(path))

import re
import shutil

import pandas as pd
import pytest

from tests.support.helpers import EXAMPLE, HH, TTBAR
from training import reco
from training.runner import fit


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fit, "_train_variants", lambda *_: pytest.fail("training began"))
    table = pd.read_csv(EXAMPLE, nrows=300)
    truth_columns = table.filter(regex="^w").columns
    table.to_csv("good.csv", index=False)
    table.drop(columns=truth_columns).to_csv("no_truth.csv")
    table.drop(columns=table.filter(regex="jet._eta").columns).to_csv("no_eta.csv")
    table.assign(**dict.fromkeys(truth_columns, -1)).to_csv("unmatched.csv")
    table.assign(event=1).to_csv("one_number.csv")
    table.assign(weight=-1).to_csv("negative.csv")
    table[:0].to_csv("empty.csv")
    table.to_parquet("intact.parquet")
    for source in (HH, TTBAR, tmp_path / "intact.parquet"):
        (tmp_path / f"truncated{source.suffix}").write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    quarks = {f"quark{index}_{field}": table[f"jet0_{field}"] for index in range(6) for field in ("pt", "eta", "phi")}
    table.drop(columns=truth_columns).assign(**quarks).to_csv("six_quarks.csv")
    shutil.copy(HH, "hh.root")
    (tmp_path / "bad.json").write_text("{jets")
    (tmp_path / "typo.yaml").write_text("input: good.csv\nnetwrk: hydra")
    (tmp_path / "code.yaml").write_text("input: !!python/object/apply:os.mkdir [ran]")
    (tmp_path / "module.yaml").write_text("input: good.csv\nnetwork: 'os:getcwd'")
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/run.json").write_text("{}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-i goood.csv", r"goood\.csv: no such file.*good\.csv"),
        ("-i good.csv good.csv", "given twice"),
        ("-i truncated.root", r"truncated\.root: truncated"),
        ("-i truncated.h5", r"truncated\.h5: cannot be read"),
        ("-i truncated.parquet", r"truncated\.parquet: cannot be read"),
        ("-i no_eta.csv", r"no_eta\.csv: no column jet_eta.*-j"),
        ("-i no_truth.csv", r"no_truth\.csv: found no truth.*hh_wwgg.*trijet_pair.*ttbar"),
        ("-i good.csv no_truth.csv", r"no_truth\.csv: no truth for hh_wwgg"),
        ("-i six_quarks.csv", "matches trijet_pair and ttbar"),
        ("-i unmatched.csv", r"unmatched\.csv: 0 of .* matched"),
        ("-i empty.csv", r"empty\.csv: no events"),
        ("-i one_number.csv", "1 distinct"),
        ("-i negative.csv", "weights do not add up"),
        ("-i good.csv -t ttbar", "no truth for ttbar"),
        ("-i hh.root -t ttbar", r"hh\.root:Events, entry 0: 4 generator quarks, but the topology has 6"),
        ("-i good.csv -t ttbarr", "no such topology.*ttbar"),
        ("-i good.csv --network pairnett", "no such network.*pairnet"),
        ("-i good.csv --weight genWeight", "no column genWeight"),
        ("-i good.csv --units MeV", "--units GeV"),
        ("-i good.csv --units TeV", "GeV or MeV"),
        ("-i good.csv --epochs 0", "epochs"),
        ("-i good.csv --max-jets 99", "accepts 4 to"),
        ("-i good.csv --layers 8", "pairnet has no such option.*permutation"),
        ("-i good.csv --network dense --combinations 8", "dense has no such option.*colalola"),
        ("-i good.csv --network hydra --layers 0", "layers"),
        ("-i good.csv --scalars HT", "no column HT"),
        ("-i good.csv --spectators mcChannel", "no column mcChannel"),
        ("--config typo.yaml", r"typo\.yaml: no such option as netwrk.*network"),
        ("--config code.yaml", r"code\.yaml: not valid YAML"),
        ("--config module.yaml", "no such network"),
        ("--config absent.yaml", r"absent\.yaml: cannot be read"),
        ("-i good.csv -j bad.json", r"bad\.json: cannot be read as JSON"),
        ("-i good.csv -o thesis", "not a run directory. It was not modified"),
        ("-i good.csv -f 0 -o thesis", "not a run directory"),
    ],
)
def test_bad_input_is_rejected_before_training(arguments, message, capsys, tmp_path):
    expected_paths = set(tmp_path.rglob("*"))
    assert reco.main(arguments.split()) == 2
    assert re.search(f"error: .*{message}", capsys.readouterr().err)
    assert set(tmp_path.rglob("*")) - {tmp_path / "runs"} == expected_paths


@pytest.mark.parametrize("arguments", ["--epoch 3", "-f 0 --epochs 3", "--predictions out.csv"])
def test_unknown_or_inapplicable_option_is_rejected(arguments):
    with pytest.raises(SystemExit, match="2"):
        reco.main(["-i", "good.csv", *arguments.split()])


def test_unknown_keyword_is_rejected():
    with pytest.raises(reco.InputError, match="epoch: unknown key"):
        reco.fit("good.csv", epoch=3)

import numpy as np
import pandas as pd
import pytest

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.reading.decoder import EventDecoder
from reco.io.schema.bookkeeping import is_bookkeeping
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.variables import Variables
from training.tasks.common.schema import select_table_columns

BOOKKEEPING_NAMES = """
weight_mc weight_jvt_effSF_NOSYS puWeight L1PreFiringWeight_Nom btagWeight_CSVV2 LHEWeight_originalXWGTUP mcweight
evt_wgt leptonSF SF_btag bTagSFUp muon_sf JVTSF scaleFactor_PILEUP mcChannelNumber channelNumber DSID dataset_id xsec
XSection crossSection kfac filteff SumWeights genEventSumw sum_of_weights sumw2 RandomRunNumber mcEventNumber bcid
isMC massPoint GenMET_pt nGenJet genTtbarId gen_mass Generator_x1 LHE_HT HTXS_Higgs_pt truth_m jet1_truthflav
MC_t_afterFSR_pt Pileup_nTrueInt Pileup_nPU jet1_hadronFlavour jet1_partonFlavour b_jet_index index
"""
PHYSICS_NAMES = """
pt_weighted_eta ptWeightedEta jet_width channel muon_id generalized_angularity generation mll_SFOS nOSSF isSF mct MCT
m_c transfer TRANSFER sum_pt sum_w_pt ptcone20_Nonprompt_All_MaxWeightTTVA_pt500 event_shape run_length PV_npvs mu
lep_pdgId MET_sumEt mass pileup_jet_id x_s njets
"""
TABLE = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [4.0, 5.0, 6.0]})


def create_resolvers(inputs, variables=None):
    return [ObjectResolver(source, Variables.load(variables)) for source in open_sources(inputs)]


def read_features(inputs, variables=None):
    resolver = create_resolvers(inputs, variables)[0]
    column_map = resolver.build_column_map(**resolver.resolve_table_or_image(select_table_columns([resolver], []), ()))
    return next(iter(EventDecoder(column_map, None, "GeV"))).inputs["features"]


def test_bookkeeping_is_distinguished_from_physics():
    assert [name for name in BOOKKEEPING_NAMES.split() if not is_bookkeeping(name)] == []
    assert [name for name in PHYSICS_NAMES.split() if is_bookkeeping(name)] == []


def test_every_unused_column_is_named_with_its_reason(caplog):
    common = TABLE.assign(channel=["ee", "emu", "0"], hits=[[1], [], [2, 3]], xsec=1.0, DSID=1, event=1, label=0)
    inputs = [common.assign(first_only=1.0, genWeight=1.0), common.assign(second_only=1.0)]
    assert select_table_columns(create_resolvers(inputs), []) == ["x", "y"]
    expected = ["xsec, DSID (bookkeeping", "first_only, second_only (not in every", "channel (text", "hits (lists"]
    for message, start in zip(caplog.messages, expected, strict=True):
        assert message.startswith(f"Not used as features: {start}")


def test_explicit_list_includes_bookkeeping_and_rejects_text():
    table = TABLE.assign(massPoint=500, channel="ee")
    assert read_features(table, ["massPoint", "x"])[0].tolist() == [500, 1]
    with pytest.raises(InputError, match="channel contains text such as 'ee'"):
        read_features(table, ["x", "channel"])


def test_numbers_stored_as_strings_are_parsed(tmp_path):
    TABLE.assign(y=["4.5", None, "NA"]).to_parquet(tmp_path / "table.parquet")
    np.testing.assert_array_equal(read_features(tmp_path / "table.parquet")[:, 1], [4.5, np.nan, np.nan])


def test_invalid_cell_in_a_numeric_column_is_an_error(tmp_path):
    TABLE.assign(y=["4.5", "oops", "6"]).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(InputError, match="row 1: y contains text such as 'oops'"):
        read_features(tmp_path / "table.parquet")
    with pytest.raises(InputError, match=r"entry 1: y .*'oops'"):
        read_features(TABLE.assign(y=[4.5, "oops", 6]))
    (tmp_path / "table.csv").write_text("x,y\n1,oops\n" + "2,\n" * 100 + "3,4.5\n" * 5)
    with pytest.raises(InputError, match="line 2: y contains text such as 'oops'"):
        read_features(tmp_path / "table.csv")


def test_column_types_come_from_a_file_with_rows(tmp_path):
    table = TABLE.assign(channel="ee")
    table[:0].to_csv(tmp_path / "a.csv", index=False)
    table.to_csv(tmp_path / "b.csv", index=False)
    assert select_table_columns(create_resolvers(tmp_path), []) == ["x", "y"]


def test_column_that_is_numeric_in_a_later_file_is_not_dropped():
    assert select_table_columns(create_resolvers([TABLE[:1].assign(y="oops"), TABLE]), []) == ["x", "y"]

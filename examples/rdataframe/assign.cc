// Defines columns from an hh_wwgg model in RDataFrame, on every core.
//
//   assign MODEL.onnx INPUT.root OUTPUT.root
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>

#include "model.h"

using Floats = const ROOT::RVecF&;

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  ROOT::EnableImplicitMT();
  const hh_wwgg::Model model(argv[1]);  // all threads share one session

  const auto assign = [&model](Floats pt, Floats eta, Floats phi, Floats mass, Floats btag, Floats photonPt,
                               Floats photonEta, Floats photonPhi) {
    std::vector<hh_wwgg::Jet> jets;
    std::vector<hh_wwgg::Photon> photons;
    for (std::size_t i = 0; i < pt.size(); ++i) jets.push_back({pt[i], eta[i], phi[i], mass[i], btag[i]});
    for (std::size_t i = 0; i < photonPt.size(); ++i) photons.push_back({photonPt[i], photonEta[i], photonPhi[i]});
    return model(jets, photons);
  };
  ROOT::RDataFrame("Events", argv[2])
      .Define("result", assign, {"Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass", "Jet_btag", "Photon_pt", "Photon_eta", "Photon_phi"})
      .Define("assignment", [](const hh_wwgg::Result& result) { return ROOT::RVecI{result.w1_q1, result.w1_q2, result.w2_q1, result.w2_q2}; }, {"result"})
      .Define("probability", [](const hh_wwgg::Result& result) { return result.probability; }, {"result"})
      .Snapshot("assigned", argv[3], {"event", "assignment", "probability"});
}

// A CMSSW producer for a ttbar model. CMSSW owns the session; model.h only packs and unpacks.
// Copy the run's cpp/jetwright.h and cpp/model.h to this directory. It has not been compiled in a CMSSW release.
#include "DataFormats/PatCandidates/interface/Jet.h"
#include "FWCore/Framework/interface/Event.h"
#include "FWCore/Framework/interface/MakerMacros.h"
#include "FWCore/Framework/interface/stream/EDProducer.h"
#include "FWCore/ParameterSet/interface/ParameterSet.h"
#include "PhysicsTools/ONNXRuntime/interface/ONNXRuntime.h"

#define JETWRIGHT_NO_ONNXRUNTIME
#include "model.h"

using cms::Ort::ONNXRuntime;

class TopAssignmentProducer : public edm::stream::EDProducer<edm::GlobalCache<ONNXRuntime>> {
public:
  TopAssignmentProducer(const edm::ParameterSet& config, const ONNXRuntime*)
      : jets_(consumes<std::vector<pat::Jet>>(config.getParameter<edm::InputTag>("jets"))),
        tagger_(config.getParameter<std::string>("tagger")),
        tagCut_(config.getParameter<double>("tagCut")) {
    produces<std::vector<int>>("assignment");
    produces<float>("probability");
  }

  static std::unique_ptr<ONNXRuntime> initializeGlobalCache(const edm::ParameterSet& config) {
    return std::make_unique<ONNXRuntime>(config.getParameter<edm::FileInPath>("model").fullPath());
  }

  static void globalEndJob(const ONNXRuntime*) {}

  void produce(edm::Event& event, const edm::EventSetup&) override {
    std::vector<ttbar::Jet> jets;
    for (const auto& jet : event.get(jets_))
      jets.push_back({float(jet.pt()), float(jet.eta()), float(jet.phi()), float(jet.mass()),
                      float(jet.bDiscriminator(tagger_) > tagCut_)});

    const auto inputs = ttbar::pack(jets);  // with folds: pack(jets, event.id().event())
    auto values = inputs.values();
    const std::vector<std::string> names(ttbar::inputNames.begin(), ttbar::inputNames.end());
    const auto result = ttbar::unpack(globalCache()->run(names, values, inputs.shapes()));

    const std::vector<int> assignment{result.t1_b, result.t1_q1, result.t1_q2, result.t2_b, result.t2_q1, result.t2_q2};
    event.put(std::make_unique<std::vector<int>>(assignment), "assignment");
    event.put(std::make_unique<float>(result.probability), "probability");
  }

private:
  const edm::EDGetTokenT<std::vector<pat::Jet>> jets_;
  const std::string tagger_;
  const double tagCut_;
};

DEFINE_FWK_MODULE(TopAssignmentProducer);

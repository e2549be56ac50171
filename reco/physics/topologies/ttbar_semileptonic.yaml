# Top pairs with one hadronic top (ht) and one leptonic top (lt), whose only jet is its b.
particles:
  ht: [b, q1, q2]
  lt: [b]
resonances:
  w: [ht_q1, ht_q2]
symmetries:
  - [ht_q1, ht_q2]
optional_context: {leptons: 1, electrons: 1, muons: 1, met: 1}
pdg: {ht: 6, lt: 6, w: 24, ht_b: 5, lt_b: 5}

# Semileptonic top pairs with H → b b.
particles:
  ht: [b, q1, q2]
  lt: [b]
  h: [b1, b2]
resonances:
  w: [ht_q1, ht_q2]
symmetries:
  - [ht_q1, ht_q2]
  - [h_b1, h_b2]
optional_context: {leptons: 1, electrons: 1, muons: 1, met: 1}
pdg: {ht: 6, lt: 6, h: 25, w: 24, ht_b: 5, lt_b: 5, h_b1: 5, h_b2: 5}

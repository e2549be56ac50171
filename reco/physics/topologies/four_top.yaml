# Four all-hadronic tops.
particles:
  t1: [b, q1, q2]
  t2: [b, q1, q2]
  t3: [b, q1, q2]
  t4: [b, q1, q2]
resonances:
  w1: [t1_q1, t1_q2]
  w2: [t2_q1, t2_q2]
  w3: [t3_q1, t3_q2]
  w4: [t4_q1, t4_q2]
symmetries:
  - [t1, t2, t3, t4]
  - [t1_q1, t1_q2]
  - [t2_q1, t2_q2]
  - [t3_q1, t3_q2]
  - [t4_q1, t4_q2]
pdg: {t1: 6, t2: 6, t3: 6, t4: 6, w1: 24, w2: 24, w3: 24, w4: 24, t1_b: 5, t2_b: 5, t3_b: 5, t4_b: 5}

data:
  sacc: ../data.sacc
  prefix: ''
  cuts:
  - tracers: [lens*, '*']
    k_max: 0.15
  - tracers: [source*, source*]
    ell: [16.0, 480.0]
  drop: []
model: {linear: emulator, nonlinear: halofit, baryons: none, growth: ode, limber_above: 15.0, fit_b_modes: false,
  accuracy: 1.0}
tracers: {}
parameters:
  Omega_m:
    uniform: [0.2, 0.45]
  sigma8:
    uniform: [0.5, 1.1]
  lens0_b:
    uniform: [0.8, 3.0]
  source1_dz:
    normal: [0.0, 0.01]
  A_IA: 0.5
multivariate_normal: []

# LSST year 10 3x2pt, with the samples of the DESC Science Requirements Document (arXiv:1809.01669).
# The priors on shifts are its requirements, 0.003 (1 + z) for lenses and 0.001 (1 + z) for sources.
survey:
  sky_fraction: 0.347  # 14,300 square degrees
  bands: {ell: [20, 3000], count: 20}
  samples:
    lens:
      kind: density
      nz: {smail: {z0: 0.28, beta: 0.9}}
      per_arcmin2_in_bins: 48
      bins: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2]
      scatter: 0.03
    source:
      kind: shear
      nz: {smail: {z0: 0.11, beta: 0.68}}
      per_arcmin2: 27
      bins: 5
      scatter: 0.05
      ellipticity: 0.26
  cuts:
    - {tracers: ["lens*", "*"], k_max: 0.2}  # 0.3 h/Mpc
model: {linear: emulator, nonlinear: halofit}
tracers:
  "lens*": {bias: inverse_growth}
parameters:
  Omega_m: {uniform: [0.2, 0.45]}
  Omega_b: {uniform: [0.035, 0.065]}
  h: {uniform: [0.58, 0.8]}
  n_s: {uniform: [0.87, 1.07]}
  sigma8: {uniform: [0.6, 1.0]}
  w0: {uniform: [-1.5, -0.7]}
  wa: {uniform: [-1.5, 0.5]}
  m_nu: 0.06
  lens0_b: {uniform: [0.25, 1.65]}
  lens1_b: {uniform: [0.25, 1.65]}
  lens2_b: {uniform: [0.25, 1.65]}
  lens3_b: {uniform: [0.25, 1.65]}
  lens4_b: {uniform: [0.25, 1.65]}
  lens5_b: {uniform: [0.25, 1.65]}
  lens6_b: {uniform: [0.25, 1.65]}
  lens7_b: {uniform: [0.25, 1.65]}
  lens8_b: {uniform: [0.25, 1.65]}
  lens9_b: {uniform: [0.25, 1.65]}
  lens0_dz: {normal: [0, 0.0037]}
  lens1_dz: {normal: [0, 0.0041]}
  lens2_dz: {normal: [0, 0.0043]}
  lens3_dz: {normal: [0, 0.0047]}
  lens4_dz: {normal: [0, 0.0049]}
  lens5_dz: {normal: [0, 0.0053]}
  lens6_dz: {normal: [0, 0.0056]}
  lens7_dz: {normal: [0, 0.0059]}
  lens8_dz: {normal: [0, 0.0061]}
  lens9_dz: {normal: [0, 0.0065]}
  source0_dz: {normal: [0, 0.0013]}
  source1_dz: {normal: [0, 0.0016]}
  source2_dz: {normal: [0, 0.0018]}
  source3_dz: {normal: [0, 0.0022]}
  source4_dz: {normal: [0, 0.0029]}
  source0_m: {normal: [0, 0.003]}
  source1_m: {normal: [0, 0.003]}
  source2_m: {normal: [0, 0.003]}
  source3_m: {normal: [0, 0.003]}
  source4_m: {normal: [0, 0.003]}
  A_IA: {uniform: [-5, 5]}
  alpha_IA: {uniform: [-5, 5]}
truth: {Omega_m: 0.3156, Omega_b: 0.0492, h: 0.6727, n_s: 0.9645, sigma8: 0.831, w0: -1, wa: 0, A_IA: 1}

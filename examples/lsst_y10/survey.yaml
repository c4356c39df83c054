# LSST year 10 3x2pt with 66 free parameters. The samples and the priors on photometric redshifts
# follow the DESC Science Requirements Document (arXiv:1809.01669).
survey:
  sky_fraction: 0.4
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
    - {tracers: ["lens*", "*"], k_max: 0.202}  # 0.3 h/Mpc
model: {linear: emulator, nonlinear: hmcode}  # without limber_above, so it is measured
tracers:
  "lens*": {bias: inverse_growth, rsd: true}
parameters:
  Omega_m: {uniform: [0.2, 0.45]}
  Omega_b: {uniform: [0.035, 0.065]}
  h: {uniform: [0.58, 0.8]}
  n_s: {uniform: [0.87, 1.07]}
  sigma8: {uniform: [0.6, 1.0]}
  w0: {uniform: [-1.5, -0.7]}
  wa: {uniform: [-1.0, 0.5]}
  m_nu: {uniform: [0, 0.6]}
  log10_T_AGN: {uniform: [7.3, 8.3]}
  A_IA: {uniform: [-5, 5]}
  alpha_IA: {uniform: [-5, 5]}
  # The bias today, and the count slope that sets magnification.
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
  lens0_s: {uniform: [0, 1]}
  lens1_s: {uniform: [0, 1]}
  lens2_s: {uniform: [0, 1]}
  lens3_s: {uniform: [0, 1]}
  lens4_s: {uniform: [0, 1]}
  lens5_s: {uniform: [0, 1]}
  lens6_s: {uniform: [0, 1]}
  lens7_s: {uniform: [0, 1]}
  lens8_s: {uniform: [0, 1]}
  lens9_s: {uniform: [0, 1]}
  # Mean redshifts are known to 0.003 (1 + z) for lenses and 0.001 (1 + z) for sources.
  lens0_dz: {normal: [0, 0.0038]}
  lens1_dz: {normal: [0, 0.0041]}
  lens2_dz: {normal: [0, 0.0044]}
  lens3_dz: {normal: [0, 0.0047]}
  lens4_dz: {normal: [0, 0.0050]}
  lens5_dz: {normal: [0, 0.0053]}
  lens6_dz: {normal: [0, 0.0056]}
  lens7_dz: {normal: [0, 0.0059]}
  lens8_dz: {normal: [0, 0.0061]}
  lens9_dz: {normal: [0, 0.0064]}
  source0_dz: {normal: [0, 0.0013]}
  source1_dz: {normal: [0, 0.0016]}
  source2_dz: {normal: [0, 0.0019]}
  source3_dz: {normal: [0, 0.0023]}
  source4_dz: {normal: [0, 0.0031]}
  # The scatter is known to 0.03 (1 + z) for lenses and 0.003 (1 + z) for sources. A change in it
  # stretches a bin of rms width w by that change times the scatter over w^2.
  lens0_stretch: {normal: [1, 0.66], bounds: [0.7, 1.3]}
  lens1_stretch: {normal: [1, 0.68], bounds: [0.7, 1.3]}
  lens2_stretch: {normal: [1, 0.7], bounds: [0.7, 1.3]}
  lens3_stretch: {normal: [1, 0.73], bounds: [0.7, 1.3]}
  lens4_stretch: {normal: [1, 0.75], bounds: [0.7, 1.3]}
  lens5_stretch: {normal: [1, 0.77], bounds: [0.7, 1.3]}
  lens6_stretch: {normal: [1, 0.79], bounds: [0.7, 1.3]}
  lens7_stretch: {normal: [1, 0.81], bounds: [0.7, 1.3]}
  lens8_stretch: {normal: [1, 0.83], bounds: [0.7, 1.3]}
  lens9_stretch: {normal: [1, 0.84], bounds: [0.7, 1.3]}
  source0_stretch: {normal: [1, 0.018]}
  source1_stretch: {normal: [1, 0.032]}
  source2_stretch: {normal: [1, 0.031]}
  source3_stretch: {normal: [1, 0.024]}
  source4_stretch: {normal: [1, 0.005]}
  source0_m: {normal: [0, 0.003]}
  source1_m: {normal: [0, 0.003]}
  source2_m: {normal: [0, 0.003]}
  source3_m: {normal: [0, 0.003]}
  source4_m: {normal: [0, 0.003]}
truth:
  Omega_m: 0.3156
  Omega_b: 0.0492
  h: 0.6727
  n_s: 0.9645
  sigma8: 0.831
  w0: -1
  wa: 0
  m_nu: 0.1
  A_IA: 1

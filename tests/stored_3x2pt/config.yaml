# SYNTHETIC data. `run/`, `fit/` and `fisher/` beside this file are the unedited output of
# limberjax 0.1.0 (format version 1), less the plots. They show that later releases still read
# them and resume the run. Do not regenerate them. The equivalent commands are
#   limberjax run config.yaml --output run --ess 100 --chains 2
#   limberjax fit config.yaml --output fit --starts 1
#   limberjax fisher config.yaml --output fisher
# with the data path given as ../data.sacc, so that the stored configs hold no absolute path.
data:
  sacc: data.sacc
  cuts:
    - {tracers: ["lens*", "*"], k_max: 0.15}
    - {tracers: ["source*", "source*"], ell: [16, 480]}
model: {linear: emulator, nonlinear: halofit}
parameters:
  Omega_m: {uniform: [0.2, 0.45]}
  sigma8: {uniform: [0.5, 1.1]}
  lens0_b: {uniform: [0.8, 3.0]}
  source1_dz: {normal: [0, 0.01]}
  A_IA: 0.5

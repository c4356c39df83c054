# DES Y1 3x2pt in real space (Abbott et al. 2018, arXiv:1708.01530). See docs/data.md for the file.
data:
  sacc: des_y1_3x2pt_sacc_data.fits  # its scale cuts are already applied

model:
  linear: emulator
  nonlinear: halofit
  limber_above: 0

parameters:
  Omega_m: {uniform: [0.18, 0.6]}
  m_nu: 0.06
  sigma8: {uniform: [0.4, 1.2]}
  Omega_b: {uniform: [0.028, 0.06]}
  n_s: {uniform: [0.84, 1.1]}
  h: {normal: [0.72, 0.05], bounds: [0.64, 0.82]}

  # Intrinsic alignments
  A_IA: {uniform: [-5, 5]}
  alpha_IA: {uniform: [-5, 5]}

  # Lenses: bias and redshift shift
  lens0_b: &bias {uniform: [0.8, 3.0]}
  lens1_b: *bias
  lens2_b: *bias
  lens3_b: *bias
  lens4_b: *bias
  lens0_dz: {normal: [0.008, 0.007]}
  lens1_dz: {normal: [-0.005, 0.007]}
  lens2_dz: {normal: [0.006, 0.006]}
  lens3_dz: {normal: [0, 0.010]}
  lens4_dz: {normal: [0, 0.010]}

  # Sources: shear calibration and redshift shift
  src0_m: &calibration {normal: [0.012, 0.023]}
  src1_m: *calibration
  src2_m: *calibration
  src3_m: *calibration
  src0_dz: {normal: [-0.001, 0.016]}
  src1_dz: {normal: [-0.019, 0.013]}
  src2_dz: {normal: [0.009, 0.011]}
  src3_dz: {normal: [-0.018, 0.022]}

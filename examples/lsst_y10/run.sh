#!/bin/sh
# Simulate LSST Y10, then forecast it and sample it: sh examples/lsst_y10/run.sh FOLDER
# The same command resumes an interrupted chain.
set -eu
survey="$(cd "$(dirname "$0")" && pwd)/survey.yaml"
mkdir -p "$1"
cd "$1"

[ -f y10.yaml ] || limberjax simulate "$survey" --output y10.fits
[ -f fisher/fisher.json ] || limberjax fisher y10.yaml --flat-as-normal --output fisher
limberjax run y10.yaml --output chain
limberjax plot chain fisher --output y10.png --overwrite \
    -p Omega_m -p sigma8 -p w0 -p wa \
    --truth Omega_m=0.3156 --truth sigma8=0.831 --truth w0=-1 --truth wa=0

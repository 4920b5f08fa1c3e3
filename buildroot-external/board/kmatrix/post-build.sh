#!/bin/sh
set -eu

# A copy of pip, which every hop would read and unpack.
rm -rf "${1:?}"/usr/lib/python3.*/ensurepip

# Buildroot drops an option whose dependencies are unmet, and says nothing. So the
# result is held to the same contract as `kmatrix build --rootfs` holds it to.
if [ ! -x "${HOST_DIR}/bin/python3" ]; then
	echo "kmatrix: programs are missing: python3" >&2
elif PYTHONPATH="${KMATRIX_PYTHON_PATH}/.." \
	"${HOST_DIR}/bin/python3" -B -P -m kmatrix.initramfs.contract "$1"; then
	exit 0
fi

echo "kmatrix: see in 'make menuconfig' whether the toolchain allows kmatrix-agent, then run 'make clean all'" >&2
exit 1

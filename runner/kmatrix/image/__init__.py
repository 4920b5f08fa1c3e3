"""From kernels, initramfs and packs to one bootable disk image."""

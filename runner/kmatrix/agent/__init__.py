"""The program in the initramfs. It imports only the standard library and `kmatrix.formats`."""

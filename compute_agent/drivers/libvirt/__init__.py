"""Real guests, under libvirt and QEMU. docs/libvirt.md describes them."""

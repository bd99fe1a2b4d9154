"""Real guests, under libvirt and QEMU. docs/admin/libvirt.md describes them."""

# Flavors and images in the styles that operators of Nova keep.
flavors:
  entropy:
    hw_rng:allowed: "True"
  standard:
    scs:cpu-type: shared-core
    scs:name-v2: SCS-1V-1
    ":category": general_purpose
  limited:
    quota:disk_read_iops_sec: 5000
    quota:vif_outbound_average: 125000
    quota:cpu_quota: -1
    hw:watchdog_action: poweroff
    hw:vif_multiqueue_enabled: "true"
images:
  server:
    architecture: x86_64
    hypervisor_type: qemu
    hw_disk_bus: scsi
    hw_scsi_model: virtio-scsi
    hw_rng_model: virtio
    hw_watchdog_action: reset
    os_distro: debian
    replace_frequency: quarterly
  modern:
    hypervisor_type: kvm
    hw_firmware_type: uefi
    hw_machine_type: q35
    img_config_drive: optional
    os_secure_boot: optional
    os_type: linux
  saved:
    image_type: snapshot
    kernel_id: nokernel
    ramdisk_id: ""
    owner_user_name: demo

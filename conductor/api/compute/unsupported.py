"""What Nova serves and Hostler does not, by path segment or action, for a 501 to name."""

_BY_FEATURE = {
    "virtual networks": (
        "os-interface os-virtual-interfaces os-fixed-ips os-floating-ips os-floating-ip-pools "
        "os-floating-ips-bulk os-floating-ip-dns os-fping os-cloudpipe addFixedIp removeFixedIp "
        "addFloatingIp removeFloatingIp resetNetwork injectNetworkInfo"
    ),
    "security groups": (
        "os-security-groups os-security-group-rules os-security-group-default-rules "
        "addSecurityGroup removeSecurityGroup"
    ),
    "volumes": "os-volumes os-volume_attachments os-volumes_boot",
    "snapshots": "os-snapshots os-assisted-volume-snapshots createImage createBackup",
    "shelving": "shelve shelveOffload unshelve",
    "graphical or serial consoles": (
        "consoles remote-consoles os-console-auth-tokens os-getVNCConsole os-getSPICEConsole "
        "os-getRDPConsole os-getSerialConsole"
    ),
    "guest passwords": "os-server-password changePassword",
    "pausing or suspending servers": "pause unpause suspend resume",
    "rescue mode": "rescue unrescue",
    "restoring deleted servers": "restore",
    "resetting a server's state": "os-resetState",
    "guest diagnostics": "diagnostics trigger_crash_dump",
    "usage reports": "os-simple-tenant-usage os-instance_usage_audit_log",
    "external server events": "os-server-external-events",
    "bare metal nodes": "os-baremetal-nodes",
    "API extensions": "extensions",
    "images through the Compute API; use the Image API": "images",
}

ABSENT = {word: feature for feature, words in _BY_FEATURE.items() for word in words.split()}

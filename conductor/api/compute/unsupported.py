"""What Nova serves and Hostler does not, by path segment or action, for a 501 to name."""

from conductor.lifecycle.actions import UNSUPPORTED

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
    "snapshots": "os-snapshots os-assisted-volume-snapshots",
    "graphical or serial consoles": (
        "consoles remote-consoles os-console-auth-tokens os-getVNCConsole os-getSPICEConsole "
        "os-getRDPConsole os-getSerialConsole"
    ),
    "guest passwords": "os-server-password changePassword",
    "guest diagnostics": "diagnostics trigger_crash_dump",
    "usage reports": "os-simple-tenant-usage os-instance_usage_audit_log",
    "external server events": "os-server-external-events",
    "bare metal nodes": "os-baremetal-nodes",
    "API extensions": "extensions",
    "images through the Compute API; use the Image API": "images",
}

ABSENT = {
    word: feature
    for feature, words in (*_BY_FEATURE.items(), *UNSUPPORTED.items())
    for word in words.split()
}

"""Restores running guests' anti-spoofing rules, which `nft flush ruleset` deletes with the rest.

Only root can read the rules, so this is a service of its own, which takes no input from a network.
"""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 2.0
BINDINGS = Path("/run/libvirt/nwfilter-binding")  # libvirt has a file for each filtered tap


def unfiltered_taps() -> list[str]:
    if not (taps := _taps_with_our_filter()):
        return []
    # Not `ebtables -L`, which rewrites chains as it lists them.
    rules = subprocess.check_output(["ebtables-save"], text=True)
    return [
        tap
        for tap in taps
        if f"-i {tap} -j libvirt-I-{tap}" not in rules
        or f"-o {tap} -j libvirt-O-{tap}" not in rules
    ]


def _taps_with_our_filter() -> list[str]:
    taps = []
    for binding in BINDINGS.glob("*.xml"):
        with suppress(FileNotFoundError):  # its guest has just stopped
            is_ours = "filter='hostler-anti-spoofing" in binding.read_text()
            if is_ours and Path("/sys/class/net", binding.stem).exists():
                taps.append(binding.stem)
    return taps


def main() -> None:
    """It looks again after each reload, since libvirtd ignores one that comes during another."""
    while True:
        try:
            if taps := unfiltered_taps():
                print(f"Reloading libvirtd for the lost filters of {', '.join(taps)}", flush=True)
                subprocess.run(["systemctl", "reload-or-restart", "libvirtd"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"Guests' filters cannot be kept in place: {error}", flush=True)
        time.sleep(POLL_SECONDS)

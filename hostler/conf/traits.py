"""The standard traits that follow from a host's hardware."""

import re

from hostler.conf.capabilities import Hardware

# By libvirt's name for the CPU feature. A trait's name starts with HW_CPU_X86_.
_SAME_NAME = """
    3dnow abm amx-bf16 amx-int8 amx-tile avx avx2 avx512bitalg avx512bw avx512cd avx512dq avx512er
    avx512f avx512ifma avx512pf avx512vbmi avx512vbmi2 avx512vl avx512vnni avx512-vpopcntdq bmi2
    f16c fma4 mmx mpx pdpe1gb sgx sse sse2 sse4.1 sse4.2 sse4a ssse3 stibp tbm xop
"""
_X86 = {name: (re.sub(r"[.-]", "", name).upper(),) for name in _SAME_NAME.split()} | {
    "aes": ("AESNI",),
    "amd-no-ssb": ("AMD_NO_SSB",),
    "amd-ssbd": ("AMD_SSBD",),
    "bmi1": ("BMI",),
    "fma": ("FMA3",),
    "gfni": ("AVX512GFNI",),
    "hle": ("TSX",),
    "ibpb": ("AMD_IBPB",),
    "md-clear": ("INTEL_MD_CLEAR",),
    "pcid": ("INTEL_PCID",),
    "pclmuldq": ("CLMUL",),
    "pni": ("SSE3",),
    "rtm": ("TSX",),
    "sha-ni": ("SHA",),
    "spec-ctrl": ("INTEL_SPEC_CTRL",),
    "ssbd": ("INTEL_SSBD",),
    "svm": ("SVM", "AMD_SVM"),
    "vaes": ("AVX512VAES",),
    "virt-ssbd": ("AMD_VIRT_SSBD",),
    "vmx": ("VMX", "INTEL_VMX"),
    "vpclmulqdq": ("AVX512VPCLMULQDQ",),
}


def traits_of(hardware: Hardware) -> set[str]:
    traits = {"HW_ARCH_" + re.sub(r"[^A-Z0-9]", "_", hardware.architecture.upper())}
    if any(len(core) > 1 for cell in hardware.cells for core in cell.cores):
        traits.add("HW_CPU_HYPERTHREADING")
    if hardware.architecture in ("x86_64", "i686"):
        features = hardware.cpu_info.features
        traits.update(f"HW_CPU_X86_{name}" for each in features for name in _X86.get(each, ()))
    return traits

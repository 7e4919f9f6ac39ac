// How the vendors' names begin, in EBX of CPUID's leaf 0.
#pragma once

#include <cairn/types.hpp>

namespace cairn::cpu_vendor {

inline constexpr u32 intel = 0x756e'6547, amd = 0x6874'7541;  // "Genu", "Auth"

}  // namespace cairn::cpu_vendor

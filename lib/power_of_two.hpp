#pragma once

#include <cairn/types.hpp>

namespace cairn {

/// The standard's has_single_bit() needs libgcc.
constexpr bool is_power_of_two(u64 value) {
    return value != 0 && (value & (value - 1)) == 0;
}

}  // namespace cairn

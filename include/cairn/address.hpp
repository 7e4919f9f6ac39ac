// Each kind of address is its own type, so that one cannot be passed for another.
#pragma once

#include <cairn/types.hpp>
#include <compare>

namespace cairn {

template <typename Kind>
struct Address {
    u64 value;

    constexpr Address operator+(u64 offset) const { return {value + offset}; }
    constexpr u64 operator-(Address other) const { return value - other.value; }
    constexpr auto operator<=>(const Address&) const = default;

    constexpr u64 page() const { return value / page_size; }
    constexpr u64 page_offset() const { return value % page_size; }
};

/// No x86 CPU has addresses beyond this.
inline constexpr u64 physical_limit = bit(52);

using Physical = Address<struct PhysicalKind>;
using GuestPhysical = Address<struct GuestPhysicalKind>;
using GuestLinear = Address<struct GuestLinearKind>;

}  // namespace cairn

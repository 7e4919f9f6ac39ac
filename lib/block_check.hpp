// What a server of the block protocol asks of each command before it carries any of it out.
#pragma once

#include <cairn/block.hpp>
#include <cairn/result.hpp>

namespace cairn::block {

constexpr bool has_data(Operation operation) {
    return operation == Operation::read || operation == Operation::write;
}

/// The largest size that the unit takes, or 0 if it does not know the operation.
constexpr u64 size_limit(const Unit& unit, Operation operation) {
    return has_data(operation)                    ? unit.max_transfer
           : operation == Operation::write_zeroes ? unit.max_write_zeroes
           : operation == Operation::discard      ? unit.max_discard
                                                  : 0;
}

struct Refusal {
    Status status;
    const char* cause;
};

/// For all operations but a flush, which has no range. The segments are the caller's to check.
inline Result<void, Refusal> check_range(const Command& command, const Unit& unit) {
    u64 limit = size_limit(unit, command.operation);
    if (limit == 0)
        return Refusal{Status::unsupported, "asks for an operation that the disk lacks"};
    if (command.operation != Operation::read && unit.flags & Unit::read_only)
        return Refusal{Status::read_only, "would change a read-only disk"};
    if ((command.offset | command.size) & (unit.block_size - 1))
        return Refusal{Status::invalid, "is not in whole blocks"};
    if (!fits(command.offset, command.size, unit.size))
        return Refusal{Status::invalid, "reaches past the end of the disk"};
    if (command.size > limit)
        return Refusal{Status::invalid, "is too large"};
    return {};
}

}  // namespace cairn::block
